"""Delays `expand`, so that the parameters which a plate has broadcast are computed on once, and not once a row."""

import torch

from .graph import Graph, Layout, Node, substitute

aten = torch.ops.aten


def expanded_late(graph: Graph) -> Graph:
    """Run elementwise operators on tensors as they were before `expand`, and expand a result only where it is used."""
    compact: dict[Node, Node] = {}

    def rule(node: Node, nodes: list[Node]) -> Node:
        if node.mutable or node.has_effect or node.layout is None:
            return node
        if node.op is aten.expand.default:
            compact[node] = compact.get(node.args[0], node.args[0])
        sources = node.inputs()
        if torch.Tag.pointwise not in getattr(node.op, "tags", ()) or not any(each in compact for each in sources):
            return node
        layouts = [compact.get(each, each).layout for each in sources]
        # Types are promoted by rank too, and a result is laid out like its operands.
        if not all(layout and layout.is_contiguous() for layout in [node.layout, *layouts]):
            return node
        if len({layout.dtype for layout in layouts if layout} - {torch.bool}) > 1 or any(s.mutable for s in sources):
            return node
        args, kwargs = substitute(Node, lambda each: compact.get(each, each), (node.args, node.kwargs))
        shape = torch.broadcast_shapes(*(layout.shape for layout in layouts if layout))
        if shape == node.layout.shape:
            node.args, node.kwargs = args, kwargs
            return node
        template = torch.empty(shape, dtype=node.layout.dtype, device="meta")
        small, wide = (
            Layout.of(each)._replace(device=node.layout.device)
            for each in (template, template.expand(node.layout.shape))
        )
        compact[node] = Node(node.op, args, kwargs, small)
        nodes += [compact[node], Node(aten.expand.default, (compact[node], list(wide.shape)), {}, wide)]
        node.op, node.args, node.kwargs = aten.clone.default, (nodes[-1],), {"memory_format": torch.contiguous_format}
        return node

    return graph.rewritten(rule)

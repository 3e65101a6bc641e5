"""Two forms for a graph's guards: quick reads on the CPU, and flags that stay on the device."""

import operator
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ... import _internals as internals
from ..trace.graph import Graph, Node
from ..trace.guards import expect, shape_of
from ..trace.simplify import rearranges

aten = torch.ops.aten

# These are true only if every element of their operands is.
_CONJUNCTIONS = {internals.is_all_true, aten.all.default, aten.all.dim, aten.bitwise_and.Tensor, aten.clone.default}
_BOUNDS = {
    aten.gt.Scalar: (aten.min.default, operator.gt),
    aten.ge.Scalar: (aten.min.default, operator.ge),
    aten.lt.Scalar: (aten.max.default, operator.lt),
    aten.le.Scalar: (aten.max.default, operator.le),
}


def read_at_once(graph: Graph) -> Graph:
    """Turn the checks of distributions' arguments, several operators each, into one read each."""
    done: set[tuple] = set()

    def rule(node: Node, nodes: list[Node]) -> Node:
        if node.op is not expect or node.args[0].op is not internals.read_scalar:
            return node
        (read, expected, reason), tensor = node.args, node.args[0].args[0]
        if tensor.constant:
            return read
        if expected is not True or tensor.mutable:
            return node

        def add(op: Any, *args: Any) -> Node:
            nodes.append(Node(op, args, has_effect=op is expect))
            return nodes[-1]

        for part in _conjuncts(tensor):
            sources = part.inputs()
            simple = bool(sources) and not any(source.mutable for source in sources)
            if simple and part.op is aten.eq.Tensor and part.args[0] is part.args[1]:
                key: tuple = (aten.equal.default, _elements(part.args[0]))
            elif simple and part.op in _BOUNDS and part.args[1] in (0, 1) and part.elements > 0:
                key = (part.op, _elements(part.args[0]), part.args[1])
            else:
                key = (aten.all.default, part)
            if key in done or key[1].constant:
                continue
            done.add(key)
            op, source = key[:2]
            if op is aten.equal.default:
                passed = add(op, source, source)  # It is false for NaN.
            else:
                reduce, compare = _BOUNDS.get(op, (op, None))
                passed = add(internals.read_scalar, source if source.elements == 1 else add(reduce, source))
                passed = add(compare, passed, key[2]) if compare else passed
            add(expect, passed, True, reason)
        return read

    return _numbers_first(graph.rewritten(rule))


def _conjuncts(node: Node) -> Iterator[Node]:
    sources = node.inputs()
    splits = node.op in _CONJUNCTIONS or rearranges(node)
    if splits and node.elements and all(each.layout[2] == torch.bool and not each.mutable for each in sources):  # type: ignore[index]
        for source in sources:
            yield from _conjuncts(source)
    else:
        yield node


def _elements(node: Node) -> Node:
    while (rearranges(node) or node.op is aten.clone.default) and node.elements and not node.args[0].mutable:
        node = node.args[0]
    return node


def _numbers_first(graph: Graph) -> Graph:
    """Move the guards on the step's Python numbers to the front, where they fail before any work is done."""
    early = {node for node in graph.arguments if node.layout is None}
    for node in graph.nodes:
        sources = node.inputs()
        if sources and not hasattr(node.op, "overloadpacket") and all(source in early for source in sources):
            early.add(node)
    return replace(graph, nodes=sorted(graph.nodes, key=lambda node: node not in early))


def can_defer(graph: Graph) -> bool:
    """Whether every guard is on a single number. One on a shape or a list has to wait for the device."""
    reads = (node.op for node in graph.nodes if torch.Tag.data_dependent_output in getattr(node.op, "tags", ()))
    lists = any(node.op in (shape_of, Tensor.tolist) for node in graph.nodes)
    return not lists and all(op is internals.read_scalar for op in reads)


def deferred(graph: Graph, device: torch.device) -> Graph:
    """The graph with its numbers kept in tensors, and its guards joined in one more output that is true if all pass."""
    flags: list[Node] = []

    def rule(node: Node, nodes: list[Node]) -> Node:
        if node.op is internals.read_scalar:
            return _call(nodes, _as_number, node.args[0], device)
        if node.op is aten.scalar_tensor.default and isinstance(node.args[0], Node):
            return _call(nodes, _as_operand, node.args[0], node.kwargs["dtype"], node.kwargs["device"])
        if node.op is expect or node.op is internals.check_factorisation:
            flags.append(_call(nodes, _all_equal, node.args[0], node.args[1] if node.op is expect else 0, device))
            flags[-1].has_effect = True
            return flags[-1]
        return node

    graph = graph.rewritten(rule)
    if not flags:
        return graph
    passed = Node(_all_passed, (flags,))
    return replace(graph, nodes=[*graph.nodes, passed], outputs=[*graph.outputs, passed])


def number_dtype(device: torch.device) -> torch.dtype:
    return torch.float32 if device.type == "mps" else torch.float64


def _call(nodes: list[Node], op: Any, *args: Any) -> Node:
    nodes.append(Node(op, args))
    return nodes[-1]


def _as_number(tensor: Tensor, device: torch.device) -> Tensor:
    return tensor.reshape(()).to(device, number_dtype(device))


def _as_operand(number: Tensor, dtype: torch.dtype, device: torch.device) -> Tensor:
    return number.to(device, dtype, copy=True)


def _all_equal(tensor: Tensor, expected: Any, device: torch.device) -> Tensor:
    return (tensor == expected).all().to(device)


def _all_passed(flags: list[Tensor]) -> Tensor:
    return torch.stack(flags).all()

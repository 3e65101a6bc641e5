"""Hands a graph to Inductor."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, fx, nn

from ... import _internals as internals
from ..trace.graph import Graph, Layout, Node, substitute
from .cpu_graph import CpuGraph, capturable


def compiled(graph: Graph, example: Sequence[Tensor], on_cpu: bool) -> Callable[..., Sequence[Tensor]]:
    """The graph, compiled. On the CPU this runs it once, and each call overwrites the outputs of the last."""
    module, fixed = _as_module(graph)
    buffers = [each.detach().clone() for each in example] if on_cpu else example
    with torch.no_grad():
        function = internals.inductor(module, [*buffers, *fixed], on_cpu, capturable)

    def bound(*arguments: Tensor) -> Sequence[Tensor]:
        return function(*arguments, *fixed)

    written = [position for position, node in enumerate(graph.arguments) if node.mutable]
    return CpuGraph(bound, buffers, written) if on_cpu else bound


def _as_module(graph: Graph) -> tuple[fx.GraphModule, list[Tensor]]:
    """The graph as Inductor takes it, and the tensors that follow its arguments."""
    result = fx.Graph()
    new = {node: result.placeholder(f"argument_{position}") for position, node in enumerate(graph.arguments)}
    fixed: dict[tuple, tuple[fx.Node, Tensor]] = {}  # By memory, as an optimiser holds aliases of the weights.
    for source in (source for node in graph.nodes for source in node.inputs()):
        if source.value is not None:
            if (key := (source.value.data_ptr(), Layout.of(source.value))) not in fixed:
                fixed[key] = result.placeholder(f"fixed_{len(fixed)}"), source.value.detach()
            new[source] = fixed[key][0]
    for node in graph.nodes:
        new[node] = result.call_function(node.op, *substitute(Node, new.__getitem__, (node.args, node.kwargs)))
    result.output(substitute(Node, new.__getitem__, graph.outputs))
    return fx.GraphModule(nn.Module(), result), [tensor for _, tensor in fixed.values()]

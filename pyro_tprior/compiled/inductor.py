"""Hands a graph to Inductor."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, fx, nn

from .. import _internals as internals
from .graph import Graph, Layout, Node, substitute

_SMALL = 2**13


def compiled(graph: Graph, example: Sequence[Tensor], on_cpu: bool) -> Callable[..., Sequence[Tensor]]:
    """On the CPU, the calls between the kernels are compiled too, so that the whole graph is one C++ function."""
    module, fixed = _as_module(graph)
    is_small = max(node.elements for node in graph.nodes) <= _SMALL  # Allocating is then much of its time.
    with torch.no_grad():
        function = internals.inductor(module, [*example, *fixed], on_cpu, is_small)
    return lambda *arguments: function(*arguments, *fixed)


def stored(tensor: Tensor) -> Tensor:
    """The same values, computed once. Inductor has to write a tensor to memory before it can give it strides."""
    return tensor.as_strided(tensor.shape, tensor.stride())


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

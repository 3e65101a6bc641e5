"""Three ways to run a recording: operator by operator, fused by Inductor, and captured in a CUDA graph."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, fx, nn

from .. import _internals as internals
from . import checks
from .cuda_graph import CudaGraph
from .emit import as_function
from .graph import Graph, Node, Recording, find, substitute
from .matmul import speed_up_product
from .simplify import inline_cross_entropy, simplified

# Takes new values for a recording's arguments, and gives the loss and then each gradient. A guard that fails
# either raises `GuardError`, or shows as False in one more output.
Replay = Callable[[Sequence[Any]], Sequence[Any]]

_HEAP_BLOCK_BYTES = 31 * 2**20


def traced(recording: Recording) -> Replay:
    graph, device = simplified(recording.graph, folds=True), recording.device
    if device.type != "cpu" and checks.can_defer(graph):
        return _as_replay(as_function(checks.deferred(graph, device)), device)
    return _as_replay(as_function(checks.read_at_once(graph).rewritten(speed_up_product)))


def verbatim(recording: Recording) -> Replay:
    """With no rewrite, so that it rounds as the plain step does."""
    return _as_replay(as_function(recording.graph))


def fused(recording: Recording) -> Replay:
    if not checks.can_defer(recording.graph):
        raise RuntimeError("its shapes or its Python code depend on the values of whole tensors")
    graph = simplified(recording.graph, folds=False).rewritten(speed_up_product).rewritten(inline_cross_entropy)
    module, fixed = _as_module(checks.deferred(graph, recording.device))
    with torch.no_grad():
        function = internals.inductor(module, [*_as_tensors(recording.example, recording.device), *fixed])
    return _as_replay(lambda *arguments: function(*arguments, *fixed), recording.device)


def captured(replay: Replay, recording: Recording) -> Replay:
    arguments = find(Tensor, recording.example)
    if any(not tensor.is_cuda for tensor in arguments + recording.captured):
        raise RuntimeError("a CUDA graph would freeze the tensors that the program reads from the CPU")
    if any(node.mutable for node in recording.graph.arguments):
        raise RuntimeError("the program changes its arguments in place")
    graph = CudaGraph(replay, _as_tensors(recording.example, recording.device))
    return lambda arguments: graph(_as_tensors(arguments, recording.device))


@contextmanager
def attempt(description: str) -> Iterator[None]:
    """Turn the failure of a faster form of the step into a note."""
    try:
        yield
    except Exception as error:  # Compilers fail in many ways, and the slower form is always there.
        cause = str(error).strip().partition("\n")[0]
        warnings.warn(f"the step could not be {description}, so it runs without that: {cause}", stacklevel=3)


def _as_replay(function: Callable[..., Sequence[Any]], numbers_on: torch.device | None = None) -> Replay:
    # Freeing one large block makes glibc keep freed memory, so that each step does not fault its pages in anew.
    torch.empty(_HEAP_BLOCK_BYTES, dtype=torch.uint8, device="cpu")

    def replay(arguments: Sequence[Any]) -> Sequence[Any]:
        with internals.below_autograd(), internals.without_overrides():
            return function(*(arguments if numbers_on is None else _as_tensors(arguments, numbers_on)))

    return replay


def _as_tensors(arguments: Sequence[Any], device: torch.device) -> list[Tensor]:
    return [
        each if isinstance(each, Tensor) else torch.full((), each, dtype=checks.number_dtype(device), device=device)
        for each in arguments
    ]


def _as_module(graph: Graph) -> tuple[fx.GraphModule, list[Tensor]]:
    """The graph as Inductor takes it, and the tensors that follow its arguments."""
    fixed = {source: source.value for node in graph.nodes for source in node.inputs() if source.value is not None}
    result = fx.Graph()
    new = {node: result.placeholder(f"input_{position}") for position, node in enumerate([*graph.arguments, *fixed])}
    for node in graph.nodes:
        new[node] = result.call_function(node.op, *substitute(Node, new.__getitem__, (node.args, node.kwargs)))
    result.output(substitute(Node, new.__getitem__, graph.outputs))
    return fx.GraphModule(nn.Module(), result), [tensor.detach() for tensor in fixed.values()]

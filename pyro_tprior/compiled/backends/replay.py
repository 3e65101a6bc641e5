"""The ways to run a recording: operator by operator, fused by Inductor, and captured in a CUDA graph."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from ... import _internals as internals
from ..trace.graph import Graph, Recording, find
from ..trace.simplify import simplified
from . import checks
from .buffered import Buffered
from .cuda_graph import CudaGraph
from .emit import as_function
from .inductor import compiled
from .lowering import lowered
from .matmul import with_fast_product

# Takes new values for a recording's arguments, and gives the loss and then each gradient. A guard that fails
# either raises `GuardError`, or shows as False in one more output.
Replay = Callable[[Sequence[Any]], Sequence[Any]]


def traced(recording: Recording) -> Replay:
    """The simplified graph as a Python function."""
    graph, device = simplified(recording.graph, folds=True), recording.device
    if device.type != "cpu" and checks.can_defer(graph):
        return _as_replay(as_function(checks.deferred(graph, device)), device)
    return _as_replay(as_function(checks.read_at_once(graph).rewritten(with_fast_product)))


def verbatim(recording: Recording) -> Replay:
    """The graph as it was recorded, which rounds as the plain step does."""
    return _as_replay(as_function(recording.graph))


def fused(recording: Recording) -> Replay:
    """The graph compiled by Inductor."""
    if not checks.can_defer(recording.graph):
        raise RuntimeError("its shapes or its Python code depend on the values of whole tensors")
    graph, device = checks.deferred(simplified(recording.graph, folds=False), recording.device), recording.device
    return _as_replay(fuse(graph, _as_tensors(recording.example, device), device), device)


def fuse(graph: Graph, example: Sequence[Tensor], device: torch.device) -> Callable[..., Sequence[Tensor]]:
    """Compile a graph that has no guards, or only deferred ones."""
    is_cpu = device.type == "cpu"
    return compiled(lowered(graph) if is_cpu else graph, example, is_cpu)


def on_cpu(graph: Graph) -> Replay:
    """A CPU graph with no guards and no outputs, in the quickest form that needs no compiler."""
    if any(node.op is torch.ops.aten.convolution.default for node in graph.nodes):  # Buffers would cost them a copy.
        function: Callable = as_function(graph.rewritten(with_fast_product))
    else:
        function = Buffered(graph)
    return _as_replay(function)


def fused_on_cpu(graph: Graph, example: Sequence[Tensor]) -> Replay:
    """A CPU graph with no guards and no outputs, compiled. Compiling runs it once."""
    return _as_replay(fuse(graph, example, torch.device("cpu")))


def captured(replay: Replay, recording: Recording) -> Replay:
    """A replay as one CUDA graph."""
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


def _as_replay(function: Callable[..., Any], numbers_on: torch.device | None = None) -> Replay:
    def replay(arguments: Sequence[Any]) -> Sequence[Any]:
        with internals.below_autograd(), internals.without_overrides():
            return function(*(arguments if numbers_on is None else _as_tensors(arguments, numbers_on)))

    return replay


def _as_tensors(arguments: Sequence[Any], device: torch.device) -> list[Tensor]:
    return [
        each if isinstance(each, Tensor) else torch.full((), each, dtype=checks.number_dtype(device), device=device)
        for each in arguments
    ]

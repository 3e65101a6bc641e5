"""Three ways to run a recording: operator by operator, fused by Inductor, and captured in a CUDA graph."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, fx, nn

from .. import _internals as internals
from .cuda_graph import CudaGraph
from .matmul import speed_up_products
from .recorder import Recording
from .simplify import inline_cross_entropy, merge_repeats, use_bindings

# Takes new values for a recording's arguments, and gives the loss and then each gradient.
Replay = Callable[[Sequence[Tensor]], Sequence[Any]]

_HEAP_BLOCK_BYTES = 31 * 2**20


def traced(recording: Recording) -> Replay:
    return _build(recording, use_bindings, lambda module: module.forward)


def fused(recording: Recording) -> Replay:
    inputs = [tensor.detach() for tensor in recording.inputs]
    with torch.no_grad():
        return _build(recording, inline_cross_entropy, lambda module: internals.inductor(module, inputs))


def captured(replay: Replay, recording: Recording) -> Replay:
    if any(not tensor.is_cuda for tensor in recording.arguments + recording.captured):
        raise RuntimeError("a CUDA graph would freeze the tensors that the program reads from the CPU")
    if set(recording.written) & set(recording.arguments):
        raise RuntimeError("the program changes its arguments in place")
    return CudaGraph(replay, recording.arguments)


@contextmanager
def attempt(description: str) -> Iterator[None]:
    """Turn the failure of a faster form of the step into a note."""
    try:
        yield
    except Exception as error:  # Compilers fail in many ways, and the slower form is always there.
        cause = str(error).strip().partition("\n")[0]
        warnings.warn(f"the step could not be {description}, so it runs without that: {cause}", stacklevel=3)


def _build(
    recording: Recording, rewrite: Callable[[fx.Graph], None], make_function: Callable[[fx.GraphModule], Callable]
) -> Replay:
    graph = fx.Graph()
    graph.output(graph.graph_copy(recording.graph, {}))
    merge_repeats(graph)
    speed_up_products(graph)
    rewrite(graph)
    function = make_function(fx.GraphModule(nn.Module(), graph))
    fixed = [tensor.detach() for tensor in recording.captured + recording.constants]
    # Freeing one large block makes glibc keep freed memory, so that each step does not fault its pages in anew.
    torch.empty(_HEAP_BLOCK_BYTES, dtype=torch.uint8, device="cpu")

    def replay(arguments: Sequence[Tensor]) -> Sequence[Any]:
        with internals.below_autograd():
            return function(*arguments, *fixed)

    return replay

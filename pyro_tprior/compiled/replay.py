"""Three ways to run a recording: operator by operator, fused by Inductor, and captured in a CUDA graph."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, fx, nn

from .. import internals
from .matmul import speed_up_products
from .recorder import Recording
from .simplify import inline_cross_entropy, merge_repeats, use_bindings

# Takes new values for a recording's arguments, and gives its outputs.
Replay = Callable[[Sequence[Tensor]], Sequence[Tensor]]

_CUDA_WARM_UPS = 3
_HEAP_BLOCK_BYTES = 31 * 2**20


def traced(recording: Recording) -> Replay:
    graph = _optimised(recording)
    use_bindings(graph)
    return _bind(fx.GraphModule(nn.Module(), graph).forward, recording)


def fused(recording: Recording) -> Replay:
    graph = _optimised(recording)
    inline_cross_entropy(graph)
    with torch.no_grad():
        kernels = internals.inductor(
            fx.GraphModule(nn.Module(), graph), [tensor.detach() for tensor in recording.inputs]
        )
    return _bind(kernels, recording)


def captured(replay: Replay, recording: Recording) -> Replay:
    """All of a replay's kernels in one launch. Each call overwrites the outputs of the last."""
    if any(not tensor.is_cuda for tensor in recording.arguments + recording.captured):
        raise RuntimeError("a CUDA graph would freeze the tensors that the program reads from the CPU")
    if set(recording.written) & set(recording.arguments):
        raise RuntimeError("the program changes its arguments in place")
    inputs = [argument.clone() for argument in recording.arguments]
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(_CUDA_WARM_UPS):
            replay(inputs)
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = replay(inputs)

    def launch(arguments: Sequence[Tensor]) -> Sequence[Tensor]:
        for static, argument in zip(inputs, arguments):
            static.copy_(argument)
        graph.replay()
        return outputs

    return launch


def _optimised(recording: Recording) -> fx.Graph:
    graph = fx.Graph()
    graph.output(graph.graph_copy(recording.graph, {}))
    merge_repeats(graph)
    speed_up_products(graph)
    return graph


def _bind(function: Callable[..., Sequence[Tensor]], recording: Recording) -> Replay:
    # Freeing one large block makes glibc keep freed memory, so that each step does not fault its pages in anew.
    torch.empty(_HEAP_BLOCK_BYTES, dtype=torch.uint8, device="cpu")
    fixed = [tensor.detach() for tensor in recording.captured + recording.constants]

    def replay(arguments: Sequence[Tensor]) -> Sequence[Tensor]:
        with internals.below_autograd():
            return function(*arguments, *fixed)

    return replay

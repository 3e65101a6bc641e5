"""Captures all that a function asks of the GPU, so that one launch repeats it."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from ..._internals import quietly


class CudaGraph:
    """Stands in for `function`, which it runs once on construction. Each call overwrites the outputs of the last."""

    def __init__(self, function: Callable[[Sequence[Tensor]], Any], arguments: Sequence[Tensor]) -> None:
        self.function = function  # The graph reads tensors that only the function keeps alive.
        self.inputs = [argument.clone() for argument in arguments]
        self.graph = torch.cuda.CUDAGraph()
        # A capture that fails leaves torch's generator unusable, so its usual causes are dealt with first.
        with _refusing_to_wait():
            function(self.inputs)
        gc.collect()
        restoring = torch.cuda.stream(torch.cuda.current_stream())  # A failed capture would leave its own stream on.
        with restoring, torch.cuda.graph(self.graph, capture_error_mode="thread_local"):
            self.outputs = function(self.inputs)

    def __call__(self, arguments: Sequence[Tensor]) -> Any:
        for static, argument in zip(self.inputs, arguments):
            static.copy_(argument)
        self.graph.replay()
        return self.outputs


@contextmanager
def _refusing_to_wait() -> Iterator[None]:
    """Raise on an operator that waits for the GPU."""
    before = torch.cuda.get_sync_debug_mode()
    with quietly():  # torch warns that the mode is a prototype.
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode(before)

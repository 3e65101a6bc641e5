"""A fixed list of calls on fixed memory, which is how both CPU back ends repeat a step."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

Call = tuple[Callable, tuple]


def run(calls: Sequence[Call], buffers: Sequence[Tensor], arguments: Sequence[Tensor]) -> None:
    """Copy the arguments into the buffers that the calls read, and make the calls."""
    for buffer, argument in zip(buffers, arguments):
        buffer.copy_(argument)
    for function, args in calls:
        function(*args)


def copy_results(function: Callable[[], Any], buffers: list[tuple[int, Tensor]]) -> None:
    """Call an operator that cannot write into a given tensor. Each buffer comes with its result's position."""
    results = function()
    for index, buffer in buffers:
        buffer.copy_(results if isinstance(results, Tensor) else results[index])

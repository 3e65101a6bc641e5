"""Captures the calls that compiled CPU code makes, and repeats them on the same memory, like a CUDA graph.

Inductor's own code makes every intermediate tensor anew on each step, which is half of a small model's time.
"""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any

from torch import Tensor

from ... import _internals as internals
from ..trace.graph import find, storage
from ..trace.simplify import is_operator
from .calls import Call, copy_results, run
from .emit import binding
from .matmul import is_large, product_into

_capturing: ContextVar[list[Call] | None] = ContextVar("capturing", default=None)


class CpuGraph:
    """Stands in for `function`, which it runs once on construction. Each call overwrites the outputs of the last.

    Args:
        function: It calls only operators and `capturable` kernels, and the same ones each time.
        buffers: Its arguments. Those of later calls are copied into these.
        written: The positions of the arguments that it changes, which are copied back.
    """

    def __init__(self, function: Callable, buffers: Sequence[Tensor], written: Sequence[int]) -> None:
        capture = _Capture()
        self._buffers, self._written, self._calls = buffers, written, capture.calls
        token = _capturing.set(capture.calls)
        try:
            with capture:
                self._outputs = function(*buffers)
        finally:
            _capturing.reset(token)

    def __call__(self, *arguments: Tensor) -> Sequence[Tensor]:
        run(self._calls, self._buffers, arguments)
        for position in self._written:
            arguments[position].copy_(self._buffers[position])
        return self._outputs


def capturable(kernel: Callable[..., None]) -> Callable[..., None]:
    """Wrap a compiled kernel so that a `CpuGraph` captures its calls, which bypass torch's dispatcher."""

    def call(*args: Any) -> None:
        if (calls := _capturing.get()) is not None:
            calls.append((kernel, args))
        kernel(*args)

    return call


class _Capture(internals.OperatorMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Call] = []

    def call(self, op: Any, args: tuple, kwargs: dict) -> Any:
        if not is_operator(op):
            raise RuntimeError(f"its compiled code calls {op}, which cannot be repeated")
        result = op(*args, **kwargs)
        old = set(map(storage, find(Tensor, (*args, *kwargs.values()))))
        results = enumerate([result] if isinstance(result, Tensor) else result or ())
        new = [(i, each) for i, each in results if each is not None and storage(each) not in old]
        if is_large(op, args, kwargs):
            self.calls.append((product_into, (result, *args)))
        elif new or internals.written_arguments(op, args, kwargs):  # Anything else is a view, which needs no repeating.
            function = partial(binding(op, args, kwargs), *args, **kwargs)
            self.calls.append((copy_results, (function, new)) if new else (function, ()))
        return result

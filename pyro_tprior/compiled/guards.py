"""Notices what a fixed graph cannot hold, and names the line of the program that does it."""

import inspect
from collections.abc import Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from .. import _internals as internals

_OURS = (__name__, f"{__package__}.recorder", internals.__name__)


class NotStaticError(Exception):
    """The function cannot be replayed from a fixed graph. The message says why."""


def refuse_dynamic_shape(op: Any, args: tuple, kwargs: dict) -> None:
    if op is torch.ops.aten.index.Tensor:
        dynamic = any(index is not None and index.dtype in (torch.bool, torch.uint8) for index in args[1])
    else:
        dynamic = torch.Tag.dynamic_output_shape in op.tags and kwargs.get("output_size") is None
    if dynamic:
        raise NotStaticError(f"the shape that {op} returns depends on a tensor's values ({_caller()})")


class ValueReadGuard(TorchFunctionMode):
    """`tolist` and `numpy` read values without running an operator."""

    def __torch_function__(self, function: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        if getattr(function, "__name__", None) in ("numpy", "tolist", "__array__"):
            refuse_value_read()
        return function(*args, **(kwargs or {}))


def _outside_frames() -> Iterator[Any]:
    frame = inspect.currentframe()
    while frame is not None:
        module = frame.f_globals.get("__name__", "")
        if module not in _OURS and not module.startswith(("torch._", "torch.overrides")):
            yield frame
        frame = frame.f_back


def _caller() -> str:
    frame = next(_outside_frames())
    return f"{frame.f_code.co_filename}, line {frame.f_lineno}"


def refuse_value_read() -> None:
    frame = next(_outside_frames())
    if not internals.only_reports(frame.f_globals.get("__name__", ""), frame.f_code.co_name):
        raise NotStaticError(f"it reads a tensor's value, as a branch or .item() does ({_caller()})")

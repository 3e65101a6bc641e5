"""What a recording assumes about values, and how it names the line of the program that made it assume so."""

import inspect
from collections.abc import Iterator
from types import FrameType
from typing import Any

from torch import Tensor

from ... import _internals as internals

_COMPILED = __name__.rsplit(".", 2)[0]
_MACHINERY = (_COMPILED, internals.__name__, *internals.DISPATCH_MODULES)


class NotStaticError(Exception):
    """The step cannot be replayed from a fixed graph. The message says why."""


class GuardError(Exception):
    """A value is not what the recording assumed. `progress` is the share of the replay that had run."""

    def __init__(self, reason: str, progress: float = 1.0, value: Any = None) -> None:
        super().__init__(reason)
        self.progress, self.value = progress, value


def require_internals() -> None:
    if name := internals.missing():
        raise NotStaticError(f"replaying needs {name}, which this version of torch or Pyro lacks")


def expect(value: Any, expected: Any, reason: str, progress: float = 1.0) -> None:
    """A guard, as a call in a graph."""
    if value != expected:
        raise GuardError(reason, progress, value)


def shape_of(tensor: Tensor) -> tuple[int, ...]:
    return tuple(tensor.shape)


def frames(frame: FrameType | None) -> Iterator[tuple[str, FrameType]]:
    """This frame and its callers, each with its module's name."""
    while frame is not None:
        yield frame.f_globals.get("__name__") or "", frame
        frame = frame.f_back


def caller() -> tuple[str, str]:
    """The module and the function that called into torch."""
    module, frame = next(each for each in frames(inspect.currentframe()) if not each[0].startswith(_MACHINERY))
    return module, frame.f_code.co_name


def only_warns() -> bool:
    """Whether Pyro reads a value just to warn that it is not finite. The guard on the loss stands in for that."""
    for module, frame in frames(inspect.currentframe()):
        if internals.warns_if_not_finite(module, frame.f_code.co_name):
            return frame.f_back is not None and frame.f_back.f_globals["__name__"].startswith("pyro.")
        if not module.startswith((*_MACHINERY, "pyro.util")):
            break
    return False


def location() -> str:
    """The user's line that is running now or, if none is, Pyro's or torch's."""
    nearest = None
    for module, frame in frames(inspect.currentframe()):
        if module == f"{_COMPILED}.svi.drop_in":
            break
        if not module.startswith(_MACHINERY):
            nearest = nearest or frame
            if module.partition(".")[0] not in ("torch", "pyro", "contextlib"):
                nearest = frame
                break
    return f"{nearest.f_code.co_filename}, line {nearest.f_lineno}" if nearest else "an unknown line"

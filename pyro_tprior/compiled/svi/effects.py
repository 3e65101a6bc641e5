"""Notices what a step does besides computing: printing, logging, reading a clock, reseeding."""

import logging
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

import numpy as np
import torch
from torch import nn

from ..trace.guards import frames

_OUTPUT = frozenset({"print", "open", "input", "write", "writelines", "send", "sendall", "execute"})
_CLOCKS = frozenset({"now", "utcnow", "today"})
_SEEDS = frozenset({"manual_seed", "seed", "set_state"})
_NAMES = _OUTPUT | _CLOCKS | _SEEDS | {"numpy", "tolist", "warn"}
_SYSTEM = frozenset({"time", "posix", "nt"})
_LOG = logging.Logger.handle.__code__


@contextmanager
def side_effects() -> Iterator[list[str]]:
    """Collect a sentence for each thing that a replay would leave out."""
    found: list[str] = []

    def profile(frame: FrameType, event: str, function: Any) -> None:
        if event == "c_call":
            if function.__name__ in _NAMES or function.__module__ in _SYSTEM:
                found.extend(_judge(frame, function))
        elif event == "call" and frame.f_code is _LOG:
            found.append(f"it logs a message ({_blame(frame)[1]})")

    randomness = _other_randomness()
    # A GPU's backward pass has a thread of its own.
    with _profiling(profile), torch.autograd.set_multithreading_enabled(False):
        yield found
    if randomness != _other_randomness():
        found.append("it draws random numbers from NumPy or the random module")


@contextmanager
def modules_with_modes() -> Iterator[set[nn.Module]]:
    """Collect the modules, and their parts, that a function which reads a `training` flag has at hand."""
    found: set[nn.Module] = set()

    def profile(frame: FrameType, event: str, _: Any) -> None:
        if event == "return" and "training" in (names := frame.f_code.co_names):
            at_hand = [*frame.f_locals.values(), *map(frame.f_globals.get, names)]
            found.update(part for each in at_hand if isinstance(each, nn.Module) for part in each.modules())

    with _profiling(profile):
        yield found


@contextmanager
def _profiling(profile: Callable[[FrameType, str, Any], None]) -> Iterator[None]:
    """Show this thread's calls to `profile`."""
    profiler: Any = sys.getprofile()
    sys.setprofile(profile)
    try:
        yield
    finally:
        sys.setprofile(profiler if callable(profiler) else None)
        if hasattr(profiler, "enable"):  # cProfile, which is no function.
            profiler.enable()


def _judge(frame: FrameType, function: Any) -> list[str]:
    name, owner = function.__name__, function.__self__
    package, where = _blame(frame)
    if name in _SEEDS:
        return [f"it sets torch's random seed ({where})"] if isinstance(owner, torch.Generator) else []
    if name in ("numpy", "tolist"):  # The recorder sees these in the forward pass only.
        in_backward = any(module == "torch.autograd.graph" for module, _ in frames(frame))
        hidden = in_backward and isinstance(owner, torch.Tensor)
        return [f"its backward pass calls {name}() ({where})"] if hidden else []
    if package in ("importlib", "warnings") or (package in ("torch", "pyro") and name not in _OUTPUT):
        return []
    return [f"it calls {name}() ({where})"]


def _blame(start: FrameType) -> tuple[str, str]:
    """The package and the line on whose behalf the standard library runs."""
    stack = [(module.partition(".")[0], frame) for module, frame in frames(start)]
    chores = [each for each in stack if each[0] in ("importlib", "warnings")]
    package, frame = next(iter(chores + [each for each in stack if each[0] not in sys.stdlib_module_names]), stack[0])
    return package, f"{frame.f_code.co_filename}, line {frame.f_lineno}"


def _other_randomness() -> tuple:
    _, key, *position = np.random.get_state()
    return random.getstate(), np.asarray(key).tobytes(), position

"""Turns Ctrl-C and SIGTERM into a request that the training loop answers between steps."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, NoReturn


class Interrupts:
    """While entered, notes a signal in `received`. A second Ctrl-C stops at once."""

    def __init__(self, enabled: bool) -> None:
        self.received = 0
        self._enabled = enabled and threading.current_thread() is threading.main_thread()
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> "Interrupts":
        if self._enabled:
            self._previous = {number: signal.signal(number, self._note) for number in (signal.SIGINT, signal.SIGTERM)}
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def _note(self, number: int, frame: FrameType | None) -> None:
        if self.received == number == signal.SIGINT:
            raise KeyboardInterrupt
        self.received = number


@contextmanager
def exiting_on_sigterm() -> Iterator[None]:
    """Turn SIGTERM into an exception, so that temporary files are removed and workers are stopped."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


class Stderr:
    """Standard error, which goes nowhere once its reader has left. Progress is not worth ending a run for."""

    def write(self, text: str) -> None:
        try:
            sys.stderr.write(text)
            sys.stderr.flush()
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())

    def flush(self) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.stderr, name)


def leave(number: int, message: str) -> NoReturn:
    """End as the signal would have."""
    Stderr().write(message + "\n")
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)

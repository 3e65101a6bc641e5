"""Turns Ctrl-C and SIGTERM into a request that the training loop answers between steps."""

import signal
import sys
import threading
from types import FrameType
from typing import Any, NoReturn


class Interrupts:
    """A second Ctrl-C does not wait."""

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


def leave(number: int, message: str) -> NoReturn:
    """End as the signal would have."""
    print(message, file=sys.stderr)
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)

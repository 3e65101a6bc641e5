"""When the next checkpoint is due. Each waits 100 times as long as the last took, so they cost about 1%."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

_SPACING, _MIN_SECONDS = 100, 1.0
_GUESSED_BYTES_A_SECOND = 1e8


class CheckpointTimer:
    def __init__(self, checkpoint_bytes: int) -> None:
        self._wait(checkpoint_bytes / _GUESSED_BYTES_A_SECOND)

    @property
    def is_due(self) -> bool:
        return time.monotonic() > self._next

    @contextmanager
    def saving(self) -> Iterator[None]:
        start = time.monotonic()
        yield
        self._wait(time.monotonic() - start)

    def _wait(self, cost: float) -> None:
        self._next = time.monotonic() + max(_MIN_SECONDS, _SPACING * cost)

"""Random numbers that depend on a key, and not on what was drawn before."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import numpy as np
import torch


class _FairLock:
    """A re-entrant lock that a thread cannot take again ahead of one that is already waiting."""

    def __init__(self) -> None:
        self._lock, self._queue, self._held = threading.RLock(), threading.Lock(), threading.local()

    @property
    def is_wanted(self) -> bool:
        return self._queue.locked()

    def __enter__(self) -> None:
        depth = getattr(self._held, "depth", 0)
        with nullcontext() if depth else self._queue:
            self._lock.acquire()
        self._held.depth = depth + 1

    def __exit__(self, *exception: object) -> None:
        self._held.depth -= 1
        self._lock.release()


# torch's generator and Pyro's handlers belong to the whole process, so threads take turns with them.
ONE_AT_A_TIME = _FairLock()


@contextmanager
def seeded(device: torch.device, *key: int) -> Iterator[None]:
    """Results that depend on `key` alone. The user's generators and settings are put back afterwards."""
    cudnn = torch.backends.cudnn
    with ONE_AT_A_TIME, rewinding(device):
        was_deterministic = cudnn.deterministic
        cudnn.deterministic = was_deterministic or device.type == "cuda"
        try:
            seed_noise(device, *key)
            yield
        finally:
            cudnn.deterministic = was_deterministic


def rewinding(device: torch.device) -> AbstractContextManager:
    """Afterwards, the same random numbers come again."""
    return torch.random.fork_rng(devices=[device] if device.type == "cuda" else [])


def seed_noise(device: torch.device, *key: int) -> None:
    seed = int(np.random.SeedSequence([len(key), *key]).generate_state(1, np.uint64)[0])
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)

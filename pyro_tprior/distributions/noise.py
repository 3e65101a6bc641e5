"""Random numbers that depend on a key, and not on what was drawn before."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import numpy as np
import torch

# torch's generator and Pyro's handlers belong to the whole process, so threads take turns with them.
ONE_AT_A_TIME = threading.RLock()


@contextmanager
def seeded(device: torch.device, *key: int) -> Iterator[None]:
    """Results that depend on `key` alone. The user's generators and settings are put back afterwards."""
    cudnn = torch.backends.cudnn
    with ONE_AT_A_TIME, rewinding(device):
        was_deterministic, cudnn.deterministic = cudnn.deterministic, True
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

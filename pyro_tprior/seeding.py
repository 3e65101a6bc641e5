"""Random numbers that depend on a key, and not on what was drawn before."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


@contextmanager
def seeded(device: torch.device, *key: int) -> Iterator[None]:
    """Noise that depends on `key` alone. The user's generators are put back afterwards."""
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        seed_noise(device, *key)
        yield


def seed_noise(device: torch.device, *key: int) -> None:
    seed = int(np.random.SeedSequence([len(key), *key]).generate_state(1, np.uint64)[0])
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)

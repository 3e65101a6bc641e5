"""Each seed's training and test rows. A worker process reads the data once for all its jobs."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from ..data import Dataset

_TEST_SHARE = 0.2


@dataclass(frozen=True)
class Source:
    """A file and the way to read it. Its copies in other processes are equal to it."""

    read: Callable[[], Dataset] = field(compare=False)
    id: uuid.UUID = field(default_factory=uuid.uuid4)


def load_split(source: Source | Dataset, seed: int | None) -> Dataset:
    data = source if isinstance(source, Dataset) else _read_once(source)
    if seed is None or data.test is not None:
        return data
    train, test = (data.subset(np.sort(rows)) for rows in data.split(_TEST_SHARE, seed))
    train.test = test
    return train


@lru_cache(maxsize=1)
def _read_once(source: Source) -> Dataset:
    return source.read()

"""Each seed's training and test rows. A worker process reads the data once for all its jobs."""

from functools import lru_cache
from typing import Any

import numpy as np

from ..data import Dataset, read

_TEST_SHARE = 0.2


def load_split(source: Any, exclude: tuple[str, ...], data_dir: Any, seed: int | None) -> Dataset:
    data = source if isinstance(source, Dataset) else read_once(source, exclude, data_dir)
    if seed is None or data.test is not None:
        return data
    train, test = (data.subset(np.sort(rows)) for rows in data.split(_TEST_SHARE, seed))
    train.test = test
    return train


@lru_cache(maxsize=1)
def read_once(source: Any, exclude: tuple[str, ...], data_dir: Any) -> Dataset:
    return read(source, exclude=exclude, data_dir=data_dir)

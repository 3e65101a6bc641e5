"""The paper's Gaussian ovals: five axis-aligned normal clusters in the plane."""

import numpy as np

from .dataset import Dataset

_CLUSTERS, _ROWS_EACH, _TRAIN_FRACTION = 5, 300, 0.7


def draw_ovals(draw: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """1,500 points and their clusters. Centres are uniform in [−2, 2], and widths in [0.05, 0.4]."""
    rng = np.random.default_rng(draw)
    centres, widths = rng.uniform(-2, 2, (_CLUSTERS, 2)), rng.uniform(0.05, 0.4, (_CLUSTERS, 2))
    labels = np.repeat(np.arange(_CLUSTERS), _ROWS_EACH)
    return rng.normal(centres[labels], widths[labels]), labels


def split_ovals(split: int = 0) -> list[np.ndarray]:
    """The indices of one random 70/30 split."""
    rows = _CLUSTERS * _ROWS_EACH
    return np.split(np.random.default_rng([split, rows]).permutation(rows), [round(_TRAIN_FRACTION * rows)])


def load_ovals(draw: int = 0, split: int = 0) -> Dataset:
    points, _ = draw_ovals(draw)
    train, test = (Dataset.from_array("ovals", points[rows]) for rows in split_ovals(split))
    train.test = test
    return train

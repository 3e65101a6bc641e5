"""Finds the segment of the rows in which samples get some other column's mean most wrong."""

import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

_EDGES, _LEVELS, _MIN_ROWS, _WINSOR = (0.1, 0.3, 0.7, 0.9), 8, 20, 0.01


class Misfit(NamedTuple):
    """The mean of `column` over the rows in which `by` lies above `low` and up to `high`."""

    by: int
    low: float
    high: float
    column: int
    level: int | None  # For a category, the mean is the share of this level.
    real: float
    samples: float
    excess: float  # The difference, over the largest that chance would give to any segment.


def worst_segment(
    real: np.ndarray, samples: np.ndarray, categories: set[int], risk: float, inputs: Sequence[int] = ()
) -> Misfit | None:
    """Each segment's mean is taken against its column's, so a wrong margin alone is no wrong relation.

    Args:
        real: Rows, with NaN for a gap.
        samples: Rows with gaps like those of the real ones.
        categories: The columns that hold levels.
        risk: How often chance alone may give an `excess` above 1.
        inputs: The columns that may bound a segment, but whose means are not judged.
    """
    columns = [index for index, cells in enumerate(real.T) if np.count_nonzero(~np.isnan(cells)) >= _MIN_ROWS]
    segments = [(index, *ends) for index in columns for ends in _segments(real[:, index], index in categories)]
    if len(columns) < 2:
        return None
    by, low, high = (np.array(each) for each in zip(*segments))
    levels = {index: int(_by_count(real[:, index])[0]) for index in categories.intersection(columns)}
    ends = np.nanquantile(real[:, columns], [_WINSOR, 1 - _WINSOR], 0)
    moments = []
    for rows in real, samples:
        values, seen = rows[:, columns].clip(*ends), ~np.isnan(rows[:, columns])
        for index, level in levels.items():
            values[:, columns.index(index)] = rows[:, index] == level
        overall = np.where(seen, values, 0).sum(0) / seen.sum(0).clip(1)
        inside, offsets = (
            ((rows[:, by] > low) & (rows[:, by] <= high)).T.astype(float),
            np.where(seen, values - overall, 0),
        )
        counts = inside @ seen
        shifts = inside @ offsets / counts.clip(1)
        # One typical row is added to each variance, or a segment that happens to hold one value would seem certain.
        spread = (inside @ offsets**2 - counts * shifts**2 + (offsets**2).mean(0)) / counts.clip(1)
        moments.append((overall, shifts, spread, counts))
    overall, shifts, spreads, counts = (np.array(each) for each in zip(*moments))
    judged = (counts.min(0) >= _MIN_ROWS) & (by[:, None] != columns) & (spreads.max(0) > 0) & ~np.isin(columns, inputs)
    if not judged.any():
        return None
    errors = np.sqrt(spreads.max(0) * (1 / counts.clip(1)).sum(0))
    misses = shifts[0] - shifts[1]
    # Where a rule fixes a segment's mean, it is right whatever the margin is.
    sizes = np.minimum(np.abs(misses), np.abs(misses + overall[0] - overall[1])) / np.where(judged, errors, math.inf)
    row, place = np.unravel_index(sizes.argmax(), sizes.shape)
    means, limit = overall[:, place] + shifts[:, row, place], -NormalDist().inv_cdf(risk / 2 / judged.sum())
    return Misfit(*segments[row], columns[place], levels.get(columns[place]), *means, sizes.max() / limit)  # type: ignore[call-arg]


def _segments(cells: np.ndarray, is_category: bool) -> list[tuple[float, float]]:
    if is_category:
        return [(level - 1, level) for level in _by_count(cells)[:_LEVELS]]
    edges = [-math.inf, *np.unique(np.nanquantile(cells, _EDGES, method="lower")), math.inf]
    return list(pairwise(edges))


def _by_count(cells: np.ndarray) -> np.ndarray:
    levels, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
    return levels[np.argsort(-counts, kind="stable")]

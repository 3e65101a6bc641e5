"""The rows of a numeric column that are in no spike: knots in the middle, and a tail on each side."""

from collections.abc import Callable

import numpy as np

from ...data.units import MIN_UNITS
from .tails import Side, Tail

_NEAR_SPREADS = 3  # An extreme that lies further from the rest has no say on the column's sign.
_SPLIT_GAIN = 7.0  # In nats, what an extra knot must add to the likelihood.


def shared_range(values: np.ndarray, units: np.ndarray) -> tuple[int, int]:
    """The lowest and the highest of these rising values that three units reach. With fewer units, the extremes."""

    def reached(values: np.ndarray, units: np.ndarray) -> int:
        is_left = np.ones(len(units), bool)
        for _ in range(MIN_UNITS - 1):
            is_left &= units != units[is_left.argmax()]
        return values[is_left.argmax()]

    return reached(values, units), reached(values[::-1], units[::-1])


class Body:
    """A distribution whose knots are round numbers between the rows' values, so that they give no value away.

    Args:
        values: The rows' values, rising.
        units: The unit of each row.
        step: What the values are rounded to, or 0.
        origin: Where those steps start.
        copies: How many times a unit repeats a value, on average. Copies add no evidence.
    """

    def __init__(self, values: np.ndarray, units: np.ndarray, step: float, origin: float, copies: float) -> None:
        self.rows, self.copies = len(values), copies
        if values[0] == values[-1]:  # One rare value leaves only its order of magnitude.
            size = np.copysign(_power_of_two(np.abs(values[:1]) + (values[0] == 0)), values[0])
            values, units = np.sort(size * [0.5, 2]), np.arange(2)
        levels, counts = np.unique(values, return_counts=True)
        cuts, ranks = _cuts(levels, step, origin), counts.cumsum()[:-1]
        middle = np.abs(ranks - len(values) / 2).argmin()
        spread = float(_power_of_two(np.median(np.abs(levels - cuts[middle]))))
        low, high = shared_range(values, units)
        reach = _NEAR_SPREADS * spread
        near = levels[
            (levels >= min(low, high, cuts[middle]) - reach) & (levels <= max(low, high, cuts[middle]) + reach)
        ]
        self.signs = np.sign([min(near[0], cuts[middle]), max(near[-1], cuts[middle])])
        spaced, below, above = _spread_ties(levels, counts, step), slice(middle + 1), slice(middle, None)
        lower = Side(-1, spaced, cuts[below], ranks[below], self.signs[0] > 0)
        upper = Side(1, spaced[::-1], cuts[above][::-1], len(values) - ranks[above][::-1], self.signs[1] < 0)
        self.tails = [
            Tail.fit(side, int(is_hidden.sum()), copies, spread)
            for side, is_hidden in ((lower, values < low), (upper, values > high))
        ]
        is_inner = (cuts >= self.tails[0].threshold) & (cuts <= self.tails[1].threshold)
        self.cuts, self.shares = cuts[is_inner], ranks[is_inner] / len(values)
        self.marks = cuts[is_inner | (cuts > low) & (cuts < high)]  # They stand for the values, in a centre or spread.

    def knots(self, warp: Callable[[np.ndarray], np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Rising values, and the share of the rows below each. Logits are to be joined on the scale of `warp`."""
        # Even steps in the angle put more knots where the distribution turns into its tails.
        angles, rows = np.arcsin(np.sqrt(self.shares)), self.rows / self.copies
        even = np.linspace(angles[0], angles[-1], 2 + round(1.7 * rows ** (1 / 3)))
        chosen = np.unique(np.interp(even, angles, np.arange(len(angles))).round().astype(int))
        chosen = _refined(chosen, warp(self.cuts), self.shares, rows)[1:-1]
        (left, below), (right, above) = (tail.knots() for tail in self.tails)
        return np.r_[left[::-1], self.cuts[chosen], right], np.r_[below[::-1], self.shares[chosen], 1 - above]


def _power_of_two(sizes: np.ndarray | np.floating) -> np.ndarray:
    return 2.0 ** np.round(np.log2(sizes))


def _cuts(levels: np.ndarray, step: float, origin: float) -> np.ndarray:
    """A round number near the middle of each gap between levels."""
    grid = _power_of_two(np.diff(levels) / 4)
    cuts = np.round((levels[:-1] / 2 + levels[1:] / 2) / grid) * grid
    return origin + (np.floor((cuts - origin) / step) + 0.5) * step if step else cuts


def _spread_ties(levels: np.ndarray, counts: np.ndarray, step: float) -> np.ndarray:
    """Each rounded value's rows, set out evenly over the stretch that rounds to it."""
    rank = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
    return np.repeat(levels, counts) + step * ((rank + 0.5) / np.repeat(counts, counts) - 0.5)


def _refined(chosen: np.ndarray, points: np.ndarray, shares: np.ndarray, rows: float) -> np.ndarray:
    """The chosen points, and more wherever splitting a stretch makes its rows far likelier, as at a cluster's edge."""
    scores = np.log(shares / (1 - shares))
    while len(chosen) > 1:
        stretch = np.searchsorted(chosen[1:-1], np.arange(len(points)), "right")
        fitted = 1 / (1 + np.exp(-np.interp(points, points[chosen], scores[chosen])))
        ends = shares[[chosen[stretch], chosen[stretch + 1]]]
        seen, expected = rows * np.abs(shares - ends), rows * np.abs(fitted - ends) + 1e-12
        gains = (seen * np.log(seen / expected + 1e-300)).sum(0) * (seen.min(0) > 1.5)  # No row is fenced in alone.
        is_best = (gains > _SPLIT_GAIN) & (gains == np.maximum.reduceat(gains, chosen[:-1])[stretch])
        if not is_best.any():
            break
        chosen = np.union1d(chosen, np.flatnonzero(is_best))
    return chosen

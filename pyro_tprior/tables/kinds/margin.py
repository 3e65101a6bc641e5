"""Fits one numeric column's distribution: spikes, a body of quantiles, and a tail on each side."""

import math
from dataclasses import dataclass

import numpy as np

from ...data.units import MIN_UNITS
from .body import Body, shared_range

_MAX_DECIMALS = 10
_MAX_SPIKES, _MAX_LEVELS = 256, 16
_ALONE_STEPS = 3  # A rounded value with no other this near is a spike as soon as it repeats enough to be kept.
_UNSEEN_ROWS = 0.1  # What an empty stretch is given, so that no value is impossible.
_BOUNDS = 1.0, 100.0, -1.0, -100.0  # Zero is kept in any column that stays on one side of it.
_CROWD_ROWS = 30


@dataclass(frozen=True)
class Margin:
    """A map to logistic scores. It is linear between `edges`, which lie on the scale asinh((x − center) / spread)."""

    center: float
    spread: float
    edges: list[float]
    scores: list[float]
    spikes: list[float]  # Values that many rows share. Each owns the whole stretch between two edges.
    decimals: int | None
    low: float | None  # The limits of samples.
    high: float | None
    closed: bool  # Whether samples take no values but the spikes.
    multiple: int = 1  # In units of their last decimal, values are `remainder` plus a multiple of this.
    remainder: int = 0


def _hair(points: np.ndarray) -> np.ndarray:
    """A distance on the asinh scale that rounding cannot cover. A spike reaches this far past its value."""
    return 2e-14 * np.maximum(1, np.abs(points))


def decimals_of(values: np.ndarray) -> int | None:
    """The number of decimals to which all values are rounded, if there is one."""
    if (values == values.round()).all():
        return 0
    with np.errstate(over="ignore"):
        single = (values == values.astype(np.float32)).all()
    tolerance, digits = (1.2e-7, 1e6) if single else (1e-15, 1e13)
    typical = np.median(np.abs(values))
    for decimals in range(1, _MAX_DECIMALS + 1):
        if typical * 10**decimals < digits and np.allclose(values.round(decimals), values, tolerance, 0):
            return decimals
    return None


def _multiples(levels: np.ndarray, decimals: int | None) -> tuple[int, int]:
    """The `multiple` and the `remainder` of these distinct values, such as 500 and 0, or 100 and 99 for prices."""
    if decimals is None or len(levels) <= _MAX_LEVELS or np.abs(levels).max() * 10.0**decimals >= 2**53:
        return 1, 0
    whole = (levels * 10.0**decimals).round().astype(np.int64)
    multiple = int(np.gcd.reduce(np.diff(whole)))
    return (multiple, int(whole[0] % multiple)) if multiple > 1 else (1, 0)


def _crowded_bound(values: np.ndarray, shared: float) -> float | None:
    """The round number that these rising values come up against, if any. Three units reach `shared`.

    Their top rows must lie as thickly as a light tail's do, and the bound nearer to them than they are to each other.
    """
    crowd, middle = values[-1 - min(_CROWD_ROWS, len(values) // 4)], values[len(values) // 2]
    near = [bound for bound in _BOUNDS if bound >= values[-1] and bound - shared <= shared - crowd <= crowd - middle]
    return min(near) if near and len(values) >= _CROWD_ROWS else None


class MarginFit:
    """The fit of one margin. Its `tails` may be pooled with those of other columns before `finish` is called.

    The margin keeps no value that fewer than three `units` hold. By default, each row is a unit of its own.
    """

    def __init__(self, values: np.ndarray, decimals: int | None, units: np.ndarray | None = None) -> None:
        values = values if decimals is None else values.round(decimals)
        units = np.arange(len(values)) if units is None else units
        order = np.lexsort([units, values])
        values, units = values[order], units[order]
        self.levels, codes, self.counts = np.unique(values, return_inverse=True, return_counts=True)
        self.decimals, (self.multiple, self.remainder) = decimals, _multiples(self.levels, decimals)
        self.step, self.origin = (
            0.0 if decimals is None else each * 10.0**-decimals for each in (self.multiple, self.remainder)
        )
        holders = np.bincount(codes, np.append(True, (np.diff(codes) != 0) | (np.diff(units) != 0)))
        copies, is_common = len(values) / holders.sum(), holders >= MIN_UNITS
        # Where next to no row holds a rare level, another is unlikely to turn up (Good, 1953).
        has_few_levels = 0 < is_common.sum() <= min(_MAX_LEVELS, len(values) / 4)
        self.closed = bool(has_few_levels and holders[~is_common].sum() < MIN_UNITS)
        first, last = shared_range(codes, units)
        self.is_spike = is_common & (self.closed | self._stand_out(self.counts / copies, first, last))
        self.walls = [float(self.levels[end]) if self.is_spike[end] else None for end in (first, last)]
        in_body = ~self.is_spike
        in_body[:first] &= not self.is_spike[first]
        in_body[last + 1 :] &= not self.is_spike[last]
        if is_common.any() and (in_body.sum() < 2 or holders[in_body].sum() < MIN_UNITS):
            self.is_spike, self.walls, in_body[:] = is_common, self.levels[is_common][[0, -1]].tolist(), False
        self.is_stray = ~in_body & ~self.is_spike  # These only add to the mass of the stretch that they lie in.
        rows = in_body[codes]
        self.body = Body(values[rows], units[rows], self.step, self.origin, copies) if rows.any() else None
        low, high = _crowded_bound(-values[::-1], -self.levels[first]), _crowded_bound(values, self.levels[last])
        self.bounds = [
            None if bound is None or wall is not None or not self.body else side * self._round_down(bound, side)
            for bound, wall, side in zip((low, high), self.walls, (-1, 1))
        ]
        self.tails = self.body.tails if self.body else []
        marks = np.append(self.levels[self.is_spike], self.body.marks if self.body else [])
        self.center = float(np.median(marks))
        self.spread = float(np.median(np.abs(marks - self.center))) or abs(self.center) or 1.0

    def finish(self) -> Margin:
        spikes = self.levels[self.is_spike]
        starts, ends = self._warp(spikes - self.step / 2), self._warp(spikes + self.step / 2)
        starts, ends = starts - _hair(starts), ends + _hair(ends)
        joined = starts[1:] - ends[:-1] < 2 * _hair(ends[:-1])
        starts[1:][joined] = ends[:-1][joined]
        edges = np.union1d(starts, ends)
        rows = np.zeros(len(edges) + 1)
        if self.body:
            knots, scores = self._body_knots(self.body)
            edges = self._bounded(np.union1d(edges, self._clear_of(knots, starts, ends)))
            rows = self.body.rows * np.diff(1 / (1 + np.exp(-np.interp(edges, knots, scores))), prepend=0, append=1)
        rows[rows <= 0] = _UNSEEN_ROWS
        for end in (0, -1):
            rows[end] = rows[end] if self.walls[end] is None and self.bounds[end] is None else _UNSEEN_ROWS
        np.add.at(rows, np.searchsorted(edges, self._warp(self.levels[self.is_stray])), self.counts[self.is_stray])
        rows[np.searchsorted(edges, starts, "right")] = self.counts[self.is_spike]
        scores = np.log(rows.cumsum()[:-1] / rows[::-1].cumsum()[::-1][1:])
        limits = self._limit(0), self._limit(-1)
        lists = edges.tolist(), scores.tolist(), spikes.tolist()
        return Margin(
            self.center, self.spread, *lists, self.decimals, *limits, self.closed, self.multiple, self.remainder
        )

    def _stand_out(self, counts: np.ndarray, first: int, last: int) -> np.ndarray:
        """Values that many more rows share than the values beside them, and the two ends if many rows share them."""
        gaps = np.diff(self.levels)
        adjacent = gaps < 1.5 * self.step
        beside = np.append(counts[1:] * adjacent, 0) + np.append(0, counts[:-1] * adjacent)
        is_alone = np.minimum(np.append(gaps, math.inf), np.append(math.inf, gaps)) > _ALONE_STEPS * self.step
        many = np.where(is_alone, MIN_UNITS, min(8, max(MIN_UNITS, counts.sum() / 20)))
        excess = counts - many - 1.5 * beside
        excess[[first, last]] = np.where(counts >= many, math.inf, -1)[[first, last]]
        excess[np.argsort(-excess, kind="stable")[_MAX_SPIKES:]] = -1
        return excess >= 0

    def _body_knots(self, body: Body) -> tuple[np.ndarray, np.ndarray]:
        """The distribution of the rows that are in no spike, as logits at points of the asinh scale."""
        values, shares = body.knots(self._warp)
        knots = self._warp(values)
        kept = (np.diff(knots, prepend=-math.inf) > 100 * _hair(knots)) & (np.diff(shares, prepend=0) > 0)
        return knots[kept], np.log(shares / (1 - shares))[kept]

    def _clear_of(self, knots: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """The knots that lie in no spike, and not beyond one that ends the column."""
        low = -math.inf if self.walls[0] is None else starts[0]
        high = math.inf if self.walls[-1] is None else ends[-1]
        outside = np.searchsorted(starts - _hair(starts), knots) == np.searchsorted(ends + _hair(ends), knots)
        return knots[outside & (low < knots) & (knots < high)]

    def _bounded(self, edges: np.ndarray) -> np.ndarray:
        """The edges, ending at the column's bounds."""
        for bound, side in zip(self.bounds, (-1, 1)):
            if bound is not None:
                last = self._warp(np.array(bound + side * self.step / 2))
                edges = np.union1d(edges[side * (last - edges) > 4 * _hair(last)], last + side * _hair(last))
        return edges

    def _round_down(self, value: float, side: int) -> float:
        """The highest value up to this one that the steps allow, in a column that is multiplied by `side`."""
        if self.decimals is None:
            return value
        whole = math.floor(value * 10**self.decimals + 1e-6)
        return (whole - (whole - side * self.remainder) % self.multiple) / 10**self.decimals

    def _limit(self, end: int) -> float | None:
        """Samples do not pass a bound, nor a spike that ends the column, nor zero if the body does not."""
        if self.bounds[end] is not None:
            return self.bounds[end]
        if self.walls[end] is not None or not self.body:
            return self.walls[end]
        sign, inward = self.body.signs[end], 1 if end == 0 else -1
        if sign == inward:
            least = 10.0 ** -(self.decimals or 0) if self.step else 1e-9 * abs(self.tails[end].threshold)
            return -inward * self._round_down(-least, -inward)
        return None if sign else 0.0

    def _warp(self, values: np.ndarray) -> np.ndarray:
        return np.arcsinh((values - self.center) / self.spread)

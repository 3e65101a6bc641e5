"""Fits one numeric column's distribution: spikes, a body of quantiles, and a tail on each side."""

import math
from dataclasses import dataclass

import numpy as np

from .tails import Tail

_MAX_DECIMALS = 10
_MAX_SPIKES, _MAX_LEVELS = 256, 16
_UNSEEN_ROWS = 0.1  # What an empty stretch is given, so that no value is impossible.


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


class MarginFit:
    """Its `tails` may be pooled with those of other columns before `finish` is called."""

    def __init__(self, values: np.ndarray, decimals: int | None) -> None:
        self.decimals, self.rows = decimals, len(values)
        self.step = 0.0 if decimals is None else 10.0**-decimals
        self.levels, self.counts = np.unique(values if decimals is None else values.round(decimals), return_counts=True)
        self.center = float(np.median(self.levels))
        self.spread = float(np.median(np.abs(self.levels - self.center)))
        # With no level seen only once, another is unlikely to turn up (Good, 1953).
        self.closed = len(self.levels) <= _MAX_LEVELS and self.counts.min() > 1 and self.rows >= 4 * len(self.levels)
        self.is_spike = self._find_spikes()
        self.body = self._spread_ties(self.levels[~self.is_spike], self.counts[~self.is_spike])
        self.tails = [Tail.fit(self.body, side) for side in (-1, 1)] if len(self.body) else []

    def finish(self) -> Margin:
        spikes = self.levels[self.is_spike]
        starts, ends = self._warp(spikes - self.step / 2), self._warp(spikes + self.step / 2)
        starts, ends = starts - _hair(starts), ends + _hair(ends)
        joined = starts[1:] - ends[:-1] < 2 * _hair(ends[:-1])
        starts[1:][joined] = ends[:-1][joined]
        knots, scores = self._body_knots()
        edges = np.unique(np.concatenate([starts, ends, self._clear_of(knots, starts, ends)]))
        below = len(self.body) / (1 + np.exp(-np.interp(edges, knots, scores))) if len(knots) else np.zeros(len(edges))
        rows = np.diff(below, prepend=0, append=len(self.body))
        rows[rows <= 0] = _UNSEEN_ROWS
        rows[np.searchsorted(edges, starts, "right")] = self.counts[self.is_spike]
        for end in (0, -1):
            rows[end] = _UNSEEN_ROWS if self.is_spike[end] else rows[end]
        scores = np.log(rows.cumsum()[:-1] / rows[::-1].cumsum()[::-1][1:])
        limits = self._limit(0), self._limit(-1)
        lists = edges.tolist(), scores.tolist(), spikes.tolist()
        return Margin(self.center, self.spread, *lists, self.decimals, *limits, bool(self.closed))

    def _find_spikes(self) -> np.ndarray:
        """Values that many more rows share than the values beside them, and extremes that many rows share."""
        levels, counts, many = self.levels, self.counts, min(8, max(3, self.rows / 20))
        adjacent = np.diff(levels) < 1.5 * self.step
        beside = np.append(counts[1:] * adjacent, 0) + np.append(0, counts[:-1] * adjacent)
        excess = counts - many - 1.5 * beside
        excess[[0, -1]] = np.where(counts[[0, -1]] >= many, math.inf, -1)
        is_spike = excess >= 0
        is_spike[np.argsort(-excess, kind="stable")[_MAX_SPIKES:]] = False
        return is_spike | self.closed | (np.count_nonzero(~is_spike) < 2)

    def _spread_ties(self, levels: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Each rounded value's rows, set out evenly over the stretch that rounds to it."""
        rank = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
        return np.repeat(levels, counts) + self.step * ((rank + 0.5) / np.repeat(counts, counts) - 0.5)

    def _body_knots(self) -> tuple[np.ndarray, np.ndarray]:
        """The distribution of the rows that are in no spike, as logits at points of the asinh scale."""
        if not self.tails:
            return np.empty(0), np.empty(0)
        body, (lower, upper) = self.body, self.tails
        # Even steps in the angle put more knots where the distribution turns into its tails.
        ends = np.arcsin(np.sqrt([lower.rows / len(body), 1 - upper.rows / len(body)]))
        ranks = len(body) * np.sin(np.linspace(ends[0], ends[1], 2 + round(1.7 * len(body) ** (1 / 3)))[1:-1]) ** 2
        ranks = ranks.round().astype(int).clip(1, len(body) - 1)
        inner = (body[ranks - 1] + body[ranks]) / 2
        if self.step:
            inner = (np.floor(inner / self.step) + 0.5) * self.step
        inner = inner[(inner > lower.threshold) & (inner < upper.threshold)]
        (left, below), (right, above) = lower.knots(len(body)), upper.knots(len(body))
        knots = self._warp(np.concatenate([left[::-1], inner, right]))
        shares = np.concatenate([below[::-1], np.searchsorted(body, inner) / len(body), 1 - above])
        kept = (np.diff(knots, prepend=-math.inf) > 100 * _hair(knots)) & (np.diff(shares, prepend=0) > 0)
        return knots[kept], np.log(shares / (1 - shares))[kept]

    def _clear_of(self, knots: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """The knots that lie in no spike, and not beyond one that ends the column."""
        walls = np.concatenate(
            [starts[:1] if self.is_spike[0] else [-math.inf], ends[-1:] if self.is_spike[-1] else []]
        )
        outside = np.searchsorted(starts - _hair(starts), knots) == np.searchsorted(ends + _hair(ends), knots)
        return knots[outside & (np.searchsorted(walls, knots) == 1)]

    def _limit(self, end: int) -> float | None:
        """Samples do not pass a spike that ends the column, nor zero if no row does."""
        extreme, inward = float(self.levels[end]), 1 if end == 0 else -1
        if self.is_spike[end] or extreme == 0:
            return extreme
        return inward * (self.step or 1e-9 * abs(extreme)) if inward * extreme > 0 else None

    def _warp(self, values: np.ndarray) -> np.ndarray:
        return np.arcsinh((values - self.center) / self.spread)

"""The generalised Pareto tail on one side of a column."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

_SCALE_ROWS, _SHAPE_ROWS, _POOLED_ROWS = 3, 5, 30  # The fewest rows that show a scale, show a shape, or are pooled.
_MAX_SHAPE = 4.0
_MISFIT = 1.2  # Kolmogorov's distance times the root of the rows. Past it, the threshold moves outwards.
_ISOLATION = 10.0  # A gap this many times the usual one sets the rows beyond it apart.
_CAUTION, _FAR_CAUTION = 0.5, 5.0  # The variances that are taken off a shape, and again past the last row.
_POOLED_FROM = 4
_KNOT_SPACING, _LAST_KNOT = 0.7, 1e-7  # In nats of tail probability, and as a probability.


class Side(NamedTuple):
    """A column as seen from one of its ends. The arrays run inwards."""

    sign: int  # +1 for the upper end, −1 for the lower.
    values: np.ndarray
    cuts: np.ndarray  # Where a tail may start.
    beyond: np.ndarray  # The rows past each cut.
    toward_zero: bool  # Distances are then logarithms of ratios, so that the tail never changes sign.


@dataclass
class Tail:
    """The values past `threshold`, whose distances from it have survival (1 + shape·y/scale)^(−1/shape)."""

    side: Side
    threshold: float
    excesses: np.ndarray  # The distances, rising.
    hidden: int  # Of these further rows, the fit knows only that they lie past the last distance.
    copies: float  # The rows that count as one.
    shape: float = 0.0
    scale: float = 1.0
    variance: float = 0.0  # Of the shape. It is 0 where none was fitted.

    @classmethod
    def fit(cls, side: Side, hidden: int, copies: float, spread: float) -> "Tail":
        """The tail, with the outermost `hidden` rows censored. If too few are left, it is exponential with `spread`."""
        total = len(side.values) / copies
        wanted = copies * min(total / 10, 1.6 * total**0.6)
        while True:
            least = hidden + _SCALE_ROWS * copies
            index = min(int(np.searchsorted(side.beyond, max(wanted, least))), len(side.cuts) - 1)
            threshold, rows = float(side.cuts[index]), int(side.beyond[index])
            values = side.values[hidden:rows][::-1]
            excesses = np.log(threshold / values) if side.toward_zero else side.sign * (values - threshold)
            if rows < least or excesses[-1] <= 0:
                scale = min(1.0, spread / abs(threshold)) if side.toward_zero else spread
                return cls(side, threshold, excesses[:0], rows, copies, scale=scale)
            tail = cls(side, threshold, excesses, hidden, copies, *_estimate(excesses, hidden))
            if side.toward_zero and tail.shape > 0:
                tail.reshape(0.0)
            tail.variance = (1 + max(tail.shape, 0)) ** 2 * copies / len(excesses)
            isolated = tail._isolated()
            if 0 < isolated <= _SHAPE_ROWS * copies:
                hidden = isolated
            elif isolated and isolated - copies < wanted:  # They are a cluster, and the tail is its outer side.
                wanted = isolated - copies
            elif wanted < 4 * _SHAPE_ROWS * copies or tail._misfit() < _MISFIT:
                return tail
            else:
                wanted /= 2

    @property
    def rows(self) -> float:
        return (len(self.excesses) + self.hidden) / self.copies

    def reshape(self, shape: float) -> None:
        self.shape, self.scale = shape, self._likeliest_scale(shape)

    def knots(self) -> tuple[np.ndarray, np.ndarray]:
        """Values from the threshold outwards, and the share of the column that lies past each.

        The less certain a heavy shape is, the lighter it is taken to be, above all where no row bears it out.
        """
        shape, scale, reach = self.shape, self.scale, self.rows + 1
        if shape > 0:
            shape = max(0.0, shape - _CAUTION * self.variance)
            shape = shape if shape - 2 * self.variance**0.5 > 1 else min(shape, 1.0)
            scale = self._likeliest_scale(shape)
        elif shape < 0:  # It has an end point, which the hidden rows and new ones may pass.
            reach /= 1 + self.hidden / self.copies
        share = self.rows * self.copies / len(self.side.values)
        depths = np.arange(0, np.log(share / _LAST_KNOT), _KNOT_SPACING)
        within, far_shape = np.minimum(depths, np.log(reach)), max(0.0, shape - _FAR_CAUTION * self.variance)
        distances = scale * (_distance(within, shape) + _distance(depths - within, far_shape) * np.exp(shape * within))
        if self.side.toward_zero:
            return self.threshold * np.exp(-distances), share * np.exp(-depths)
        return self.threshold + self.side.sign * distances, share * np.exp(-depths)

    def _likeliest_scale(self, shape: float) -> float:
        high = 2 * self.excesses[-1] * (1 + abs(shape)) * (1 + self.hidden)
        low, high = np.log(max(-shape * self.excesses[-1], 1e-30 * high)), np.log(high)
        for _ in range(25):
            middle = (low + high) / 2
            ratios = self.excesses / (np.exp(middle) + shape * self.excesses)
            too_small = (1 + shape) * ratios.sum() + self.hidden * ratios[-1] > len(ratios)
            low, high = (middle, high) if too_small else (low, middle)
        return float(np.exp(high))

    def _isolated(self) -> int:
        """How many rows lie past a gap that is too wide for a tail, or 0.

        Under a power law, the logarithm of each gap's ratio, times the rows beyond it, is exponential (Rényi, 1953).
        """
        outer = self.excesses[::-1][: len(self.excesses) // 2 + 1]
        if len(outer) < 4 or outer[-1] <= 0:
            return 0
        beyond = self.hidden + np.arange(1, len(outer))
        gaps = beyond / self.copies * np.log(outer[:-1] / outer[1:])
        usual = max(0.5, (gaps.sum() - gaps.max()) * self.copies / (len(gaps) - 1))
        return int(beyond[gaps.argmax()]) if gaps.max() > _ISOLATION * usual else 0

    def _misfit(self) -> float:
        ratio = self.excesses / self.scale
        depths = np.log1p((self.shape * ratio).clip(-1 + 1e-12)) / self.shape if self.shape else ratio
        shares = (np.arange(len(ratio)) + 0.5) / (len(ratio) + self.hidden)
        return float(np.abs(-np.expm1(-depths) - shares).max() * self.rows**0.5)


def pool(tails: list[Tail]) -> None:
    """Shrink alike shapes toward their mean, as far as their spread is only noise (James and Stein, 1961).

    A tail with few rows cannot show that it is like the others, so it keeps its own shape.
    """
    tails = [tail for tail in tails if tail.variance and tail.rows >= _POOLED_ROWS]
    tails = [tail for tail in tails if not tail.side.toward_zero and tail.shape > -0.5]
    typical = np.median([tail.shape for tail in tails] or [0])
    tails = [tail for tail in tails if abs(tail.shape - typical) < 3 * (1 + min(tail.shape, typical)) / tail.rows**0.5]
    if len(tails) < _POOLED_FROM:
        return
    shapes, rows = np.array([(tail.shape, tail.rows) for tail in tails]).T
    mean = np.average(shapes, weights=rows)
    noise = (1 + mean) ** 2 / rows
    for tail, share in zip(tails, noise / (noise + max(0.0, shapes.var(ddof=1) - noise.mean()))):
        tail.reshape(tail.shape + share * (mean - tail.shape))
        tail.variance *= 1 - share + share / len(tails)


def _distance(depths: np.ndarray, shape: float) -> np.ndarray:
    """In scales, how far out the survival has fallen by this many nats."""
    return np.expm1(shape * depths) / shape if shape else depths


def _estimate(excesses: np.ndarray, hidden: int) -> tuple[float, float]:
    """The shape and the scale, by the posterior mean of Zhang and Stephens (2009), which is steady on few rows."""
    count, largest = len(excesses), excesses[-1]
    if count < _SHAPE_ROWS or excesses[count // 4] <= 0:
        return 0.0, float(excesses.sum() + hidden * largest) / count

    def averaged(rates: np.ndarray) -> float:
        """Over the likelihood of shape / scale."""
        rates = rates[rates != 0]
        logs = np.log1p(rates[:, None] * excesses).sum(1)
        profile = count * np.log(rates * count / (logs + hidden * np.log1p(rates * largest))) - logs
        return np.average(rates, weights=np.exp(profile - profile.max()))

    points = 20 + int(count**0.5)
    rate = averaged((np.sqrt(points / (np.arange(points) + 0.5)) - 1) / (3 * excesses[count // 4]) - 1 / largest)
    if rate * excesses[count // 2] > 0.1:
        # Their prior makes a heavy tail a little too light, and pooling would not average that away.
        rate = averaged(rate * np.geomspace(1 / 4, 4, 41))
    shape = (np.log1p(rate * excesses).sum() + hidden * np.log1p(rate * largest)) / count
    return float(min(shape, _MAX_SHAPE)), float(shape / rate)

"""The generalised Pareto tail on one side of a column."""

from dataclasses import dataclass

import numpy as np

_MIN_ROWS = 5
_MAX_SHAPE = 4.0
_MISFIT = 1.2  # Kolmogorov's distance times the root of the rows. Past it, the threshold moves outwards.
_POOLED_FROM = 4
_KNOT_SPACING, _LAST_KNOT = 0.7, 1e-7  # In nats of tail probability, and as a probability.


@dataclass
class Tail:
    """Past `threshold` lie `rows` values, whose distances from it have survival (1 + shape·y/scale)^(−1/shape)."""

    threshold: float
    side: int  # +1 for the upper tail, −1 for the lower.
    excesses: np.ndarray
    shape: float
    scale: float
    toward_zero: bool  # Distances are then logarithms of ratios, so that the tail never changes sign.

    @classmethod
    def fit(cls, ordered: np.ndarray, side: int) -> "Tail":
        """`ordered` holds at least two different values, rising."""
        outward = ordered[::-side]
        toward_zero = bool(side * outward[0] < 0)
        rows = max(min(_MIN_ROWS, len(ordered) // 2), int(min(len(ordered) / 10, 1.6 * len(ordered) ** 0.6)))
        while True:
            threshold = (outward[rows - 1] + outward[rows]) / 2
            values = outward[:rows][::-1]
            excesses = np.log(threshold / values) if toward_zero else side * (values - threshold)
            tail = cls(threshold, side, excesses, *_estimate(excesses), toward_zero)
            if toward_zero and tail.shape > 0:
                tail.reshape(0.0)
            if rows < 4 * _MIN_ROWS or tail._misfit() < _MISFIT:
                return tail
            rows //= 2

    @property
    def rows(self) -> int:
        return len(self.excesses)

    def reshape(self, shape: float) -> None:
        """Take this shape, and the likeliest scale that goes with it."""
        low, high = max(0.0, -shape * self.excesses[-1]), 2 * self.excesses[-1] * (1 + abs(shape))
        low, high = np.log(max(low, 1e-30 * high)), np.log(high)
        for _ in range(25):
            middle = (low + high) / 2
            too_small = (1 + shape) * np.mean(self.excesses / (np.exp(middle) + shape * self.excesses)) > 1
            low, high = (middle, high) if too_small else (low, middle)
        self.shape, self.scale = shape, float(np.exp(high))

    def knots(self, total_rows: int) -> tuple[np.ndarray, np.ndarray]:
        """Values from the threshold outwards, and the share of the column that lies past each."""
        depths = np.arange(0, np.log(self.rows / total_rows / _LAST_KNOT), _KNOT_SPACING)
        # A tail with an end point goes on as an exponential from the last row, since new rows may pass that point.
        within = np.minimum(depths, np.log(self.rows + 1)) if self.shape < 0 else depths
        distances = np.expm1(self.shape * within) / self.shape if self.shape else within
        distances = self.scale * (distances + (depths - within) * np.exp(self.shape * within))
        values = self.threshold * np.exp(-distances) if self.toward_zero else self.threshold + self.side * distances
        return values, self.rows / total_rows * np.exp(-depths)

    def _misfit(self) -> float:
        ratio = self.excesses / self.scale
        depths = np.log1p((self.shape * ratio).clip(-1 + 1e-12)) / self.shape if self.shape else ratio
        return float(np.abs(-np.expm1(-depths) - (np.arange(self.rows) + 0.5) / self.rows).max() * self.rows**0.5)


def pool(tails: list[Tail]) -> None:
    """Shrink the shapes toward their mean, as far as their spread is only noise (James and Stein, 1961)."""
    tails = [tail for tail in tails if not tail.toward_zero and tail.shape > -0.5 and tail.excesses[-1] > 0]
    if len(tails) < _POOLED_FROM:
        return
    shapes, rows = np.array([(tail.shape, tail.rows) for tail in tails]).T
    mean = np.average(shapes, weights=rows)
    noise = (1 + mean) ** 2 / rows
    share = noise / (noise + max(0.0, shapes.var(ddof=1) - noise.mean()))
    for tail, move in zip(tails, (share * (mean - shapes)).clip(-2 * noise**0.5, 2 * noise**0.5)):
        tail.reshape(tail.shape + move)


def _estimate(excesses: np.ndarray) -> tuple[float, float]:
    """The shape and the scale, by the posterior mean of Zhang and Stephens (2009), which is steady on few rows."""
    count, largest = len(excesses), excesses[-1]
    if count < _MIN_ROWS or excesses[count // 4] <= 0:
        return 0.0, float(excesses.mean()) or 1e-300

    def averaged(rates: np.ndarray) -> float:
        """Over the likelihood of shape / scale."""
        rates = rates[rates != 0]
        shapes = np.log1p(rates[:, None] * excesses).mean(1)
        profile = count * (np.log(rates / shapes) - shapes - 1)
        return np.average(rates, weights=np.exp(profile - profile.max()))

    points = 20 + int(count**0.5)
    rate = averaged((np.sqrt(points / (np.arange(points) + 0.5)) - 1) / (3 * excesses[count // 4]) - 1 / largest)
    if rate * excesses[count // 2] > 0.1:
        # Their prior makes a heavy tail a little too light, and pooling would not average that away.
        rate = averaged(rate * np.geomspace(1 / 4, 4, 41))
    shape = np.log1p(rate * excesses).mean()
    return float(min(shape, _MAX_SHAPE)), float(shape / rate)

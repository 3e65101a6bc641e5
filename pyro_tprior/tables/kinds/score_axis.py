"""One numeric column's map between values and scores, for questions about that column alone."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ...data.axis import Axis
from .margin import Margin
from .scores import Intervals, ScoreMap

_OPEN_END = 45.0
_BREAK_WIDTH, _MAX_JUMPS = 0.05, 16
_SHAPE_SCORES, _NO_MEAN_SHAPE = (3.0, 4.5, 6.0), 0.95


class ScoreAxis(Axis):
    """`scores` is the map that the model uses. `margin_scores` is the same before calibration, so it is logistic."""

    def __init__(self, margin: Margin, quantiles: np.ndarray | None) -> None:
        self.margin_scores = ScoreMap([margin])
        self.scores = self.margin_scores if quantiles is None else ScoreMap([margin], quantiles[None])

    def decode(self, cells: Tensor) -> Tensor:
        return self.scores.decode(cells.reshape(1, -1).clamp(*self.scores.fitted_range)).view(cells.shape)

    def edge(self, values: np.ndarray) -> np.ndarray:
        return _edge(self.scores, values)

    def snap(self, scores: Tensor) -> Intervals:
        """The intervals of the values that these scores decode to."""
        return self.scores.encode(self.scores.decode(scores))

    @cached_property
    def breaks(self) -> np.ndarray:  # type: ignore[override]
        """The ends of the widest stretches of scores that one value owns."""
        lower, _, upper, _ = self.snap(torch.arange(-10, 10, _BREAK_WIDTH, dtype=torch.float64, device="cpu")[None])
        ends = np.unique(np.stack([lower[0], upper[0]], 1), axis=0)
        widest = np.argsort(ends[:, 0] - ends[:, 1])[:_MAX_JUMPS]
        return np.unique(ends[widest][np.diff(ends[widest])[:, 0] > _BREAK_WIDTH])

    @cached_property
    def has_mean(self) -> bool:  # type: ignore[override]
        """False if a tail's steps grow as fast as they become rare, both among the rows and far beyond them."""
        near = np.array(_SHAPE_SCORES)
        scores = torch.from_numpy(np.array([[near, near + 7], [-near, -near - 7]]))
        steps = self.margin_scores.decode(scores.view(1, -1)).view(scores.shape).diff().abs()
        shapes = (steps[..., 1] / steps[..., 0]).log().nan_to_num(0.0, 0.0, 0.0) / (near[1] - near[0])
        return not ((shapes[:, 0] >= _NO_MEAN_SHAPE) & (shapes[:, 1] >= 0.5) | (shapes[:, 1] >= _NO_MEAN_SHAPE)).any()

    def draw_between(self, low: np.ndarray, high: np.ndarray, uniform: np.ndarray) -> tuple[np.ndarray, ...]:
        from scipy import special

        own = self.margin_scores
        start, end = (_edge(own, each).clip(-_OPEN_END, _OPEN_END) for each in (np.nextafter(low, -np.inf), high))
        side = np.where(start + end > 0, -1.0, 1.0)  # Chances near 0 keep their digits, and those near 1 do not.
        first, last = special.expit(side * start), special.expit(side * end)
        scores = side * special.logit(first + uniform * (last - first))
        values = np.where(low == high, low, own.decode(_row(scores.clip(-_OPEN_END, _OPEN_END)))[0].numpy())
        lower, _, upper, log_jacobian = (each[0].numpy() for each in own.encode(_row(values)))
        width = (upper - lower).clip(1e-6)
        log_density = special.log_expit(lower + width) + special.log_expit(-lower) + np.log(-np.expm1(-width) / width)
        is_inside = (low <= values) & (values <= high) & ((low < high) | (upper > lower))
        with np.errstate(divide="ignore"):
            return values, log_density + log_jacobian, np.log((side * (last - first)).clip(0) * is_inside)


def _row(values: np.ndarray) -> Tensor:
    return torch.from_numpy(np.array(values, float).reshape(1, -1))


def _edge(scores: ScoreMap, values: np.ndarray) -> np.ndarray:
    lower, middle, upper, _ = scores.encode(given := _row(np.clip(values, -1e300, 1e300)))
    return torch.where(scores.decode(middle) <= given, upper, lower).numpy().reshape(np.shape(values))

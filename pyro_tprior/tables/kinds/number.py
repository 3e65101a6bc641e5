"""Columns of numbers, whole or not."""

import math
from dataclasses import asdict
from functools import cached_property
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from . import tails
from .kind import ROUNDING, Column, Encoded, Kind, Saved
from .margin import Margin, MarginFit, decimals_of
from .score_axis import ScoreAxis
from .scores import ScoreMap

_IMPOSSIBLE_SURPRISE = math.log(1e4)
_FINEST_STEP = 1e-3  # In spreads. A number that is not rounded is taken to be known this well.


class Number(Kind):
    """The model sees a value's score, which is standard logistic over the training rows."""

    names: ClassVar[tuple[str, ...]] = ("number", "integer")

    def __init__(self, saved: list[Saved], quantiles: np.ndarray | None = None) -> None:
        super().__init__(saved)
        self.margins = [Margin(**{name: value for name, value in each.items() if name != "kind"}) for each in saved]
        self.scores, self.quantiles = ScoreMap(self.margins, quantiles), quantiles
        self._axes: dict[int, ScoreAxis] = {}

    @staticmethod
    def takes(column: Column) -> bool:
        return True

    @staticmethod
    def fit(columns: list[Column]) -> list[Saved]:
        fits = []
        for column in columns:
            decimals = decimals_of(column.values)
            decimals = None if decimals == 0 and column.declared == "number" else decimals
            fits.append(MarginFit(column.values, decimals, column.units))
        tails.pool([tail for each in fits for tail in each.tails])
        return [{"kind": "integer" if each.decimals == 0 else "number"} | asdict(each.finish()) for each in fits]

    def encode(self, values: Tensor) -> Encoded:
        lower, middle, upper, log_jacobian = self.scores.encode(values)
        # A fraction has been scored as the nearest whole number.
        log_jacobian = log_jacobian - _IMPOSSIBLE_SURPRISE * self._is_fraction(values)
        if self.scores.has_multiples:  # The values between two steps share one small chance.
            log_jacobian -= (_IMPOSSIBLE_SURPRISE + self.scores.multiple.log()) * self._is_off_step(values)
        return Encoded(middle, log_jacobian, *((middle - lower, upper - middle) if self.scores.has_intervals else ()))

    def decode(self, cells: Tensor, drawn: bool, named: bool) -> Tensor:
        return self.scores.decode(cells.clamp(*self.scores.fitted_range))

    def refusal(self, index: int, value: float) -> str | None:
        margin = self.margins[index]
        if margin.closed and not np.isclose(value, margin.spikes, ROUNDING, 0).any():
            return f"its values are {', '.join(f'{spike:g}' for spike in margin.spikes)}"
        if margin.decimals == 0 and value != round(value):
            return "it holds whole numbers"
        if margin.low is not None and value < margin.low:
            return f"it does not go below {margin.low:g}" if margin.low in margin.spikes else "it is never that low"
        if margin.high is not None and value > margin.high:
            return f"it does not go above {margin.high:g}" if margin.high in margin.spikes else "it is never that high"
        return None

    def axis(self, index: int) -> ScoreAxis:
        if index not in self._axes:
            self._axes[index] = ScoreAxis(
                self.margins[index], None if self.quantiles is None else self.quantiles[index]
            )
        return self._axes[index]

    def snap(self, index: int, scores: Tensor) -> tuple[Tensor, Tensor | None]:
        if not (axis := self.axis(index)).scores.has_intervals:
            return scores, None
        lower, middle, upper, _ = axis.snap(scores)
        return middle, upper - lower

    def is_whole(self, index: int) -> bool:
        return self.margins[index].decimals == 0

    def marginal_surprise(self, values: Tensor) -> Tensor:
        lower, _, upper, _ = self._uncalibrated.encode(values)
        return (torch.maximum(lower, -upper).logaddexp(values.new_zeros(())) - math.log(2)).clamp(min=0)

    def least_surprise(self, values: Tensor) -> Tensor:
        slack = ROUNDING * values.abs()
        impossible = (
            self._is_fraction(values) | (values < self.scores.low - slack) | (values > self.scores.high + slack)
        )
        if self.scores.has_multiples:
            impossible |= self._is_off_step(values)
        for row, cells, margin in zip(impossible, values, self.margins):
            if margin.closed:
                row |= ~cells[:, None].isclose(cells.new_tensor(margin.spikes), ROUNDING, 0).any(1)
        return _IMPOSSIBLE_SURPRISE * impossible.double()

    def log_units(self, values: Tensor) -> Tensor:
        steps = torch.where(self.scores.is_rounded, 1 / self.scores.per_unit, _FINEST_STEP * self.scores.spread)
        return steps.log() * ~self.scores.is_spike(values)

    def _is_fraction(self, values: Tensor) -> Tensor:
        """Whether each value has a fraction, in a column of whole numbers."""
        is_whole = self.scores.is_rounded & (self.scores.per_unit == 1)
        return is_whole & ((values - values.round()).abs() > ROUNDING * values.abs().clamp(min=1))

    def _is_off_step(self, values: Tensor) -> Tensor:
        distance = (values - self.scores.round(values)).abs()
        return (self.scores.multiple > 1) & (distance * self.scores.per_unit > 0.5)

    @cached_property
    def _uncalibrated(self) -> ScoreMap:
        return ScoreMap(self.margins)

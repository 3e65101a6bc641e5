"""Maps all the numeric columns of a batch to logistic scores, and back."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...distributions.asinh import asinh
from .margin import Margin

# Past a column's last edge its scores rise by 4 log(1 + distance on the asinh scale), to the end of float64.
_FAR, _FAR_GAIN = 2.0 ** np.arange(1, 12) - 1, 4.0
_LARGEST = 1e300
_NARROW = 1e-6  # A narrower interval of scores is measured by the map's slope.
LEVEL_SPACING = 0.5


def levels(each_side: int) -> np.ndarray:
    """The scores at which a calibration is tabulated."""
    return LEVEL_SPACING * np.arange(-each_side, each_side + 1)


class Intervals(NamedTuple):
    """The scores that each cell covers. For a continuous cell, all three are the same."""

    lower: Tensor
    middle: Tensor
    upper: Tensor
    log_jacobian: Tensor  # From the mean density over the interval, to the cell's density or mass.


class ScoreMap:
    """Tensors are float64, on the CPU, and shaped (columns, rows).

    `calibration` holds, for each column, the model's own quantiles at the probabilities that `levels` stand for.
    With it, the model's samples have the fitted margins, whatever the networks have left over.
    """

    def __init__(self, margins: list[Margin], calibration: np.ndarray | None = None) -> None:
        size = max(len(each.edges) for each in margins) + 2 * len(_FAR)
        tables = [
            _tabulate(each, size, None if calibration is None else calibration[i]) for i, each in enumerate(margins)
        ]
        self.edges, self.scores, self.spikes, self.snapped = torch.from_numpy(np.stack(tables, axis=1))
        facts = [
            (
                each.center,
                each.spread,
                0 if each.decimals is None else 10.0**each.decimals,
                -_LARGEST if each.low is None else each.low,
                _LARGEST if each.high is None else each.high,
                each.multiple,
                each.remainder,
            )
            for each in margins
        ]
        columns = torch.from_numpy(np.array(facts).T[..., None])
        self.center, self.spread, per_unit, self.low, self.high, self.multiple, self.remainder = columns
        self.has_multiples = any(each.multiple > 1 for each in margins)
        # Past these scores, a value would grow as an exponential of an exponential.
        ends = torch.tensor([[len(_FAR) - 1, len(_FAR) + len(each.edges)] for each in margins], device="cpu")
        self.fitted_range = self.scores.gather(1, ends).chunk(2, 1)
        self.is_rounded = per_unit > 0
        self.per_unit = per_unit.clamp(min=1)
        self.has_intervals = any(each.decimals is not None or each.spikes for each in margins)

    def encode(self, values: Tensor) -> Intervals:
        values = self.round(values.nan_to_num(0.0).contiguous())
        warped = self._warp(values)
        middle, segment, slope = _interpolate(warped, self.edges, self.scores)
        log_cosh = warped.abs() + torch.log1p(torch.exp(-2 * warped.abs())) - math.log(2)
        log_jacobian = (slope / self.spread).log() - log_cosh
        if not self.has_intervals:
            return Intervals(middle, middle, middle, log_jacobian)
        half, is_spike = self.is_rounded * self.multiple / self.per_unit / 2, ~self.spikes.gather(1, segment).isnan()
        lower, upper = (
            torch.where(
                is_spike,
                self.scores.gather(1, segment + (side > 0)),
                _interpolate(self._warp(values + side * half), self.edges, self.scores)[0],
            )
            for side in (-1, 1)
        )
        is_wide = upper - lower > _NARROW
        per_unit = torch.where(is_spike, 1.0, self.per_unit)
        halfway = (lower.sigmoid() + upper.sigmoid()).log() - ((-lower).sigmoid() + (-upper).sigmoid()).log()
        log_jacobian = log_jacobian + self.multiple.log()
        return Intervals(lower, halfway, upper, torch.where(is_wide, ((upper - lower) * per_unit).log(), log_jacobian))

    def is_spike(self, values: Tensor) -> Tensor:
        warped = self._warp(self.round(values.nan_to_num(0.0).contiguous()))
        return ~self.spikes.gather(1, _interpolate(warped, self.edges, self.scores)[1]).isnan()

    def decode(self, scores: Tensor) -> Tensor:
        warped, segment, _ = _interpolate(scores.contiguous(), self.scores, self.edges)
        values = self.round((self.center + self.spread * warped.sinh()).clamp(self.low, self.high))
        snapped = self.snapped.gather(1, segment)
        return torch.where(snapped.isnan(), values, snapped) + 0.0  # Adding zero clears the sign of −0.

    def round(self, values: Tensor) -> Tensor:
        """The nearest values that each column's decimals and steps allow."""
        whole = values * self.per_unit
        if self.has_multiples:
            whole = ((whole - self.remainder) / self.multiple).round() * self.multiple + self.remainder
        rounded = whole.round() / self.per_unit
        return torch.where(self.is_rounded & (values.abs() < 2**53), rounded, values)

    def _warp(self, values: Tensor) -> Tensor:
        return asinh(((values - self.center) / self.spread).clamp(-_LARGEST, _LARGEST))


def _interpolate(points: Tensor, knots: Tensor, heights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The height at each point, the segment that it lies in, and that segment's slope."""
    segment = (torch.searchsorted(knots, points) - 1).clamp_(0, knots.size(1) - 2)
    start, base = knots.gather(1, segment), heights.gather(1, segment)
    slope = (heights.gather(1, segment + 1) - base) / (knots.gather(1, segment + 1) - start)
    return base + slope * (points - start), segment, slope


def _tabulate(margin: Margin, size: int, calibration: np.ndarray | None) -> np.ndarray:
    """One column's edges and scores, and for each segment its spike and the value that samples take in it."""
    padding = _FAR[-1] + np.arange(1, 1 + size - len(margin.edges) - 2 * len(_FAR))
    before, after = _FAR[::-1], np.append(_FAR, padding)
    inner = np.array(margin.scores) if calibration is None else _calibrate(np.array(margin.scores), calibration)
    edges = np.concatenate([margin.edges[0] - before, margin.edges, margin.edges[-1] + after])
    scores = np.concatenate([inner[0] - _FAR_GAIN * np.log1p(before), inner, inner[-1] + _FAR_GAIN * np.log1p(after)])
    spikes = np.full(size, np.nan)
    owned = np.searchsorted(edges, np.arcsinh((np.array(margin.spikes) - margin.center) / margin.spread)) - 1
    spikes[owned] = margin.spikes
    snapped = spikes[owned[np.abs(np.arange(size)[:, None] - owned).argmin(1)]] if margin.closed else spikes
    return np.stack([edges, scores, spikes, snapped])


def _calibrate(scores: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
    """Past the table's ends, the map keeps the slope of its last quarter."""
    at, quarter = levels(len(quantiles) // 2), len(quantiles) // 4
    slopes = (quantiles[[quarter, -1]] - quantiles[[0, -1 - quarter]]) / (quarter * LEVEL_SPACING)
    beyond = scores - scores.clip(at[0], at[-1])
    return np.interp(scores, at, quantiles) + beyond * np.where(beyond < 0, *slopes)

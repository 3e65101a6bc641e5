"""Columns that hold one value."""

import math

import numpy as np
import torch
from torch import Tensor

from ...data.axis import Axis
from ...data.units import MIN_UNITS
from .kind import ROUNDING, Column, Encoded, Kind, Saved

_CHANGE_SURPRISE = math.log(1e9)


class Constant(Kind):
    """The model sees a score that is always missing. Any other value has one small probability, whatever the unit."""

    names = ("constant",)

    def __init__(self, saved: list[Saved], quantiles: np.ndarray | None = None) -> None:
        super().__init__(saved)
        self.values = torch.from_numpy(np.array([[each["value"]] for each in saved], float))

    @staticmethod
    def takes(column: Column) -> bool:
        is_constant = np.ptp(column.values) <= 1e-14 * np.abs(column.values).max()
        return is_constant and (bool(column.levels) or len(np.unique(column.units)) >= MIN_UNITS)

    @staticmethod
    def fit(columns: list[Column]) -> list[Saved]:
        return [{"kind": "constant", "value": float(np.sort(each.values)[len(each.values) // 2])} for each in columns]

    def encode(self, values: Tensor) -> Encoded:
        return Encoded(torch.full_like(values, math.nan), -self.least_surprise(values))

    def decode(self, cells: Tensor, drawn: bool, named: bool) -> Tensor:
        return self.values.expand_as(cells)

    def refusal(self, index: int, value: float) -> str | None:
        return "it never changes" if self.least_surprise(self.values.new_full((), value))[index] else None

    def axis(self, index: int) -> Axis:
        return Axis(float(self.values[index]), 0.0)

    def snap(self, index: int, scores: Tensor) -> tuple[Tensor, None]:
        return torch.full_like(scores, math.nan), None

    def is_whole(self, index: int) -> bool:
        return bool(self.values[index] % 1 == 0)

    def least_surprise(self, values: Tensor) -> Tensor:
        return _CHANGE_SURPRISE * ((values - self.values).abs() > ROUNDING * self.values.abs()).double()

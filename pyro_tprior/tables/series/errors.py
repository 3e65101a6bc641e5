"""The map between a scaled column's values and its errors."""

from typing import NamedTuple

import numpy as np

from .filter import Filter, Outlook
from .units import Units

_BEND_SPREADS, _LEAST_BEND, _LIFTS = 2.0, 0.5, (-2.0, 7.0)


class Errors(NamedTuple):
    """An error is (warped value − level) / scale. All arrays end in the columns.

    Far above its level, a positive column's error grows as the value does, in units of its long-run level. Otherwise
    a heavy-tailed error would be exponentiated, and one flood would multiply the next.
    """

    units: Units
    bend: np.ndarray
    level: np.ndarray
    scale: np.ndarray
    lift: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, follower: Filter, outlook: Outlook, limits: np.ndarray, columns: np.ndarray) -> "Errors":
        units = follower.units.part(columns)
        bend = np.where(units.knee > 0, np.maximum(_LEAST_BEND, _BEND_SPREADS * follower.spread[columns]), np.inf)
        parts = outlook.level, outlook.scale, outlook.lift.clip(*_LIFTS), *limits
        return cls(units, bend, *(each[..., columns] for each in parts))

    def at(self, rows: int | slice) -> "Errors":
        return Errors(self.units, self.bend, *(each[rows] for each in self[2:]))

    def part(self, columns: np.ndarray | list[int]) -> "Errors":
        return Errors(self.units.part(columns), *(each[..., columns] for each in self[1:]))

    def encode(self, values: np.ndarray) -> np.ndarray:
        offsets = self.units.warp(values) - self.level
        return (np.minimum(offsets, self.bend) + np.exp(self.lift) * np.expm1(self._excess(offsets))) / self.scale

    def upper_edge(self, values: np.ndarray) -> np.ndarray:
        """The errors that part the values up to these from those above. Past a column's limits they are infinite."""
        units, steps = self.units, np.where(self.units.step > 0, self.units.step, 1)
        edges = np.where(units.step > 0, (np.floor(values / steps + 1e-9) + 0.5) * steps, values)
        return np.where(values < self.low, -np.inf, np.where(values >= self.high, np.inf, self.encode(edges)))

    def log_slope(self, values: np.ndarray) -> np.ndarray:
        """The log of how fast the error rises with the value."""
        warped = self.units.warp(values)
        excess = self._excess(warped - self.level)
        return excess + self.lift * (excess > 0) - np.log(self.scale * self.units.slope(warped))

    def decode(self, errors: np.ndarray) -> np.ndarray:
        offsets = errors * self.scale
        excess = np.log1p((offsets - self.bend).clip(0) / np.exp(self.lift))
        return self.units.unwarp(self.level + np.minimum(offsets, self.bend) + excess).clip(self.low, self.high)

    def _excess(self, offsets: np.ndarray) -> np.ndarray:
        return (offsets - self.bend).clip(0, 100)

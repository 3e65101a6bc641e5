"""The map between one numeric column's values and the model's cells."""

import numpy as np
from torch import Tensor

_BEYOND = 1e30


class Axis:
    """Values are center + scale · cell. Arrays and tensors may have any shape, and are float64 on the CPU."""

    has_mean = True
    breaks = np.empty(0)  # The cells at which the value jumps.

    def __init__(self, center: float, scale: float) -> None:
        self.center, self.scale = center, scale

    def decode(self, cells: Tensor) -> Tensor:
        return self.center + self.scale * cells

    def edge(self, values: np.ndarray) -> np.ndarray:
        """The cells that part the values up to these from the values above them."""
        offsets = values - self.center
        return offsets / self.scale if self.scale else np.where(offsets >= 0, _BEYOND, -_BEYOND)

    def draw_between(self, low: np.ndarray, high: np.ndarray, uniform: np.ndarray) -> tuple[np.ndarray, ...]:
        """Values from the column's margin inside each range, their log probability there, and the range's log mass."""
        if self.scale:
            raise ValueError("a range or a set needs the table model, whose columns have fitted margins")
        inside = (low <= self.center) & (self.center <= high)
        return np.full(len(low), self.center), np.zeros(len(low)), np.where(inside, 0.0, -np.inf)

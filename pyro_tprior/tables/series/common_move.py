"""The residuals' main axis, along which all columns move together, and on which a portfolio's risk rests."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from ..kinds import Column
from ..kinds.number import Number

_SCORES = np.arange(-7, 7.1, 0.5)
DRAWS = 50_000


@dataclass(frozen=True)
class CommonMove:
    """The VAE lends single columns' outliers to every direction, so draws are calibrated along this one."""

    axis: np.ndarray
    quantiles: np.ndarray  # Of the training rows' moves, from a margin such as each column has.

    @classmethod
    def fit(cls, usual: np.ndarray, residuals: np.ndarray) -> "CommonMove":
        axis = np.linalg.eigh(usual)[1][:, -1]
        seen = ~np.isnan(residuals) @ axis**2
        moves = (np.nan_to_num(residuals) @ axis / np.sqrt(seen + 1e-9))[seen >= np.median(seen) / 2]
        margin = Number(Number.fit([Column(moves, np.arange(len(moves)), 0, "number")]))
        return cls(axis, margin.axis(0).decode(torch.from_numpy(_SCORES)).numpy())

    def calibration(self, draws: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """The map that gives a model, of which these are draws, the training rows' moves."""
        own = np.quantile(draws @ self.axis, 1 / (1 + np.exp(-_SCORES)))

        def calibrated(residuals: np.ndarray) -> np.ndarray:
            moves = residuals @ self.axis
            return residuals + np.interp(moves, own, self.quantiles - own)[:, None] * self.axis

        return calibrated

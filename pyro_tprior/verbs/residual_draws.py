"""New residuals of a series, which `forecast` and `backtest` turn into rows."""

from collections.abc import Callable

import numpy as np

from ..tables.series import common_move
from ..tables.series.past import Past
from .model import Model
from .sample import for_inputs_of

# Takes rows of residuals whose inputs are to be used in turn, a count and a seed.
Draw = Callable[[np.ndarray, int, int], np.ndarray]


def residual_draws(model: Model, past: Past) -> Draw:
    """The draws have the user's columns, without the inputs that the filter adds."""
    calibrated, width = None, past.values.shape[1]
    if (move := past.dynamics.common_move) and not model.schema.inputs:
        calibrated = move.calibration(for_inputs_of(model, past.values[:1], common_move.DRAWS)[:, past.columns])

    def draw(inputs: np.ndarray, count: int, seed: int) -> np.ndarray:
        rows = for_inputs_of(model, inputs, count, seed, complete=True)[:, :width]
        if calibrated:
            rows[:, past.columns] = calibrated(rows[:, past.columns])
        return rows

    return draw

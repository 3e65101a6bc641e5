"""How well a run's predictions for its targets hold on real rows. It is part of `check`."""

from typing import NamedTuple

import numpy as np

from ..data import Dataset
from ..data.given import column_names
from ..data.units import MIN_UNITS
from .marginals import Marginals, for_each_block
from .model import PARTICLES, Block, Model

LEVELS = np.array([0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99])
_MAX_TARGETS, _MAX_ROWS, _GROUPS = 6, 20_000, 10


class Calibration(NamedTuple):
    """One target's. A category counts as 1 where it has its commonest level, and 0 elsewhere.

    Attributes:
        levels: Of the quantiles.
        passed: The share of rows that lie above each of their predicted quantiles. A tie counts in proportion.
        expected: The mean prediction in each tenth of the rows, from the lowest predictions to the highest.
        actual: The real mean in each tenth. Where the target has no mean, both are medians. With fewer than 30
            rows, there are fewer groups.
    """

    levels: np.ndarray
    passed: np.ndarray
    expected: np.ndarray
    actual: np.ndarray


def calibration(model: Model, data: Dataset) -> dict[str, Calibration]:
    schema, names = model.schema, column_names(model.schema)
    data, targets = data.subset(np.arange(min(len(data), _MAX_ROWS))), schema.targets[:_MAX_TARGETS]
    codes = {
        index: np.nan_to_num(data.values[:, index]).astype(int) for index in targets if names[index] in schema.levels
    }
    commonest = {index: np.bincount(each)[: len(schema.levels[names[index]])].argmax() for index, each in codes.items()}

    def one(marginals: Marginals, block: Block, index: int) -> np.ndarray:
        """The prediction, the real value, and the chances of a lower value and of one that is no higher."""
        real = block.raw[:, index].astype(float)
        if index in commonest:
            chance = marginals.chances(index)[:, commonest[index]]
            flag = np.where(np.isnan(real), np.nan, real == commonest[index])
            return np.c_[chance, flag, (1 - chance) * flag, 1 - chance * (1 - flag)]
        number, ends = marginals.number(index, [0.5]), np.nan_to_num(np.c_[np.nextafter(real, -np.inf), real])
        centre = number.mean() if schema.axis(index).has_mean else number.quantiles([0.5])
        return np.c_[centre, real, 1 - number.above(ends)]

    def every(marginals: Marginals, block: Block) -> np.ndarray:
        return np.stack([one(marginals, block, index) for index in targets], 1)

    found = {}
    for index, rows in zip(targets, for_each_block(model, data, PARTICLES, schema.targets, every).swapaxes(0, 1)):
        seen = ~np.isnan(rows[:, :2]).any(1)
        # A group of too few units would show their own values.
        rows, groups = rows[seen], min(_GROUPS, len(np.unique(data.units[seen])) // MIN_UNITS)
        if groups > 1:
            lower, upper = rows[:, 2:3], rows[:, 3:]
            passed = ((upper - LEVELS) / (upper - lower).clip(1e-12)).clip(0, 1).mean(0)
            centre = np.mean if index in commonest or schema.axis(index).has_mean else np.median
            tenths = [centre(each, 0) for each in np.array_split(rows[rows[:, 0].argsort(kind="stable"), :2], groups)]
            found[names[index]] = Calibration(LEVELS, passed, *np.array(tenths).T)
    return found

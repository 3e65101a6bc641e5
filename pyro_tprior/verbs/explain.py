"""`explain`: how surprising each cell is, given the rest of its row."""

import numpy as np

from ..data import Dataset
from ..data.io.result import Result
from ..inference.sampling import MAX_KEPT
from ..tables.schema import BREAK_SURPRISE
from .later import as_of_training
from .model import Block, Model


def explain(model: Model, data: Dataset, particles: int) -> Result:
    """In nats, 0 or more. A gap or an input gets NaN. Each broken rule adds to the surprise of all its cells."""
    rules = model.rules

    def by_column(block: Block) -> np.ndarray:
        surprises = block.schema.in_column_order(model.inference.surprises(block.batch, particles).cpu().numpy())
        surprises[np.isnan(block.schema.in_column_order(block.batch.cells.cpu().numpy()))] = 0  # Such as a constant.
        for rule in rules.rules:  # A hidden cell stands for the columns that it gives.
            if hidden := [index for index in rule.columns if index >= rules.width]:
                surprises[:, rule.derived] = np.fmax(surprises[:, rule.derived], surprises[:, hidden].max(1)[:, None])
        surprises = np.fmax(surprises[:, : rules.width], block.schema.least_surprise(block.raw))
        if rules.rules:
            surprises += BREAK_SURPRISE * (rules.broken(block.raw) @ rules.members)
        return np.where(np.isnan(block.raw) | np.isin(range(rules.width), model.schema.inputs), np.nan, surprises)

    values = model.map(as_of_training(model, data), min(particles, MAX_KEPT), by_column, conditions=True)
    return Result(values, data.columns, data.shape, data, carries=False)

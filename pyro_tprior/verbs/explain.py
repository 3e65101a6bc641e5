"""`explain`: how surprising each cell is, given the rest of its row."""

import numpy as np

from ..data import Dataset
from ..data.io.result import Result
from ..inference.sampling import MAX_KEPT
from .model import Block, Model


def explain(model: Model, data: Dataset, particles: int) -> Result:
    """In nats, 0 or more. A gap or an input gets NaN."""

    def by_column(block: Block) -> np.ndarray:
        surprises = block.schema.in_column_order(model.inference.surprises(block.batch, particles).cpu().numpy())
        surprises[np.isnan(block.schema.in_column_order(block.batch.cells.cpu().numpy()))] = 0  # Such as a constant.
        return np.where(
            np.isnan(block.raw) | np.isin(range(model.schema.features), model.schema.inputs),
            np.nan,
            np.fmax(surprises, block.schema.least_surprise(block.raw)),
        )

    values = model.map(data, min(particles, MAX_KEPT), by_column, conditions=True)
    return Result(values, data.columns, data.shape, data, carries=False)

"""`explain`: how surprising each cell is, given the rest of its row."""

import math

import numpy as np
import torch
from torch import Tensor

from ..batch import Batch
from ..data import Dataset
from ..data.io.result import Result
from ..distributions.noise import rewinding
from ..inference import conditional
from ..vae import VAE
from .model import Block, Model

# Past this many cells, several that lie far apart are hidden at once, so that the cost grows linearly with the width.
_MAX_GROUPS = 48


def explain(model: Model, data: Dataset, particles: int) -> Result:
    """In nats, 0 or more. A gap gets NaN."""

    def by_column(block: Block) -> np.ndarray:
        surprises = block.schema.in_column_order(_surprises(model.vae, block.batch, particles).cpu().numpy())
        return np.where(np.isnan(block.raw), np.nan, np.fmax(surprises, block.schema.least_surprise(block.raw)))

    values = model.map(data, min(particles, conditional.MAX_KEPT), by_column, conditions=True)
    return Result(values, data.columns, data.shape, data, carries=False)


def _surprises(vae: VAE, batch: Batch, particles: int) -> Tensor:
    cells, missing = batch.cells, batch.cells.isnan()
    surprises, positions = torch.full_like(cells, math.nan), torch.arange(cells.size(1), device=cells.device)
    for group in range(min(_MAX_GROUPS, cells.size(1))):
        if not missing[:, (hidden := positions % _MAX_GROUPS == group)].all():
            with rewinding(cells.device):
                predictive = conditional.predictive(vae, batch.hiding(hidden), particles, hint=batch)
            values = torch.where(missing, vae.likelihood.filler(predictive.cells, cells), cells)
            surprises[:, hidden] = predictive.surprise(values, hidden)
    return surprises.masked_fill(missing, math.nan)

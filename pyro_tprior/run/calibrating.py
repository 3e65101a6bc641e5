"""Measures a trained model's own margins, so that they can be mapped onto those that were fitted to the columns."""

import math

import numpy as np
import torch
from torch import Tensor

from ..data import Dataset
from ..data.columns import ColumnSchema
from ..data.columns.scores import LEVEL_SPACING, levels
from .answering import Answers

_MIN_DRAWS, _MAX_DRAWS, _DRAWS_A_STEP, _MAX_CELLS = 2000, 400_000, 150, 2**24
_DRAWS_PAST_LAST_LEVEL = 40
_MAX_GAPS = 0.1


def calibrate(answers: Answers, training: Dataset, steps: int) -> dict[str, Tensor]:
    """The quantiles of the model's scores. A short run gets fewer draws, so that they stay a small part of it."""
    schema = answers.schema
    if not (isinstance(schema, ColumnSchema) and (numbers := schema.numbers)):
        return {}
    count = max(_MIN_DRAWS, min(_MAX_DRAWS, _DRAWS_A_STEP * steps, _MAX_CELLS // numbers))
    with answers.evaluating(seed=1):
        scores = np.concatenate([cells[:, :numbers].t().cpu().numpy() for cells in answers.samples(count)], 1)
    at = levels(int(math.log(count / _DRAWS_PAST_LAST_LEVEL) / LEVEL_SPACING))
    quantiles = np.sort(np.nan_to_num(scores), 1)[:, (count / (1 + np.exp(-at))).astype(int)]
    # Gaps need not fall at random. Where there are many, the model knows the column better than its observed cells do.
    gaps = np.isnan(training.values).mean(0)[schema.order[:numbers]]
    trust = (1 - gaps / _MAX_GAPS).clip(0, 0.9999)[:, None]
    return {"quantiles": torch.from_numpy(trust * quantiles + (1 - trust) * at)}

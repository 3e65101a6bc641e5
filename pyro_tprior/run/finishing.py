"""What is fitted once training has ended: the margins' calibration, the anomaly detector, and its p-values."""

import math

import numpy as np
import torch
from torch import Tensor

from ..answers import anomaly
from ..data import Dataset, Schema
from ..data.columns import ColumnSchema
from ..data.columns.scores import LEVEL_SPACING, levels
from ..data.dataset import Split
from ..vae import VAE
from .answering import Answers, detector_rows

_MIN_DRAWS, _MAX_DRAWS, _DRAWS_A_STEP, _MAX_CELLS = 2000, 400_000, 150, 2**24
_DRAWS_PAST_LAST_LEVEL = 40


def finish(vae: VAE, schema: Schema, data: Dataset, split: Split, steps: int) -> dict[str, Tensor]:
    answers, fitted = Answers(vae, schema), {}
    with answers.evaluating():
        if isinstance(schema, ColumnSchema) and schema.numbers:
            fitted["quantiles"] = _own_quantiles(answers, schema.numbers, steps)
        rows = data.values[np.sort(split.training[: anomaly.reference_rows(schema.features)])]
        fitted |= anomaly.Detector.fit(detector_rows(rows, schema), schema.level_counts).tensors()
    scores = np.empty(0)
    if len(split.validation):
        scores = Answers(vae, schema, fitted).anomaly_score(data.subset(np.sort(split.validation))).values
    return fitted | {"held_out_scores": torch.from_numpy(np.sort(scores, None))}


def _own_quantiles(answers: Answers, numbers: int, steps: int) -> Tensor:
    """Of the model's scores. A short run gets fewer draws, so that this stays a small part of its time."""
    count = max(_MIN_DRAWS, min(_MAX_DRAWS, _DRAWS_A_STEP * steps, _MAX_CELLS // numbers))
    scores = np.concatenate([cells[:, :numbers].t().cpu().numpy() for cells in answers.samples(count)], 1)
    at = levels(int(math.log(count / _DRAWS_PAST_LAST_LEVEL) / LEVEL_SPACING))
    quantiles = np.sort(np.nan_to_num(scores), 1)[:, (count / (1 + np.exp(-at))).astype(int)]
    return torch.from_numpy(quantiles + 1e-4 * at)  # Strictly rising, even if the model has collapsed.

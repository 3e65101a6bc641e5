"""`anomaly_score`: how unusual each row is.

The score is a row's distance from the training rows. To that is added the VAE's surprise at how its cells go
together, where that is unusually large. It finds rows that break a pattern too fine for distances to see.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ..data import Dataset
from ..data.dataset import chunks, spool
from ..data.io.result import Result
from ..inference import distances
from ..inference.distances import Distances
from ..inference.fitted import Detector
from .model import Block, Model
from .sample import sample

_PARTICLES, _PIXEL_PARTICLES = 16, 2
_USUAL_CELLS, _USUAL_MIN_ROWS, _USUAL_MAX_ROWS = 2**19, 100, 1000
_SCORE_STEP = 0.01
_PATTERN_FROM = 1.0  # In interquartile ranges above the median.


def anomaly_score(model: Model, data: Dataset) -> Result:
    return Result(terms(model, data).sum(1, keepdims=True), ["anomaly_score"], (), data)


def terms(model: Model, data: Dataset) -> np.ndarray:
    """Each row's distance and its pattern term, whose sum is its anomaly score."""
    if (detector := model.fitted.detector) is None:
        # A run that was cut off, or migrated, has no detector. Rows drawn from its model stand for the training rows.
        drawn = sample(model, distances.reference_rows(model.schema.features)).values
        detector, _ = fit(model, replace(data, values=drawn, table=None, groups=None), None)
        model.fitted = replace(model.fitted, detector=detector)
    pattern = _pattern(_surprises(model, data, detector.range), detector)
    return np.stack([_distances(model, data, detector), pattern], 1)


def fit(model: Model, training: Dataset, validation: Dataset | None) -> tuple[Detector, Tensor]:
    """The detector, and the sorted scores of the validation rows."""
    schema = model.schema
    units, rows = torch.from_numpy(training.units), schema.as_numbers(training.values)
    with model.evaluating():
        stiff = Distances.fit(rows, units, schema.level_counts)
    count = min(len(training), _USUAL_MAX_ROWS, max(_USUAL_MIN_ROWS, _USUAL_CELLS // schema.features))
    few = training.evenly_spaced(count)
    x = schema.encode(few.values, torch.device("cpu"))[0].cells[:, : schema.numbers].nan_to_num(0.0)
    ends = x.new_tensor([[0.0], [1.0]]).repeat(1, schema.numbers)
    ends = ends if schema.pixels else torch.stack(distances.limits(x, torch.from_numpy(few.units)))
    detector = Detector(stiff, ends, distances.usual(torch.from_numpy(_surprises(model, few, ends))))
    scores = np.empty(0)
    if validation:
        surprises = _surprises(model, validation, ends)
        # Training rows fit better than new ones will, so the median is that of the held-out rows.
        detector.usual[0] = torch.from_numpy(surprises).nanquantile(0.5)
        scores = _distances(model, validation, detector) + _pattern(surprises, detector)
    # They are rounded up, or in a narrow table each would give its row away.
    return detector, torch.from_numpy(np.ceil(np.sort(scores) / _SCORE_STEP) * _SCORE_STEP)


def _distances(model: Model, data: Dataset, detector: Detector) -> np.ndarray:
    schema = model.schema.check(data)
    blocks = chunks(data.values, distances.rows_at_once(schema.features))
    return spool(detector.distances.score(schema.as_numbers(raw)).numpy() for _, raw in blocks)


def _surprises(model: Model, data: Dataset, ends: Tensor) -> np.ndarray:
    """How much less likely each row's cells are together than apart.

    Numbers are held to their range in training, since the distances already rise as one moves further out.
    """
    particles, numbers = _PIXEL_PARTICLES if model.schema.has_ssim else _PARTICLES, model.schema.numbers

    def surprise(block: Block) -> np.ndarray:
        batch = block.batch.map(torch.clone)
        (low, high), cells = ends.to(batch.cells), batch.cells[:, :numbers]
        for side in batch.below, batch.above:
            if side is not None:
                side *= (cells >= low) & (cells <= high)
        cells.clamp_(low, high)
        observed = (~batch.cells.isnan()).sum(1)
        per_row = block.schema.log_margins(batch) - model.log_density(batch, particles)
        per_row = per_row * (block.schema.features / observed.clamp(min=1))
        return per_row.masked_fill(observed == 0, torch.nan).double().cpu().numpy()

    return model.map(data, particles, surprise)


def _pattern(surprises: np.ndarray, detector: Detector) -> np.ndarray:
    median, spread = detector.usual.tolist()
    return np.nan_to_num((surprises - median) / spread - _PATTERN_FROM).clip(0)

"""`anomaly_score`: how unusual each row is, by its distance from the training rows and by the model's surprise.

The distance wins where the training rows hold anomalies, which the model learns like any other rows. The model wins
where they are clean, and on rows that break a pattern too fine for distances to see.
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
from .explain import explain
from .impute import impute
from .later import as_of_training
from .model import Block, Model
from .sample import for_inputs_of

_PARTICLES, _PIXEL_PARTICLES = 16, 2
_USUAL_CELLS, _USUAL_MIN_ROWS, _USUAL_MAX_ROWS = 2**19, 100, 1000
_MIN_HELD_OUT = 20
_SCORE_STEP = 0.01
_BROKEN_RULE = 20.0  # In interquartile ranges. However small the break, no training row has one.
_PATTERN_FROM = 1.0  # In interquartile ranges above the median.
_LEAST_PATTERN_SPREAD = 1.0  # In nats.
_PATTERN_REACH = 8.0  # The logit of a number's quantile, past which the pattern no longer follows it.


def anomaly_score(model: Model, data: Dataset) -> Result:
    if (detector := model.fitted.detector) is None:
        # A run that was cut off, or migrated, has no detector. Rows drawn from its model stand for the training rows.
        drawn = for_inputs_of(model, data.spaced_rows(), distances.reference_rows(model.schema.features))
        detector, _ = fit(model, replace(data, values=drawn, table=None, groups=None, weights=None), None)
        model.fitted = replace(model.fitted, detector=detector)
    rows = as_of_training(model, data)
    scores = _joined(model, rows, detector, _surprises(model, rows, detector.range))
    return Result(scores[:, None], ["anomaly_score"], (), data)


def fit(model: Model, training: Dataset, validation: Dataset | None) -> tuple[Detector, Tensor]:
    """The detector, and the sorted scores of the validation rows."""
    schema, validation = model.schema, validation and as_of_training(model, validation)
    with model.evaluating():
        stiff = Distances.fit(schema.as_numbers(training.values), torch.from_numpy(training.units), schema.level_counts)
    count = min(len(training), _USUAL_MAX_ROWS, max(_USUAL_MIN_ROWS, _USUAL_CELLS // schema.features))
    few = training.evenly_spaced(count)
    ends = schema.pattern_range(few.values, lambda cells: distances.limits(cells, torch.from_numpy(few.units)))
    surprises = _surprises(model, validation, ends) if validation else np.empty(0)
    # Training rows fit better than new ones will, so the held-out rows say what is usual if there are enough.
    usual = surprises if len(surprises) >= _MIN_HELD_OUT else _surprises(model, few, ends)
    detector = Detector(stiff, ends, distances.usual(torch.from_numpy(usual)))
    if ends is None:  # Among independent columns the pattern is near 0, and its own range would magnify its noise.
        detector.usual[1, 1:].clamp_(min=_LEAST_PATTERN_SPREAD)
    scores = _joined(model, validation, detector, surprises) if validation else surprises
    # They are rounded up, or in a narrow table each would give its row away.
    return detector, torch.from_numpy(np.ceil(np.sort(scores) / _SCORE_STEP) * _SCORE_STEP)


def terms(model: Model, data: Dataset, detector: Detector) -> tuple[np.ndarray, np.ndarray]:
    """Each row's distance and surprise, both in interquartile ranges above their medians."""
    return _distances(model, data, detector), _standard(_surprises(model, data, detector.range), detector)[0]


def _joined(model: Model, data: Dataset, detector: Detector, surprises: np.ndarray) -> np.ndarray:
    first, pattern = _standard(surprises, detector)[[0, -1]]
    scores = first
    if not model.schema.inputs:  # Odd inputs are no fault of the targets.
        far = _distances(model, data, detector) + (pattern - _PATTERN_FROM).clip(0)
        scores = np.maximum(far, first) if detector.range is None else far
    if model.rules.rules:
        scores = scores + _BROKEN_RULE * spool(model.rules.broken(raw) for _, raw in chunks(data.values)).any(1)
    return scores


def _standard(surprises: np.ndarray, detector: Detector) -> np.ndarray:
    median, spread = np.array(detector.usual.tolist())
    return np.nan_to_num((surprises - median) / spread).T


def _distances(model: Model, data: Dataset, detector: Detector) -> np.ndarray:
    schema = model.schema.check(data)
    blocks = chunks(data.values, distances.rows_at_once(schema.features))
    return spool(detector.distances.score(schema.as_numbers(raw)).numpy() for _, raw in blocks)


def _surprises(model: Model, data: Dataset, ends: Tensor | None) -> np.ndarray:
    """A column for each of the model's own measures, with NaN for a row that has nothing to judge.

    A table has two: how unlikely the row is, and how much less likely its cells are together than apart.
    """
    if ends is not None:
        return _patterns(model, data, ends)[:, None]
    if model.schema.inputs:
        totals = np.nansum(explain(model, data, _PARTICLES).values, 1, keepdims=True)
    else:

        def both(block: Block) -> np.ndarray:
            together = model.log_density(block.batch, _PARTICLES)
            log_mass = together.cpu().numpy() + block.log_jacobian + block.schema.log_units(block.raw)
            is_far = (block.batch.cells[:, : block.schema.numbers].abs() > _PATTERN_REACH).any(1)
            pattern = (block.schema.log_margins(block.batch) - together).masked_fill(is_far, torch.nan)
            return np.c_[-log_mass, pattern.cpu().numpy()]

        # A gap takes its likeliest value, since rows with other cells would have densities in other units.
        filled = replace(data, values=impute(model, data, _PARTICLES).values) if data.survey.has_missing else data
        totals = model.map(filled, _PARTICLES, both)
        if len(far := np.flatnonzero(np.isnan(totals[:, 1]))):
            totals[far, 1] = _patterns(model, filled.subset(far), torch.tensor([[-1.0], [1.0]]) * _PATTERN_REACH)
    empty = (np.isnan(raw[:, model.schema.targets]).all(1) for _, raw in chunks(data.values))
    return np.where(np.concatenate(list(empty))[:, None], np.nan, totals)


def _patterns(model: Model, data: Dataset, ends: Tensor) -> np.ndarray:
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

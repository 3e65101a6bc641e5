"""The anomaly score and its p-value.

The score is a row's distance from the training rows. To that is added the VAE's surprise at how its cells go
together, where that is unusually large. It finds rows that break a pattern too fine for distances to see.
"""

import warnings
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ..answers import anomaly
from ..answers.anomaly import Detector
from ..data import Dataset
from ..data.columns import ColumnSchema
from ..data.dataset import chunks, spool
from ..data.io.result import Result
from .answering import Answers, Batch, as_numbers

_PARTICLES, _PIXEL_PARTICLES = 16, 2
_USUAL_CELLS, _USUAL_MIN_ROWS, _USUAL_MAX_ROWS = 2**19, 100, 1000
_PATTERN_FROM = 1.0  # In interquartile ranges above the median.


def fit(answers: Answers, training: Dataset, validation: Dataset | None) -> dict[str, Tensor]:
    """What `terms` and `score` need, to be kept with the run."""
    schema = answers.schema
    with answers.evaluating():
        fitted = Detector.fit(as_numbers(training.values, schema), schema.level_counts).tensors()
    count = min(len(training), _USUAL_MAX_ROWS, max(_USUAL_MIN_ROWS, _USUAL_CELLS // schema.features))
    few = training.evenly_spaced(count)
    numbers = schema.numbers if isinstance(schema, ColumnSchema) else schema.features
    x = schema.encode(few.values, torch.device("cpu"))[0][:, :numbers].nan_to_num(0.0)
    fitted["pattern.range"] = (
        x.new_tensor([[0.0], [1.0]]).repeat(1, numbers) if schema.pixels else torch.stack(x.aminmax(dim=0))
    )
    fitted["pattern.usual"] = anomaly.usual(torch.from_numpy(_surprises(answers, few, fitted)))
    scores = np.empty(0)
    if validation:
        surprises = _surprises(answers, validation, fitted)
        # Training rows fit better than new ones will, so the median is that of the held-out rows.
        fitted["pattern.usual"][0] = torch.from_numpy(surprises).nanquantile(0.5)
        scores = _distances(answers, validation, fitted) + _pattern(surprises, fitted)
    return fitted | {"held_out_scores": torch.from_numpy(np.sort(scores))}


def terms(answers: Answers, data: Dataset) -> np.ndarray:
    """Each row's distance and its pattern term, whose sum is its anomaly score."""
    if "pattern.usual" not in answers.fitted:
        # A run that was cut off, or migrated, has no detector. Rows drawn from its model stand for the training rows.
        drawn = answers.sample(anomaly.reference_rows(answers.schema.features)).values
        fitted = fit(answers, replace(data, values=drawn, table=None), None)
        answers.fitted = answers.fitted | {name: each for name, each in fitted.items() if name != "held_out_scores"}
    pattern = _pattern(_surprises(answers, data, answers.fitted), answers.fitted)
    return np.stack([_distances(answers, data, answers.fitted), pattern], 1)


def anomaly_score(answers: Answers, data: Dataset) -> Result:
    return Result(terms(answers, data).sum(1, keepdims=True), ["anomaly_score"], (), data)


def score(answers: Answers, data: Dataset, particles: int) -> Result:
    """`log_prob`, which is NaN for an amortized df, `anomaly_score` and `p_value`."""
    scores, held_out = terms(answers, data).sum(1), answers.fitted.get("held_out_scores")
    log_probs = p_values = np.full(len(data), np.nan)
    if not answers.vae.latent.amortized:
        log_probs = answers.log_prob(data, particles).values[:, 0]
    if held_out is None:
        reason = (
            "this run was cut off, or is in format 1, so it has no scores of held-out rows: train --resume adds them"
        )
        warnings.warn(f"p_value is empty, because {reason}", stacklevel=4)
    elif not len(held_out):
        warnings.warn("p_value is empty, because training held no rows out: set --validation", stacklevel=4)
    else:
        p_values = anomaly.p_values(torch.from_numpy(scores), held_out).numpy()
    return Result(np.stack([log_probs, scores, p_values], 1), ["log_prob", "anomaly_score", "p_value"], (3,), data)


def _distances(answers: Answers, data: Dataset, fitted: dict[str, Tensor]) -> np.ndarray:
    detector, schema = Detector.from_tensors(fitted), answers.schema.check(data)
    blocks = chunks(data.values, anomaly.rows_at_once(schema.features))
    return spool(detector.score(as_numbers(raw, schema)).numpy() for _, raw in blocks)


def _surprises(answers: Answers, data: Dataset, fitted: dict[str, Tensor]) -> np.ndarray:
    """How unlikely each row's cells are together. They are held to the training range: past it, the distance rises."""
    particles = _PIXEL_PARTICLES if answers.schema.has_ssim else _PARTICLES
    features = answers.schema.features

    def surprise(batch: Batch) -> np.ndarray:
        (low, high), x = fitted["pattern.range"].to(batch.x), batch.x.clone()
        inside = (x[:, : len(low)] >= low) & (x[:, : len(low)] <= high)
        x[:, : len(low)].clamp_(low, high)
        if x.size(1) > features:
            x[:, features:] *= inside.repeat(1, 2)
        observed = (~x[:, :features].isnan()).sum(1)
        alone = _log_margins(x, len(low), features) if isinstance(batch.schema, ColumnSchema) else 0.0
        per_row = (alone - answers.log_density(x, particles)) * (features / observed.clamp(min=1))
        return per_row.masked_fill(observed == 0, torch.nan).double().cpu().numpy()

    return answers.map(data, particles, surprise)


def _log_margins(x: Tensor, numbers: int, features: int) -> Tensor:
    """The log density of a row's scores if they were independent. Being extreme is the distance's to judge."""
    scores = x[:, :numbers]
    below, above = x[:, features:].clamp(min=0.01).chunk(2, 1) if x.size(1) > features else (0.01, 0.01)
    masses = (scores + above).double().sigmoid() - (scores - below).double().sigmoid()
    return (masses.clamp(min=1e-300) / (below + above)).log().nansum(1)


def _pattern(surprises: np.ndarray, fitted: dict[str, Tensor]) -> np.ndarray:
    median, spread = fitted["pattern.usual"].tolist()
    return np.nan_to_num((surprises - median) / spread - _PATTERN_FROM).clip(0)

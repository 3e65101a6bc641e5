"""`score`: each row's `log_prob`, `anomaly_score` and `p_value`."""

import warnings

import numpy as np

from ..data import Dataset
from ..data.io.result import Result
from .anomaly_score import anomaly_score
from .log_prob import log_prob
from .model import Model


def score(model: Model, data: Dataset, particles: int) -> Result:
    """`log_prob` is NaN for an amortized df."""
    scores, held_out = anomaly_score(model, data).values[:, 0], model.fitted.held_out_scores
    log_probs = p_values = np.full(len(data), np.nan)
    if not model.vae.latent.amortized:
        log_probs = log_prob(model, data, particles).values[:, 0]
    if held_out is None:
        reason = "this run was cut off, or is in format 1, so it has no scores of held-out rows"
        warnings.warn(f"p_value is empty, because {reason}: train --resume adds them", stacklevel=4)
    elif not len(held_out):
        warnings.warn("p_value is empty, because training held no rows out: set --validation", stacklevel=4)
    else:
        p_values = _p_values(scores, held_out.numpy())
    return Result(np.stack([log_probs, scores, p_values], 1), ["log_prob", "anomaly_score", "p_value"], (3,), data)


def _p_values(scores: np.ndarray, held_out: np.ndarray) -> np.ndarray:
    """The share of the sorted held-out scores, and the row's own, that are at least as high."""
    return 1 - np.searchsorted(held_out, scores - 1e-4) / (len(held_out) + 1)

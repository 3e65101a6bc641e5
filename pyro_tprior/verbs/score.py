"""`score`: each row's `log_prob`, `anomaly_score` and `p_value`."""

import warnings

import numpy as np

from ..data import Dataset
from ..data.io.result import Result
from .anomaly_score import anomaly_score
from .log_prob import log_prob
from .model import Model

_TAIL_UNITS = 10
_MIN_TAIL_SCALE = 1.5  # The highest of a few held-out scores are still ordinary ones, and understate the tail.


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
        p_values = _p_values(scores, held_out.numpy(), int(model.fitted.held_out_units or 1))
    return Result(np.stack([log_probs, scores, p_values], 1), ["log_prob", "anomaly_score", "p_value"], (3,), data)


def _p_values(scores: np.ndarray, held_out: np.ndarray, units: int) -> np.ndarray:
    """The share of the held-out units, and the row's own, whose scores are at least as high.

    Past the largest of them it falls as an exponential tail would, allowing for how little is known of that tail's
    scale. The score is a logarithm of distances, so this suits a power law in the data.
    """
    above = 1 - np.searchsorted(held_out, scores) / len(held_out)
    top = held_out[-1 - max(_TAIL_UNITS * len(held_out) // units, round(len(held_out) ** 0.5)) :]
    known = max(1.0, (len(top) - 1) * units / len(held_out))
    scale = max(_MIN_TAIL_SCALE, (top[1:] - top[0]).sum() / max(1, len(top) - 1))
    beyond = (1 + (scores - held_out[-1]).clip(0) / (known * scale)) ** -known
    return (units * above + 1) / (units + 1) * beyond

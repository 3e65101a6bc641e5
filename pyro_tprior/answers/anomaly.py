"""The anomaly score: the larger of two surprises under the model, each measured against the training rows.

−log p(x) finds rows that break the pattern, but not anomalies that form a cluster, which the model learns.
Those lie far out in the tails of the model's marginals, which is the second surprise.
"""

import torch
from torch import Tensor

CALIBRATION_PARTICLES = 32
_CELLS, _MIN_ROWS, _MAX_ROWS = 2**21, 100, 4000
_MIN_SPREAD = 0.1  # In nats. A table of mostly identical rows has none of its own.


def reference_rows(features: int) -> int:
    """How many draws from the model stand for its marginals. Half as many training rows set the scale."""
    return max(_MIN_ROWS, min(_MAX_ROWS, _CELLS // features))


def surprises(x: Tensor, log_prob: Tensor, marginals: Tensor) -> Tensor:
    """Both surprises of each row. `marginals` holds one sorted row of the model's draws for each feature."""
    cells, draws = x.t().nan_to_num(0.0).contiguous(), marginals.size(1)
    rank = (torch.searchsorted(marginals, cells) + torch.searchsorted(marginals, cells, right=True)) / 2
    tail = (torch.minimum(rank, draws - rank) + 0.5) / (draws + 1)
    observed = ~x.isnan()
    both = -torch.stack([log_prob, (tail.log().t() * observed).sum(1)], dim=1)
    # A missing cell counts as the row's average one, so that gaps alone are not strange.
    return both * (x.size(1) / observed.sum(1, keepdim=True))


def calibrate(training_surprises: Tensor) -> Tensor:
    """The median and the interquartile range of each surprise."""
    low, median, high = training_surprises.nanquantile(training_surprises.new_tensor([0.25, 0.5, 0.75]), dim=0)
    return torch.stack([median, (high - low).clamp(min=_MIN_SPREAD)])


def score(row_surprises: Tensor, calibration: Tensor) -> Tensor:
    """Interquartile ranges above the training rows' median. A row with no observed cell scores 0."""
    median, spread = calibration.to(row_surprises)
    scores = ((row_surprises - median) / spread).amax(1)
    return scores.masked_fill(row_surprises[:, 1].isnan(), 0.0)

"""The likelihood of a table whose columns each have a kind."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor

from ..likelihoods import Likelihood
from ..params import BoundedParam
from .noise import Cells, Classes, WarpedLogistic

_LOG_SCALE_START, _LOG_SCALE_MAX, _SCALE_MIN = -0.7, 30.0, 0.01


class Ties(NamedTuple):
    """What a table's rules and gaps say about the model's cells, by their positions."""

    gates: dict[int, list[int]]  # For each flag, the cells that are empty where it is 1.
    gap_flags: list[int]  # Those of ordinary gaps, which only samples have.
    derived: list[int]  # The cells that follow from others.


class TableLikelihood(Likelihood):
    """Noise on each number's score, and a softmax for each category.

    Args:
        features: The number of columns.
        class_counts: The number of classes of each category. The categories are the last columns.
        inputs: The positions of the cells that the model is given, and does not score.
        ties: Those of a table with rules or gaps.
    """

    is_input: Tensor
    optional: Tensor  # A line that marks the flags of ordinary gaps, and one that marks the derived cells.
    starts: Tensor
    membership: Tensor

    def __init__(
        self, features: int, class_counts: Sequence[int] = (), inputs: Sequence[int] = (), ties: Ties | None = None
    ) -> None:
        super().__init__(features)
        self.ties = ties or Ties({}, [], [])
        optional = np.array([np.isin(range(features), cells) for cells in self.ties[1:]], np.float32)
        self.register_buffer("optional", torch.tensor(optional), persistent=False)
        self.has_inputs = bool(inputs)
        self.register_buffer("is_input", torch.tensor(np.isin(range(features), inputs)), persistent=False)
        self.class_counts, self.numbers = list(class_counts), features - len(class_counts)
        counts = torch.tensor(self.class_counts, dtype=torch.long)
        membership = torch.eye(len(counts)).repeat_interleave(counts, 0, output_size=sum(class_counts))
        self.register_buffer("starts", counts.cumsum(0) - counts, persistent=False)
        self.register_buffer("membership", membership, persistent=False)
        self.stretch = BoundedParam("x.stretch", torch.full((self.numbers,), 8.0), 1.5, 1000.0)

    @property
    def classes(self) -> Classes:
        return Classes(self.class_counts, self.starts, self.membership)

    def default_scaling(self) -> str:
        return "margins"

    def filler(self, cells: dist.Distribution, x: Tensor) -> float:
        return 0.0


class ColumnLikelihood(TableLikelihood):
    """The noise without links. The inputs are the numbers' locations, their log scales, and every class's logit."""

    def __init__(
        self, features: int, class_counts: Sequence[int] = (), inputs: Sequence[int] = (), ties: Ties | None = None
    ) -> None:
        super().__init__(features, class_counts, inputs, ties)
        self.bend = BoundedParam("x.bend", torch.full((self.numbers,), 5.0), 2.0, 10.0)
        self.lightness = BoundedParam("x.lightness", torch.full((self.numbers,), 0.7), 0.02, 2.0)

    @property
    def num_inputs(self) -> int:
        return 2 * self.numbers + sum(self.class_counts)

    def forward(self, inputs: Tensor, below: Tensor | None = None, above: Tensor | None = None) -> Cells:
        loc, log_scale, logits = inputs.split([self.numbers, self.numbers, sum(self.class_counts)], -1)
        scale = (log_scale + _LOG_SCALE_START).clamp(max=_LOG_SCALE_MAX).exp() + _SCALE_MIN
        numbers = WarpedLogistic(loc, scale, self.stretch(), self.bend(), self.lightness())
        return Cells(numbers, logits, self.classes, below, above)

"""Each cell's distribution given other cells: a weighted mixture of the likelihood at several draws of z."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ..distributions.sharing import shared_draw
from ..distributions.summaries import center

_NOISE_DRAWS = 4
_LEAST = 1e-7  # A chance nearer to 0 or 1 is rounding.


class Curve(NamedTuple):
    """A cell's distribution function at some points, with a line for each row. Its logit is straight between them."""

    points: Tensor  # Rising, as float64 on the CPU.
    below: Tensor

    def at(self, levels: Tensor) -> Tensor:
        """The quantiles at these levels."""
        levels = levels.double().expand(len(self.below), -1).contiguous()
        index = (torch.searchsorted(self.below, levels) - 1).clamp(0, self.below.size(1) - 2)
        points, below = ([each.gather(1, index + step) for step in (0, 1)] for each in self)
        return _between(points, below, levels)

    def inside(self, share: float) -> Tensor:
        """For each stretch between two points, the point that has this share of its mass below."""
        points, below = ([each[:, :-1], each[:, 1:]] for each in self)
        return _between(points, below, below[0] + share * (below[1] - below[0]))


def _between(points: list[Tensor], below: list[Tensor], levels: Tensor) -> Tensor:
    first, last, wanted = (each.logit(_LEAST) for each in (*below, levels))
    return points[0] + (points[1] - points[0]) * ((wanted - first) / (last - first)).nan_to_num(0.5).clamp(0, 1)


class Predictive:
    """The mixture for any likelihood. `cells` has shape (particles, rows, features), and `weights` ends in 1."""

    def __init__(self, cells: Any, weights: Tensor) -> None:
        self.cells, self.weights = cells, weights

    def best_guess(self, wanted: Tensor) -> Tensor:
        """The median of each wanted cell, or its mean if it is a pixel. The other cells are arbitrary."""
        cells, weights = self.cells, self.weights
        if isinstance(cells, torch.distributions.Bernoulli):
            return (weights * cells.mean).sum(0)
        values, order = torch.cat([shared_draw(cells)[:, wanted] for _ in range(_NOISE_DRAWS)]).sort(0)
        shares = weights.expand(-1, *wanted.shape)[:, wanted].repeat(_NOISE_DRAWS, 1) / _NOISE_DRAWS
        middle = (shares.gather(0, order).cumsum(0) < 0.5).sum(0, keepdim=True)
        return values.new_zeros(wanted.shape).masked_scatter(wanted, values.gather(0, middle)[0])

    def surprise(self, values: Tensor, columns: Tensor) -> Tensor:
        """How far the log density of these columns' values lies below that of their centre."""
        cells = self.cells
        usual = center(cells)[self.weights.argmax(0)[:, 0], torch.arange(len(values))]
        if cells.support.is_discrete or isinstance(cells, torch.distributions.Bernoulli):
            usual = usual.round()
        return self._mixed(cells.log_prob(usual)[..., columns]) - self._mixed(cells.log_prob(values)[..., columns])

    def curve(self, position: int, breaks: np.ndarray, levels: Sequence[float]) -> Curve:
        """One cell's distribution function. It should be most exact at the `breaks`, and near these `levels`."""
        values, shares = self._draws(position)
        values, order = values.sort()
        return Curve(
            values.repeat_interleave(2, 1), pad(shares.gather(1, order).cumsum(1).repeat_interleave(2, 1), (1, -1))
        )

    def chance_above(self, position: int, points: Tensor) -> Tensor:
        """For one cell, the chance of passing each point. `points` has a line for each row, or one for all."""
        values, shares = self._draws(position)
        return ((values[:, None] > points[..., None]) * shares[:, None]).sum(-1)

    def class_probs(self) -> dict[int, Tensor]:
        """The probabilities of each category's classes, by its position."""
        return {}

    def _draws(self, position: int) -> tuple[Tensor, Tensor]:
        values = torch.cat([shared_draw(self.cells)[..., position] for _ in range(_NOISE_DRAWS)])
        shares = self.weights[..., 0].repeat(_NOISE_DRAWS, 1) / _NOISE_DRAWS
        return values.t().cpu().double(), shares.t().cpu().double()

    def _mixed(self, log_probs: Tensor) -> Tensor:
        return (log_probs + self.weights.log()).logsumexp(0)

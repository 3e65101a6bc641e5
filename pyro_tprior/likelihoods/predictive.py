"""Each cell's distribution given other cells: a weighted mixture of the likelihood at several draws of z."""

from typing import Any

import torch
from torch import Tensor

from ..distributions.sharing import shared_draw
from ..distributions.summaries import center

_NOISE_DRAWS = 4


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

    def _mixed(self, log_probs: Tensor) -> Tensor:
        return (log_probs + self.weights.log()).logsumexp(0)

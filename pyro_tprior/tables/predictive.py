"""Each cell's distribution given other cells, read off the noise's own distribution function."""

import math
from itertools import compress

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, pad

from ..likelihoods import Predictive
from .noise import Cells

_HALVINGS = 14


class TablePredictive(Predictive):
    cells: Cells

    def best_guess(self, wanted: Tensor) -> Tensor:
        """The median of each wanted number, found by halving, and each category's likeliest common level."""
        cells, guesses = self.cells, self.weights.new_zeros(wanted.shape)
        rows, columns = wanted[:, : cells.count].nonzero(as_tuple=True)
        parts, weights = cells.numbers.part(rows, columns), self.weights[:, rows, 0]
        low, high = parts.at_logit(0.0).aminmax(dim=0)
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            too_low = (weights * parts.logit_cdf(middle).sigmoid()).sum(0) < 0.5
            low, high = torch.where(too_low, middle, low), torch.where(too_low, high, middle)
        guesses[rows, columns] = (low + high) / 2
        for position, probs in enumerate(cells.class_probs(), cells.count):
            guesses[:, position] = (self.weights * probs[..., :-1]).sum(0).argmax(-1)
        return guesses

    def surprise(self, values: Tensor, columns: Tensor) -> Tensor:
        """−log of the chance of a number at least as far out, or of a level that is no likelier."""
        cells, numbers = self.cells, columns[: self.cells.count]
        lower, upper = (cells.numbers.part(numbers).logit_cdf(end[:, numbers]) for end in cells.interval(values))
        tails = [math.log(2) + torch.minimum(self._mixed(logsigmoid(upper)), self._mixed(logsigmoid(-lower)))]
        for position, each in compress(enumerate(cells.class_probs(), cells.count), columns[cells.count :].tolist()):
            probs = (self.weights * each).sum(0)
            ranked = pad(probs[:, :-1], (0, 1))  # Each pooled level is the rarest.
            no_likelier = ranked <= ranked.gather(1, values[:, position, None].long())
            tails.append((probs * no_likelier).sum(1, keepdim=True).log())
        return -torch.cat(tails, 1)

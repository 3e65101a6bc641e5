"""Each cell's distribution given other cells, read off the noise's own distribution function."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..likelihoods import Predictive
from .noise import Cells, median


class TablePredictive(Predictive):
    """`weights` may also end in the number of cells, where each cell has its own."""

    cells: Cells

    def best_guess(self, wanted: Tensor) -> Tensor:
        """The median of each wanted number, and each category's likeliest common level."""
        cells, guesses = self.cells, self.weights.new_zeros(wanted.shape)
        rows, columns = wanted[:, : cells.count].nonzero(as_tuple=True)
        guesses[rows, columns] = median(cells.numbers.part(rows, columns), self.weights[:, rows, 0])
        for position, probs in self.class_probs().items():
            guesses[:, position] = probs[:, :-1].argmax(-1)
        return guesses

    def surprise(self, values: Tensor, columns: Tensor) -> Tensor:
        """−log of the chance of a number at least as far out, or of a level that is no likelier."""
        cells, numbers = self.cells, columns[: self.cells.count]
        noise, log_weights = cells.numbers.part(numbers), self._each_cells()[..., : cells.count][..., numbers].log()
        lower, upper = (end[:, numbers] for end in cells.interval(values))
        sides = ((noise.log_tail(end, side) + log_weights).logsumexp(0) for end, side in ((upper, -1), (lower, 1)))
        tails, chosen = [math.log(2) + torch.minimum(*sides)], columns.tolist()
        for position, probs in self.class_probs().items():
            if chosen[position]:
                ranked = pad(probs[:, :-1], (0, 1))  # Each pooled level is rarer than any other.
                no_likelier = ranked <= ranked.gather(1, values[:, position, None].long())
                tails.append((probs * no_likelier).sum(1, keepdim=True).log())
        return -torch.cat(tails, 1)

    def class_probs(self) -> dict[int, Tensor]:
        """The probabilities of each category's classes, by its position."""
        weights, each = self._each_cells(), enumerate(self.cells.class_probs(), self.cells.count)
        return {position: (weights[..., position, None] * probs).sum(0) for position, probs in each}

    def _each_cells(self) -> Tensor:
        return self.weights.expand(self.cells.batch_shape)

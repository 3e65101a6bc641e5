"""Each cell's distribution given other cells, read off the noise's own distribution function."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ..likelihoods import Predictive
from ..likelihoods.predictive import Curve
from .noise import Cells, Noise, median

_GRID = [-20, -16, -13, -11, *range(-9, 10), 11, 13, 16, 20]
# Each round adds the points at which the curve so far reaches these logits, so that it follows each row's own spread.
_ROUNDS = np.arange(-6, 7, 1.5), np.arange(-5.25, 7, 0.75)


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

    def curve(self, position: int, breaks: np.ndarray, levels: Sequence[float]) -> Curve:
        noise, rows = self._noise(position), self.weights.size(1)

        def including(curve: Curve, points: Tensor) -> Curve:
            below = (self.weights * noise.cdf(points.to(self.weights))).sum(0).cpu().double()
            points, order = torch.cat([curve.points, points], 1).sort()
            return Curve(points, torch.cat([curve.below, below], 1).gather(1, order).cummax(1).values.clamp(0, 1))

        grid = torch.from_numpy(np.union1d(_GRID, breaks)).expand(rows, -1)
        curve = including(Curve(grid[:, :0], grid[:, :0]), grid)
        for wanted in *(1 / (1 + np.exp(-logits)) for logits in _ROUNDS), np.array(levels, float):
            curve = including(curve, curve.at(torch.from_numpy(wanted)[None]))
        return curve

    def chance_above(self, position: int, points: Tensor) -> Tensor:
        tails = self._noise(position).log_tail(points.to(self.weights), 1)
        return (tails.cpu().double().exp() * self.weights.cpu()).sum(0).clamp(max=1)

    def class_probs(self) -> dict[int, Tensor]:
        weights, each = self._each_cells(), enumerate(self.cells.class_probs(), self.cells.count)
        return {position: (weights[..., position, None] * probs).sum(0) for position, probs in each}

    def _noise(self, position: int) -> Noise:
        return self.cells.numbers.part(torch.tensor([position], device=self.weights.device))

    def _each_cells(self) -> Tensor:
        return self.weights.expand(self.cells.batch_shape)

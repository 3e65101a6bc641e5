"""The network that reads the cells known so far."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, linear, silu

from ...batch import Batch
from ...networks import mlp
from .noise import MODES, OUTPUTS

_BLOCKS = 2


class Reading(NamedTuple):
    """A batch's cells as the decoder reads them. A gap is 0 throughout."""

    features: Tensor  # (rows, features, numbers): bounded, so that the tails are left to z and to the lines.
    places: Tensor  # (rows, categories): each class's place among those of all categories.
    known: Tensor  # (rows, cells), as 0 and 1.


class LinkedDecoder(nn.Module):
    """Each known cell adds a vector to a sum, which a residual MLP turns into every other cell's noise.

    Beside that, each number gets a weighted mean of straight lines through the known numbers, which carries tight
    relations out into the tails.
    """

    starts: Tensor
    knots: Tensor

    def __init__(
        self, dim: int, numbers: int, class_counts: Sequence[int], hidden: int, bins: int, dropout: float
    ) -> None:
        super().__init__()
        self.numbers, self.class_counts, self.dropout = numbers, list(class_counts), dropout
        self.width = bins + 3  # Of a number's features.
        counts, classes = torch.tensor(self.class_counts, dtype=torch.long), sum(class_counts)
        self.register_buffer("starts", counts.cumsum(0) - counts, persistent=False)
        self.register_buffer("knots", torch.arange(float(bins))[:, None], persistent=False)
        self.first = nn.Linear(self.width * numbers + classes, hidden)
        self.from_z = mlp([dim + 1, hidden // 2 + 1, hidden]).append(nn.SiLU())  # For rows with no links.
        self.blocks = nn.ModuleList(nn.Linear(hidden, hidden) for _ in range(_BLOCKS))
        self.head = nn.Linear(
            hidden, OUTPUTS * MODES * numbers + classes
        )  # Offsets, scales, weights and gates; logits.
        self.slopes, self.attention = (nn.Parameter(torch.zeros(numbers, numbers)) for _ in range(2))
        with torch.no_grad():
            self.head.weight *= 0.3
            self.head.bias.zero_()
            self.head.bias[: MODES * numbers] = torch.linspace(-1, 1, MODES).repeat_interleave(numbers)

    def read(self, batch: Batch) -> Reading:
        cells, known = batch.cells.nan_to_num(0.0), (~batch.cells.isnan()).to(batch.cells.dtype)
        width = None if batch.below is None or batch.above is None else batch.below + batch.above
        places = cells[:, self.numbers :].long() + self.starts
        return Reading(self.features(cells[:, : self.numbers], width), places, known)

    def features(self, scores: Tensor, width: Tensor | None) -> Tensor:
        """Soft bins, a bounded score, a flag, and the width of the cell's interval, which marks a spike."""
        bins = (1 - (scores.sigmoid()[:, None] * (len(self.knots) - 1) - self.knots).abs()).clamp(min=0)
        spike = torch.zeros_like(scores) if width is None else width.tanh()
        return torch.cat([bins, torch.stack([2 * (scores / 4).tanh(), torch.ones_like(scores), spike], 1)], 1)

    def total(self, reading: Reading, shown: Tensor) -> Tensor:
        """The sum of the shown cells' vectors."""
        numbers = (reading.features * shown[:, None, : self.numbers]).flatten(1)
        classes = numbers.new_zeros(len(numbers), sum(self.class_counts))
        return self.first(torch.cat([numbers, classes.scatter(1, reading.places, shown[:, self.numbers :])], 1))

    def vectors(self, reading: Reading) -> Tensor:
        """Each cell's own vector, shaped (cells, rows, hidden). `first.bias` completes their sum."""
        numbers, classes = self.tables()
        vectors = torch.cat([reading.features.permute(2, 0, 1) @ numbers, classes[reading.places.t()]])
        return vectors * reading.known.t()[..., None]

    def tables(self) -> tuple[Tensor, Tensor]:
        """The first layer's weights, shaped (numbers, features, hidden) and (classes, hidden)."""
        numbers, classes = self.first.weight.t().tensor_split([self.width * self.numbers])
        return numbers.unflatten(0, (self.width, self.numbers)).transpose(0, 1), classes

    def forward(self, total: Tensor) -> Tensor:
        """The last hidden layer."""
        for block in self.blocks:
            total = total + block(self._activation(total))
        return self._activation(total)

    def outputs(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """The numbers' outputs, shaped (outputs, modes, ..., numbers), and all the logits."""
        numbers, logits = self.head(hidden).split([OUTPUTS * MODES * self.numbers, sum(self.class_counts)], -1)
        return numbers.unflatten(-1, (OUTPUTS, MODES, self.numbers)).movedim((-3, -2), (0, 1)).contiguous(), logits

    def own_outputs(self, hidden: Tensor, first: int = 0) -> tuple[Tensor, list[Tensor]]:
        """Like `outputs`, where each cell from `first` on has a layer of its own along `hidden`'s first dimension."""
        cut, count = OUTPUTS * MODES * self.numbers, max(0, min(len(hidden), self.numbers - first))
        weight, bias = (
            each[:cut].unflatten(0, (OUTPUTS * MODES, self.numbers))[:, first : first + count].transpose(0, 1)
            for each in (self.head.weight, self.head.bias[:, None])
        )
        numbers = torch.baddbmm(bias, weight, hidden[:count].flatten(1, -2).mT)
        numbers = numbers.view(count, OUTPUTS, MODES, *hidden.shape[1:-1]).movedim(0, -1)
        heads = zip(*(each[cut:].split(self.class_counts or [0]) for each in (self.head.weight, self.head.bias)))
        heads = list(heads)[max(0, first - self.numbers) :]  # type: ignore[assignment]
        return numbers, [linear(layer, *head) for layer, head in zip(hidden[count:], heads)]

    def line(self, y: Tensor, shown: Tensor, reads: Tensor | float = 1.0, columns: slice = slice(None)) -> Tensor:
        """The weighted mean of lines through the `shown` numbers. `reads` may say which numbers each may read."""
        weights = (4 * self.attention[:, columns]).exp() * reads
        return (y * shown) @ (2 * weights * self.slopes[:, columns]) / (shown @ weights + 1)

    def _activation(self, hidden: Tensor) -> Tensor:
        hidden = silu(layer_norm(hidden, hidden.shape[-1:]))
        if self.training and self.dropout:
            return hidden * ((torch.rand_like(hidden) > self.dropout) / (1 - self.dropout))
        return hidden

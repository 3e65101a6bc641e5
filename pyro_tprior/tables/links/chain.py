"""The distribution of a whole row given z, one cell after another."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import constraints

from ...batch import Batch
from ..noise import Cells, draw_class, median, stretched
from .decoder import LinkedDecoder, Reading
from .noise import LinkedLikelihood

# Takes a position and the scores drawn there. Gives the scores of the values that they round to, and their widths.
Snap = Callable[[int, Tensor], tuple[Tensor, Tensor | None]]


class Chain(dist.TorchDistribution):
    """p(x | z) = the mean, over a few fixed orders, of Π p(cell | z's size, the observed cells before it).

    Args:
        decoder: Reads the cells.
        likelihood: Gives their noise.
        orders: The cells' positions, with a line for each order.
        size: z's size, shaped (..., rows, 1).
        batch: The rows. They give `log_prob` its intervals, and the other methods their known cells.
    """

    arg_constraints: dict[str, constraints.Constraint] = {}
    support = constraints.real_vector

    def __init__(
        self, decoder: LinkedDecoder, likelihood: LinkedLikelihood, orders: Tensor, size: Tensor, batch: Batch
    ) -> None:
        self.decoder, self.likelihood, self.orders, self.size, self.batch = decoder, likelihood, orders, size, batch
        super().__init__(torch.Size([*size.shape[:-2], batch.size]), batch.cells.shape[1:], validate_args=False)

    def expand(self, batch_shape: Sequence[int], _instance: None = None) -> "Chain":
        return Chain(self.decoder, self.likelihood, self.orders, self.size.expand(*batch_shape, 1), self.batch)

    def log_prob(self, value: Tensor) -> Tensor:
        return self.in_orders(value, self.orders).logsumexp(0) - math.log(len(self.orders))

    def in_orders(self, value: Tensor, orders: Tensor) -> Tensor:
        """The log probability of the observed targets in each order, along a new first dimension."""
        reading, terms = self.decoder.read(self.batch._replace(cells=value)), []
        vectors = self.decoder.vectors(reading)
        for order in orders:
            ranks = order.argsort()
            cells = self._each_given(value, reading, vectors[order].cumsum(0)[ranks] - vectors, ranks[:, None] < ranks)
            terms.append((cells.log_prob(value.nan_to_num(0.0)) * (reading.known * ~self.likelihood.is_input)).sum(-1))
        return torch.stack(terms)

    def given_the_others(self) -> Cells:
        """Each cell's distribution given all the other observed cells of its row."""
        reading = self.decoder.read(self.batch)
        vectors = self.decoder.vectors(reading)
        others = ~torch.eye(len(vectors), dtype=torch.bool, device=vectors.device)
        return self._each_given(self.batch.cells, reading, vectors.sum(0) - vectors, others)

    def given(self, shown: Tensor | None = None, direction: Tensor | None = None, most: int | None = None) -> Cells:
        """Each cell's distribution given the `shown` cells, or all that are observed.

        With z's `direction`, the batch's unlinked rows are given that instead, beside their inputs. Knowing that
        there are at `most` so many saves running z's network on the others.
        """
        decoder, reading = self.decoder, self.decoder.read(self.batch)
        shown = reading.known if shown is None else shown
        hidden = self._like_size(decoder(decoder.total(reading, shown)))
        if direction is not None and self.batch.unlinked is not None:
            kept = hidden if self.likelihood.has_inputs else hidden * (1 - self.batch.unlinked)
            if most is None or most >= self.batch.size:
                hidden = kept + self.batch.unlinked * decoder.from_z(direction)
            else:
                unlinked, rows = self.batch.unlinked[:, 0].topk(most, sorted=False)
                added = unlinked[:, None] * decoder.from_z(direction.index_select(-2, rows))
                hidden = kept.expand(*added.shape[:-2], -1, -1).index_add(-2, rows, added)
        line = decoder.line(self._y(self.batch.cells), shown[:, : decoder.numbers])
        return self._cells(*decoder.outputs(hidden), line)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        blank = self.batch._replace(cells=self.batch.cells.masked_fill(~self.likelihood.is_input, math.nan))
        size = self.size.expand(*sample_shape, *self.batch_shape, 1)
        return Chain(self.decoder, self.likelihood, self.orders, size, blank).complete()

    @torch.no_grad()
    def complete(self, snap: Snap | None = None, noise: bool = True, gaps: bool = True) -> Tensor:
        """The rows with their unknown cells drawn, after the observed ones. Without `noise`, each gets its centre.

        Without `gaps`, the flags of ordinary gaps stay unknown. A cell that a flag calls empty is drawn, but not read.
        """
        size = self.size.expand(*self.batch_shape, 1).reshape(-1, 1)
        rows = torch.arange(len(size), device=size.device) % self.batch.size
        chosen, cells = torch.randint_like(rows, len(self.orders)), self.batch.cells[rows]
        for index, order in enumerate(self.orders.tolist()):
            order = [each for each in order if gaps or each not in self.likelihood.ties.gap_flags]
            if len(own := (chosen == index).nonzero()[:, 0]):
                cells[own] = self._complete(self.batch.select(rows[own]), size[own], order, snap, noise)
        return cells.view(self.shape())

    def _complete(self, batch: Batch, size: Tensor, order: list[int], snap: Snap | None, noise: bool) -> Tensor:
        decoder, count, reading = self.decoder, self.decoder.numbers, self.decoder.read(batch)
        cells, missing = batch.cells.clone(), batch.cells.isnan() & ~self.likelihood.is_input
        total, y, shown = decoder.total(reading, reading.known), self._y(cells), reading.known[:, :count].clone()
        (by_number, by_class), has_gaps = decoder.tables(), missing.any(0).tolist()
        for position in (each for each in order if has_gaps[each]):
            own, rows = slice(position, position + 1), missing[:, position]
            rows = slice(None) if rows.all() else rows  # type: ignore[assignment]
            outputs, logits = decoder.own_outputs(decoder(total[rows])[None], position)
            uniform = torch.rand_like(size[rows])
            flags = [flag for flag, gated in self.likelihood.ties.gates.items() if position in gated]
            is_read = (cells[:, flags][rows] != 1).all(1, keepdim=True).to(cells.dtype) if flags else None
            if position >= count:
                drawn = draw_class(logits[0].softmax(-1), uniform) if noise else logits[0][:, :-1].argmax(-1, True)
                cells[rows, own] = drawn.to(cells.dtype)
                total[rows] += _where(is_read, by_class[drawn[:, 0] + decoder.starts[position - count]])
                continue
            numbers = self.likelihood.noise(outputs, decoder.line(y[rows], shown[rows], 1.0, own), size[rows], own)
            cells[rows, own] = scores = numbers.draw(uniform) if noise else median(numbers)
            scores, width = snap(position, scores) if snap else (scores, None)
            if not scores.isnan().any():  # The decoder never sees a constant.
                total[rows] += _where(is_read, decoder.features(scores, width)[..., 0] @ by_number[position])
                y[rows, own], shown[rows, own] = stretched(scores, numbers.stretch), _where(is_read, 1.0)
        return cells

    def _each_given(self, value: Tensor, reading: Reading, totals: Tensor, reads: Tensor) -> Cells:
        """`totals` has a sum of vectors for each cell, and `reads` says in each column which cells are in it."""
        decoder, count = self.decoder, self.decoder.numbers
        hidden = decoder(totals + decoder.first.bias)
        outputs, logits = decoder.own_outputs(hidden.view(len(hidden), *self._like_size(hidden[0]).shape))
        line = decoder.line(self._y(value), reading.known[:, :count], reads[:count, :count])
        return self._cells(outputs.contiguous(), torch.cat([outputs[0, 0, ..., :0], *logits], -1), line)

    def _cells(self, outputs: Tensor, logits: Tensor, line: Tensor) -> Cells:
        numbers = self.likelihood.noise(outputs, line, self.size)
        return Cells(numbers, logits, self.likelihood.classes, self.batch.below, self.batch.above)

    def _y(self, cells: Tensor) -> Tensor:
        return stretched(cells[:, : self.decoder.numbers].nan_to_num(0.0), self.likelihood.stretch())

    def _like_size(self, rows: Tensor) -> Tensor:
        return rows[(None,) * (self.size.dim() - rows.dim())]


def _where(is_read: Tensor | None, values: Any) -> Any:
    return values if is_read is None else is_read * values

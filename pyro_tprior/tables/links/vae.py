"""The Pyro model and guide of a table with links."""

import math

import numpy as np
import pyro
import torch
from pyro import poutine
from torch import Tensor, nn

from ...batch import Batch
from ...families import Family
from ..networks import direction_and_size
from ..vae import TableVAE
from .chain import Chain
from .decoder import LinkedDecoder
from .noise import LinkedLikelihood

_ORDERS, _OWN_ORDER_SHARE = 2, 0.5
_UNLINKED_SHARE, _UNLINKED_GAIN = 0.125, 3.0


class LinkedVAE(TableVAE):
    """z ~ p(z), then each cell given z's size and the cells before it. The inputs come first.

    A training batch shows the decoder some cells of each row and scores the others, which estimates the ELBO of the
    cells in a random order (Uria et al., 2014). A few of its rows have no links, and are rebuilt from z alone. That
    keeps z's direction informative, for `encode` and `decode`.
    """

    decoder: LinkedDecoder
    likelihood: LinkedLikelihood
    orders: Tensor
    flags: Tensor
    gates: Tensor  # A line for each flag, which marks the cells that are empty where it is 1.

    def __init__(
        self, latent: Family, encoder: nn.Module, decoder: LinkedDecoder, likelihood: LinkedLikelihood
    ) -> None:
        super().__init__(latent, encoder, decoder, likelihood)
        flags = torch.tensor(list(likelihood.ties.gates), dtype=torch.long)
        gates = np.array([np.isin(range(likelihood.features), cells) for cells in likelihood.ties.gates.values()])
        self.register_buffer("flags", flags, persistent=False)
        self.register_buffer("gates", torch.tensor(gates.reshape(-1, likelihood.features)).float(), persistent=False)
        # Cells that may be empty follow the others. Derived cells come last, so that no other leans on them.
        stages = self.gates.sum(0).clamp(max=1) + 2 * likelihood.optional[1] - 1.0 * likelihood.is_input
        stages = stages.index_fill(0, flags, 2.0)
        self.register_buffer("orders", self._flags_first(torch.rand(_ORDERS, likelihood.features) + stages).argsort(1))

    def model(self, x: Batch | Tensor) -> None:
        batch = self.batch(x)
        with self.rows(batch.cells), poutine.scale(scale=1.0 if batch.weight is None else batch.weight):
            direction, size = direction_and_size(pyro.sample(self.latent.name, self.prior()))
            chain = Chain(self.decoder, self.likelihood, self.orders, size, batch)
            if batch.shown is None or batch.unlinked is None:
                pyro.sample("x", chain, obs=batch.cells)
                return
            most = _most_unlinked(batch.size) if self.training else None
            cells, observed = chain.given(batch.shown, direction, most), self.scored(batch.cells).to(size.dtype)
            with poutine.scale(scale=_gain(observed, batch.shown, batch.unlinked)):
                pyro.sample("x", cells.mask(observed > batch.shown).to_event(1), obs=batch.cells.nan_to_num(0.0))

    def guide(self, x: Batch | Tensor) -> None:
        batch = self.batch(x)
        with self.rows(batch.cells), poutine.scale(scale=1.0 if batch.weight is None else batch.weight):
            pyro.sample(self.latent.name, self.posterior(batch))

    @property
    def widening(self) -> Tensor | None:
        return self.likelihood.widening

    def encoder_outputs(self, x: Batch | Tensor) -> Tensor:
        """The encoder reads one more number, which says whether the row has links."""
        batch = self.batch(x)
        flag = torch.zeros_like(batch.cells[:, :1]) if batch.unlinked is None else 2 * batch.unlinked
        return self.encoder(torch.cat([flag, batch.cells], -1))

    def through_z(self, batch: Batch) -> Batch:
        return batch._replace(shown=self._inputs(batch), unlinked=torch.ones_like(batch.cells[:, :1]))

    def exercise(self, batch: Batch) -> Batch:
        """Put each row's observed cells in an order, and show those before a random one of them.

        In training, half the rows take one of the model's own orders, since those are what it samples in.
        """
        batch = super().exercise(batch)
        turns, lots = self._flags_first(torch.rand_like(batch.cells)), torch.rand_like(batch.cells)
        unlinked = torch.zeros_like(turns[:, :1])
        if self.training:
            kind, way = torch.rand_like(unlinked), torch.rand_like(unlinked)
            unlinked = (kind < _UNLINKED_SHARE).to(turns.dtype)
            batch = batch.hiding(turns < unlinked * (way - 0.5))  # So that the networks learn to handle gaps.
            own = self.orders.argsort(1).index_select(0, (way[:, 0] * len(self.orders)).long())
            turns = torch.where(kind > 1 - _OWN_ORDER_SHARE, own.to(turns.dtype), turns)
        observed = self.scored(batch.cells).to(turns.dtype)
        counted, has_flags = observed, self.training and len(self.flags)
        if has_flags:  # A cell that is flagged as empty has its turn too, or its absence would give the flag away.
            counted = (observed + (batch.cells.index_select(1, self.flags) == 1).to(turns.dtype) @ self.gates).clamp(
                max=1
            )
        passed = (1 - unlinked) * (turns < turns.gather(1, (lots * counted).argmax(1, keepdim=True)))
        shown = observed * passed
        # A row that scores few cells has a noisy estimate, so in training it counts for less. The mean is about 1.
        weight = 1.5 * _gain(observed, shown, unlinked).rsqrt() if self.training else None
        if has_flags:
            weight = 1.5 * _gain(counted, passed, unlinked).sqrt() / _gain(observed, shown, unlinked)
        return batch._replace(shown=shown + self._inputs(batch), unlinked=unlinked, weight=weight)

    def _flags_first(self, turns: Tensor) -> Tensor:
        """The turns, with each flag's before those of its cells."""
        if not len(self.flags):
            return turns
        firsts = (turns[:, None] + 9 * (1 - self.gates)).amin(2) - 1e-5 * self.gates.sum(
            1
        )  # One flag may gate another.
        return turns.index_copy(1, self.flags, torch.minimum(firsts, turns.index_select(1, self.flags)))

    def _inputs(self, batch: Batch) -> Tensor:
        return (self.likelihood.is_input & ~batch.cells.isnan()).to(batch.cells.dtype)


def _most_unlinked(rows: int) -> int:
    """A count that a training batch's unlinked rows exceed less than once in a billion steps."""
    return math.ceil(_UNLINKED_SHARE * rows + 6 * math.sqrt(_UNLINKED_SHARE * rows)) + 3


def _gain(observed: Tensor, shown: Tensor, unlinked: Tensor) -> Tensor:
    """The scored cells stand for all that are observed. Without links they count for more, so that z keeps more."""
    return (
        observed.sum(1).clamp(min=1) / (observed * (1 - shown)).sum(1).clamp(min=1)
        + (_UNLINKED_GAIN - 1) * unlinked[:, 0]
    )

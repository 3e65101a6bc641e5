"""The table model's VAE."""

import math
from functools import cache
from typing import Any

import pyro
import torch
from torch import Tensor

from ..batch import Batch
from ..vae import VAE
from .likelihood import TableLikelihood
from .predictive import TablePredictive

_FLAGS_SHOWN, _DERIVED_SHOWN = 0.5, 0.25


class TableVAE(VAE):
    """A VAE on the numbers' scores and the categories' classes.

    Its model and guide take a `Batch`, or one tensor that holds a batch's cells and intervals side by side.
    """

    likelihood: TableLikelihood
    predictive = TablePredictive
    always_masks = True  # A constant is a cell that is always missing.

    def model(self, x: Batch | Tensor) -> None:
        """z ~ p(z), then the targets ~ p(x | z, inputs)"""
        with self.rows(cells := self.cells(x)):
            z = pyro.sample(self.latent.name, self.prior())
            inputs = [cells.masked_fill(~self.likelihood.is_input, math.nan)] if self.likelihood.has_inputs else []
            self.observe(self.decoder(z, *inputs), x)

    def argument(self, batch: Batch) -> Any:
        return batch

    def exercise(self, batch: Batch) -> Batch:
        """Most questions leave out the flags of gaps and the derived cells, so training often does too.

        A derived cell can always be fitted more sharply, to no purpose, so validation does without.
        """
        if not any(self.likelihood.ties[1:]):
            return batch
        flags, derived = self.likelihood.optional
        if not self.training:
            return batch.hiding(derived > 0)
        first, second = torch.rand_like(batch.cells[:, :1]), torch.rand_like(batch.cells[:, :1])
        return batch.hiding((flags * first > _FLAGS_SHOWN) | (derived * second > _DERIVED_SHOWN))

    def scored(self, cells: Tensor) -> Tensor:
        return ~(cells.isnan() | self.likelihood.is_input)

    def batch(self, x: Batch | Tensor) -> Batch:
        if isinstance(x, Batch):
            return x
        cells, intervals = x.tensor_split([self.likelihood.features], -1)
        return Batch(cells, *intervals.chunk(2, -1)) if intervals.size(-1) else Batch(cells)

    def cells(self, x: Batch | Tensor) -> Tensor:
        return self.batch(x).cells

    def encoder_outputs(self, x: Batch | Tensor) -> Tensor:
        return super().encoder_outputs(x.cells if isinstance(x, Batch) else x)

    def observe(self, inputs: Tensor, x: Batch | Tensor) -> None:
        batch = self.batch(x)
        cells = self.likelihood(inputs, batch.below, batch.above).mask(self.scored(batch.cells))
        pyro.sample("x", cells.to_event(1), obs=batch.cells.nan_to_num(0.0))


class _ExtendedTableVAE(TableVAE):
    """The table model under a user's subclass or networks, whose code gets one plain tensor."""

    extension: type[VAE]

    def argument(self, batch: Batch) -> Tensor:
        return torch.cat([part for part in (batch.cells, batch.below, batch.above) if part is not None], -1)

    def __reduce__(self) -> tuple:
        return _blank, (self.extension,), self.__getstate__()  # `pickle` cannot find a joined class by its name.


@cache
def extended(extension: type[VAE]) -> type[VAE]:
    """A class with the methods of a user's subclass of `VAE`, and otherwise the table model's."""
    bases = (_ExtendedTableVAE,) if extension is VAE else (extension, _ExtendedTableVAE)
    return type(f"{extension.__name__}OfTable", bases, {"extension": extension, "__module__": extension.__module__})


def _blank(extension: Any) -> VAE:
    return object.__new__(extended(extension))

"""A trained model as the verbs see it, and the loop that takes a data set through it."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pyro
import torch
from torch import Tensor

from ..batch import Batch
from ..compiled import ReplayedFunction, fast_products
from ..data import Dataset, Schema
from ..data.dataset import spool
from ..data.io.result import Result
from ..distributions.noise import seed_noise, seeded
from ..inference.fitted import Fitted
from ..inference.protocol import inference_for
from ..params import publishing_once
from ..tables.schema import TableSchema, book_of
from ..training.modes import is_static
from ..vae import VAE

PARTICLES = 128


class Block(NamedTuple):
    """Consecutive rows of a data set."""

    batch: Batch
    raw: np.ndarray
    log_jacobian: np.ndarray
    schema: Schema  # With the pixel scale of this data.


class Model:
    """The VAE, the schema that joins it to the user's columns, and what was fitted after training."""

    def __init__(self, vae: VAE, schema: Schema, fitted: Fitted | None = None) -> None:
        self.vae, self.fitted, self.weight = vae, fitted or Fitted(), next(vae.parameters())
        self.schema = schema if self.fitted.quantiles is None else schema.calibrated(self.fitted.quantiles)
        self.inference, self.rules = inference_for(vae, self.schema.snap), book_of(self.schema)
        self._replayed: dict[tuple, ReplayedFunction] = defaultdict(ReplayedFunction)

    @contextmanager
    def evaluating(self, seed: int = 0) -> Iterator[None]:
        quickly = fast_products() if self._is_ours_on_cpu else nullcontext()
        with seeded(self.weight.device, seed), torch.no_grad(), pyro.validation_enabled(False), publishing_once():
            if was_training := self.vae.training:
                self.vae.eval()
            try:
                self._version = self.inference.refresh()
                with quickly:
                    yield
            finally:
                if was_training:
                    self.vae.train()

    def map(
        self,
        data: Dataset,
        particles: int,
        function: Callable[[Block], np.ndarray],
        rows: np.ndarray | None = None,
        seed: int | None = None,
        conditions: bool = False,
    ) -> np.ndarray:
        """Stack a function's answers for blocks of rows, which are sized to keep the memory bounded.

        Args:
            data: The rows.
            particles: How many draws of z the function takes for a row.
            function: Gives one answer for each row of a block.
            rows: The rows to ask about, if not all.
            seed: Gives each block noise of its own. Without it all get the same, so a row's place does not matter.
            conditions: Whether the function hides cells, and keeps all its particles at once.
        """
        schema, size = self.schema.check(data), 1
        if len(data) > 1:
            size = self.inference.rows_at_once(particles, conditions)

        def answer(start: int) -> np.ndarray:
            raw = data.values[slice(start, start + size) if rows is None else rows[start : start + size]]
            block = self.block(raw, schema)
            with self.evaluating(), self.vae.masking(data.survey.has_missing or conditions):
                if seed is not None:
                    seed_noise(self.weight.device, seed, start)
                return function(block)

        return spool(map(answer, range(0, len(data if rows is None else rows), size)))

    def block(self, raw: np.ndarray, schema: Schema | None = None) -> Block:
        schema = schema or self.schema
        return self._block(raw, schema, schema.encode)

    def solved(self, raw: np.ndarray) -> np.ndarray:
        """The rows with any hidden columns, and with every cell that the rules determine."""
        return raw if self.rules.is_plain else self.rules.solved(raw)

    def knowing(self, known: np.ndarray, schema: Schema | None = None) -> Block:
        """The block of `solved` rows. Its Jacobians have no meaning."""
        schema = schema or self.schema
        if self.rules.is_plain or not isinstance(schema, TableSchema):
            return self.block(known, schema)
        return self._block(self.rules.lean(known), schema, schema.encode_all)._replace(raw=known)

    def centres(self, cells: Tensor, block: Block | None = None) -> np.ndarray:
        """The user's rows for the centres of the model's cells. They have the block's inputs, and keep the rules."""
        values, inputs = (block.schema if block else self.schema).decode(cells), self.schema.inputs
        if block:
            values[:, inputs] = block.raw[:, inputs]
        if self.rules.is_plain:
            return values
        known = self.rules.solved(np.where(np.isin(range(values.shape[1]), inputs), values, np.nan))
        return self.rules.mended(known, values, blanks=False)[:, : self.rules.width]

    def log_density(self, batch: Batch, particles: int) -> Tensor:
        """log p(x) in the model's units. Single rows, as a server gets them, are replayed."""
        function = partial(self.inference.log_prob, particles=particles)
        if batch.size > 1 or not self.weight.is_cpu or particles > PARTICLES or not is_static(self.vae):
            return function(batch)
        weights = (weight.data_ptr() for weight in self.vae.parameters())
        return self._replayed[particles, batch.cells.dtype, self.vae.masks_missing, self._version, *weights](
            function, batch
        )

    def new_rows(self, values: np.ndarray) -> Result:
        schema = self.schema
        return Result(values, schema.columns, tuple(schema.shape), None, schema.white, schema.levels, self._types)

    def as_rows(self, values: np.ndarray, data: Dataset, fills_gaps: bool = False) -> Result:
        """Values that stand for the rows of `data`, cell for cell."""
        white, levels = self.schema.check(data).white, self.schema.levels
        types = {name: each for name, each in self._types.items() if name in levels or each.keys() & {"date", "amount"}}
        return Result(values, data.columns, data.shape, data, white, levels, types, fills_gaps)

    @cached_property
    def blank(self) -> Batch:
        """One row of zeros, which gives the model the shape of what it is to draw."""
        return self.block(np.zeros((1, self.schema.features))).batch.map(torch.zeros_like)

    def _block(self, raw: np.ndarray, schema: Schema, encode: Callable[..., tuple[Batch, np.ndarray]]) -> Block:
        batch, log_jacobian = encode(raw, self.weight.device)
        return Block(batch.map(lambda part: part.to(self.weight.dtype)), raw, log_jacobian, schema)

    @cached_property
    def _is_ours_on_cpu(self) -> bool:
        return self.weight.is_cpu and is_static(self.vae)

    @cached_property
    def _types(self) -> dict[str, Any]:
        """The training dtypes, each with whether the model gives whole numbers."""
        whole = {name: self.schema.is_whole(index) for index, name in enumerate(self.schema.columns or ())}
        return {name: described | {"whole": whole[name]} for name, described in self.schema.types.items()}

"""Draws the unknown cells of rows so that they keep the table's rules. Rows here have the hidden columns too."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from ..data import Schema
from ..data.dataset import chunks
from ..tables.rules.rule import known_or
from .model import PARTICLES, Model

_REDRAWS = 12


@dataclass(frozen=True)
class Drawing:
    """One way of drawing. Use it inside `Model.evaluating`.

    Attributes:
        noise: False gives each cell its centre.
        gaps: Whether rows get ordinary gaps.
        blanks: Whether they get any gap, even where a column does not apply.
        named: Forbids the placeholder of rare levels.
        schema: That of a block, whose pixels may have a scale of their own.
    """

    model: Model
    particles: int = PARTICLES
    noise: bool = True
    gaps: bool = False
    blanks: bool = True
    named: bool = False
    schema: Schema | None = None

    @classmethod
    def of_samples(cls, model: Model, particles: int, noise: bool, complete: bool) -> "Drawing":
        """Where cells are drawn in turn, even complete rows are first drawn beside their gaps, as training saw them."""
        gaps = noise and (model.inference.in_turn or not complete)
        return cls(model, particles, noise, gaps, blanks=gaps)

    def given(self, known: np.ndarray, count: int) -> Iterator[np.ndarray]:
        """`count` draws of each of these solved rows, in blocks of shape (draws, rows, columns)."""
        size = self.model.inference.rows_at_once(self.particles, True)

        def redraw(rows: np.ndarray) -> np.ndarray:
            if len(known) == 1:
                return np.concatenate(list(self._draws(known, len(rows))))
            return np.concatenate([next(self._draws(some, 1)) for _, some in chunks(rows, size)])

        for drawn in self._draws(known, count):
            rows = np.tile(known, (len(drawn) // len(known), 1))
            yield self._kept(rows, drawn, redraw).reshape(-1, *known.shape)

    def each(self, known: np.ndarray, count: int = 1) -> np.ndarray:
        """A few draws of each of any number of solved rows, with those of one row together."""
        blocks = chunks(known, self.model.inference.rows_at_once(self.particles, True))
        side_by_side = [np.hstack([*chain(*self.given(some, count))]) for _, some in blocks]
        return np.concatenate(side_by_side).reshape(-1, known.shape[1])

    def new(self, inputs: np.ndarray, count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Blocks of new rows with the inputs of these rows in turn, each after what was known of it."""
        model, start = self.model, 0
        known = model.solved(np.where(np.isin(range(inputs.shape[1]), model.schema.inputs), inputs, np.nan))

        def blocks(rows: np.ndarray, count: int) -> Iterator[np.ndarray]:
            batch = model.knowing(rows).batch if model.schema.inputs else model.blank
            return map(self._decoded, model.inference.new_rows(batch, count, self.noise))

        for drawn in blocks(known, count):
            own = known[np.arange(start, start := start + len(drawn)) % len(known)]
            yield own, self._kept(own, drawn, lambda rows: np.concatenate(list(blocks(rows, len(rows)))))

    def as_samples(self, known: np.ndarray, rows: np.ndarray, complete: bool) -> np.ndarray:
        """The user's columns, with all their gaps or with none."""
        rules = self.model.rules
        if not self.gaps:
            return rows[:, : rules.width]
        if not complete:
            return rules.with_chance_gaps(rows, ~np.isnan(known), lambda size: torch.rand(size, device="cpu").numpy())
        if len(gappy := np.flatnonzero((rows[:, list(rules.gates)] == 1).any(1))):
            rows[gappy[:, None], list(rules.gates)] = 0
            rows[gappy[:, None], rules.gap_flags] = np.nan
            rows[gappy] = replace(self, particles=PARTICLES, gaps=False, blanks=False).each(rules.solved(rows[gappy]))
        return rows[:, : rules.width]

    def _draws(self, known: np.ndarray, count: int) -> Iterator[np.ndarray]:
        blocks = self.model.inference.draws(
            self.model.knowing(known, self.schema).batch, count, self.particles, self.noise, self.gaps
        )
        return (self._decoded(cells.flatten(0, 1)) for cells in blocks)

    def _decoded(self, cells: Tensor) -> np.ndarray:
        drawn = (self.schema or self.model.schema).decode(cells, self.noise, self.named)
        drawn[:, [] if self.gaps else self.model.rules.gap_flags] = 0
        return drawn

    def _kept(self, known: np.ndarray, drawn: np.ndarray, redraw: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """A row that misses a rule, or computes a value that its column cannot take, is drawn again a few times."""
        rules, schema = self.model.rules, self.model.schema
        if rules.is_plain:
            return known_or(known, drawn).astype(drawn.dtype, copy=False)
        rows, left = np.empty(known.shape), np.arange(len(known))
        for turn in range(_REDRAWS * self.noise):
            drawn[left] = redraw(known[left]) if turn else drawn
            rows[left] = found = rules.settled(known[left], drawn[left], self.blanks)
            is_computed = np.isnan(known[left]) & (np.abs(found - drawn[left]) > 0)
            is_impossible = (is_computed & (schema.least_surprise(found) > 0)).any(1)
            if not len(left := left[is_impossible | rules.strays(found, known[left], self.blanks).any(1)]):
                return rows
        rows[left] = rules.mended(known[left], drawn[left], self.blanks)
        return rows

"""`impute`: the rows with their gaps filled in, by the best guess or at random."""

from collections.abc import Iterator

import numpy as np

from ..data import Dataset
from ..data.dataset import chunks, spool
from ..data.io.result import Result
from .drawing import Drawing
from .model import Block, Model


def impute(model: Model, data: Dataset, particles: int, complete: bool = False) -> Result:
    """A cell that does not apply stays empty, unless the rows must be `complete`."""

    def guess(block: Block) -> np.ndarray:
        raw, schema = block.raw, block.schema
        block = block if model.rules.is_plain else model.knowing(model.solved(raw))
        guesses = best_guesses(model, block, particles, not complete)
        are_flags = schema.pixels and not schema.image_shape
        return np.where(are_flags & (np.nan_to_num(raw) % 1 == 0).all(1)[:, None], guesses.round(), guesses)

    gappy = _gappy_rows(data, model.schema.targets)
    guesses = model.map(data, 1, guess, gappy, conditions=True)
    return _filled(model, data, gappy, guesses)


def best_guesses(model: Model, known: Block, particles: int, blanks: bool = True) -> np.ndarray:
    """The user's columns of solved rows, with the unknown cells at their likeliest under the rules."""
    cells = model.inference.best_guess(known.batch, particles)
    guesses, rules = known.schema.decode(cells, named=True), model.rules
    guesses[:, rules.gap_flags] = 0
    return guesses if rules.is_plain else rules.mended(known.raw, guesses, blanks)[:, : rules.width]


def impute_draws(
    model: Model, data: Dataset, count: int, particles: int, seed: int, complete: bool = False
) -> Iterator[Result]:
    def draw(block: Block) -> np.ndarray:
        drawing = Drawing(model, particles, blanks=not complete, named=True, schema=block.schema)
        drawn = np.concatenate(list(drawing.given(model.solved(block.raw), count)))
        return drawn[..., : model.rules.width].swapaxes(0, 1)

    gappy = _gappy_rows(data, model.schema.targets)
    draws = model.map(data, max(particles, 4 * count), draw, gappy, seed, conditions=True)
    for index in range(count):
        yield _filled(model, data, gappy, draws[:, index] if len(gappy) else draws)


def _gappy_rows(data: Dataset, targets: list[int]) -> np.ndarray:
    return np.concatenate(
        [start + np.flatnonzero(np.isnan(raw)[:, targets].any(1)) for start, raw in chunks(data.values)]
    )


def _filled(model: Model, data: Dataset, gappy: np.ndarray, guesses: np.ndarray) -> Result:
    def fill(start: int, raw: np.ndarray) -> np.ndarray:
        first, last = np.searchsorted(gappy, [start, start + len(raw)])
        filled, rows = raw.copy(), gappy[first:last] - start
        if len(rows):
            filled[rows] = np.where(np.isnan(raw[rows]), guesses[first:last], raw[rows])
        return filled

    return model.as_rows(spool(fill(*chunk) for chunk in chunks(data.values)), data, fills_gaps=True)

"""`impute`: the rows with their gaps filled in, by the best guess or at random."""

from collections.abc import Iterator

import numpy as np
import torch

from ..data import Dataset
from ..data.dataset import chunks, spool
from ..data.io.result import Result
from ..inference.sampling import MAX_KEPT
from .model import Block, Model


def impute(model: Model, data: Dataset, particles: int) -> Result:
    def guess(block: Block) -> np.ndarray:
        batch, raw, _, schema = block
        guesses = schema.decode(
            model.inference.predictive(batch, particles).best_guess(batch.cells.isnan()), named=True
        )
        are_flags = schema.pixels and not schema.image_shape
        return np.where(are_flags & (np.nan_to_num(raw) % 1 == 0).all(1)[:, None], guesses.round(), guesses)

    gappy = _gappy_rows(data, model.schema.targets)
    guesses = model.map(data, min(particles, MAX_KEPT), guess, gappy, conditions=True)
    return _filled(model, data, gappy, guesses)


def impute_draws(model: Model, data: Dataset, count: int, particles: int, seed: int) -> Iterator[Result]:
    def draw(block: Block) -> np.ndarray:
        cells = torch.cat(list(model.inference.draws(block.batch, count, particles))).transpose(0, 1)
        return block.schema.decode(cells.flatten(0, 1), drawn=True, named=True).reshape(cells.shape)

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

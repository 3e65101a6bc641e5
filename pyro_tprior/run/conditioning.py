"""The verbs that ask about some cells given the others: `impute`, `sample(given=)` and `explain`."""

import math
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..answers import conditional, filling, surprise
from ..answers.passes import draws_at_once
from ..answers.traces import center
from ..data import Dataset
from ..data.columns import ColumnSchema
from ..data.dataset import chunks, spool
from ..data.given import column_names, given_row
from ..data.io.result import Result
from .answering import Answers, Batch

_GIVEN_PARTICLES = 8192
_IMPOSSIBLE = math.log(1e8)


def impute(answers: Answers, data: Dataset, particles: int) -> Result:
    def guess(batch: Batch) -> np.ndarray:
        guesses = batch.schema.decode(filling.impute(answers.vae, batch.x, particles))
        are_flags = answers.schema.pixels and not answers.schema.image_shape
        return np.where(are_flags & (np.nan_to_num(batch.raw) % 1 == 0).all(1)[:, None], guesses.round(), guesses)

    gappy = _gappy_rows(data)
    guesses = answers.map(data, min(particles, conditional.MAX_KEPT), guess, gappy, all_at_once=True)
    return answers.as_rows(_filled(data, gappy, guesses), data, fills_gaps=True)


def impute_draws(answers: Answers, data: Dataset, count: int, particles: int, seed: int) -> Iterator[Result]:
    def draw(batch: Batch) -> np.ndarray:
        cells = torch.cat(list(_draws(answers, batch.x, count, particles, noise=True))).transpose(0, 1)
        return batch.schema.decode(cells.flatten(0, 1), drawn=True).reshape(cells.shape)

    gappy = _gappy_rows(data)
    draws = answers.map(data, max(particles, 4 * count), draw, gappy, seed, all_at_once=True)
    for index in range(count):
        yield answers.as_rows(_filled(data, gappy, draws[:, index] if len(gappy) else draws), data, fills_gaps=True)


def explain(answers: Answers, data: Dataset, particles: int) -> Result:
    def explain(batch: Batch) -> np.ndarray:
        surprises = batch.schema.in_column_order(surprise.explain(answers.vae, batch.x, particles).cpu().numpy())
        unmodelled = np.isnan(surprises) & ~np.isnan(batch.raw)
        return np.where(unmodelled, batch.schema.constant_surprise(batch.raw), surprises)

    values = answers.map(data, min(particles, conditional.MAX_KEPT), explain, all_at_once=True)
    return Result(values, data.columns, data.shape, data)


def sample_given(
    answers: Answers, count: int, given: Mapping[Any, Any], training_rows: int, noise: bool, seed: int
) -> Result:
    row = given_row(answers.schema, given)
    _check_support(answers, row, training_rows)
    x = answers.schema.encode(row, answers.weight.device)[0].to(answers.weight.dtype)
    with answers.evaluating(seed):
        blocks = (
            answers.schema.decode(cells[:, 0], noise) for cells in _draws(answers, x, count, _GIVEN_PARTICLES, noise)
        )
        return answers.new_rows(spool(np.where(np.isnan(row), block, row) for block in blocks))


def _draws(answers: Answers, x: Tensor, count: int, particles: int, noise: bool) -> Iterator[Tensor]:
    at_once = 4 * draws_at_once(answers.vae, x.device)
    for start in range(0, count, at_once):
        cells = conditional.draw(answers.vae, x, min(at_once, count - start), min(particles, 4 * at_once))
        yield cells.sample() if noise else center(cells)


def _check_support(answers: Answers, row: np.ndarray, training_rows: int) -> None:
    """Each given cell must be possible by itself, and beside the others."""
    schema, several = answers.schema, np.count_nonzero(~np.isnan(row)) > 1
    alone = together = np.zeros(row.shape[1])
    if isinstance(schema, ColumnSchema):
        alone = schema.marginal_surprise(row)[0]
    if several or not isinstance(schema, ColumnSchema):
        condition = Dataset("the condition", row, row.shape[1:])
        together = np.nan_to_num(explain(answers, condition, conditional.MAX_KEPT).values[0])
    is_rare_alone = alone.max() > math.log(2 * training_rows)
    surprises = alone if is_rare_alone else together
    index, nats = int(surprises.argmax()), surprises.max()
    others = " beside the other given cells" if several and not is_rare_alone else ""
    name = column_names(answers.schema)[index]
    chance = f"the model gives so extreme a value of {name!r}{others} a chance of about {math.exp(-nats):.0e}"
    if alone.max() > _IMPOSSIBLE or together.max() > 2 * _IMPOSSIBLE:  # The second is an estimate that errs high.
        raise ValueError(f"{chance}, which is next to no support: it cannot say what such rows look like")
    if nats > math.log(2 * training_rows):
        warnings.warn(f"{chance}, which is less than one training row: these rows are extrapolated", stacklevel=4)


def _gappy_rows(data: Dataset) -> np.ndarray:
    return np.concatenate([start + np.flatnonzero(np.isnan(raw).any(1)) for start, raw in chunks(data.values)])


def _filled(data: Dataset, gappy: np.ndarray, guesses: np.ndarray) -> np.ndarray:
    def fill(start: int, raw: np.ndarray) -> np.ndarray:
        first, last = np.searchsorted(gappy, [start, start + len(raw)])
        filled, rows = raw.copy(), gappy[first:last] - start
        if len(rows):
            filled[rows] = np.where(np.isnan(raw[rows]), guesses[first:last], raw[rows])
        return filled

    return spool(fill(*chunk) for chunk in chunks(data.values))

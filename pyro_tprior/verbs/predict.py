"""`predict`: each row's own distribution of its targets, as a mean, quantiles and chances."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..data import Dataset
from ..data.axis import Axis
from ..data.given import column_names
from ..data.io.result import Result
from ..training.options import NUMBER, checked
from .marginals import Marginals, for_each_block
from .model import Block, Model

PARTICLES = 512


def predict(
    model: Model,
    data: Dataset,
    particles: int,
    targets: list[int],
    quantiles: Sequence[float],
    above: Sequence[Any],
    own_axis: Callable[[Axis, int, slice], Axis] = lambda axis, index, rows: axis,
) -> Result:
    """Whatever the rows hold for the targets is ignored. `own_axis` may give some rows of a column other units."""
    schema, names = model.schema, column_names(model.schema)
    headings, levels, limits, done = [], {}, {}, 0
    types: dict[str, Any] = {}
    for name, index in ((names[index], index) for index in targets):
        if name in schema.levels:
            levels[name] = schema.levels[name]
            headings += [name, *(f"{name}_p_{level}" for level in schema.outcomes(index))]
            continue
        own, facts = [f"{name}_mean", *(f"{name}_q{_spelt(each)}" for each in quantiles)], schema.types.get(name, {})
        types |= dict.fromkeys(own, facts) if "date" in facts else {}
        limits[index] = dict(_limit(each, name, facts) for each in above)
        headings += own + [f"{name}_above_{each}" for each in limits[index]]
        if not schema.axis(index).has_mean:
            reason = f"{name}_mean is empty, because the fitted tail of {name!r} is too heavy to have a mean"
            warnings.warn(f"{reason}: use its quantiles", stacklevel=4)

    def columns(marginals: Marginals, index: int, rows: slice) -> list[np.ndarray]:
        if names[index] in levels:
            chances = marginals.chances(index)
            return [chances[:, : len(levels[names[index]])].argmax(1)[:, None] + 0 * chances[:, :1], chances]
        number = marginals.number(index, quantiles, axis := own_axis(schema.axis(index), index, rows))
        means = number.mean() if axis.has_mean else np.full((len(marginals.known), 1), np.nan)
        return [means, number.quantiles(quantiles), number.above(np.array([[*limits[index].values()]], float))]

    def answer(marginals: Marginals, block: Block) -> np.ndarray:
        nonlocal done
        rows = slice(done, done := done + len(block.raw))
        return np.concatenate([each for index in targets for each in columns(marginals, index, rows)], 1, dtype=float)

    rows = model.as_rows(for_each_block(model, data, particles, targets, answer), data)
    return replace(
        rows, names=headings, shape=(len(headings),), pixel_max=None, levels=levels, types=rows.types | types
    )


def _limit(value: Any, name: str, facts: dict[str, Any]) -> tuple[str, float]:
    """A value of `above` as a heading spells it, and as a number."""
    if "date" not in facts:
        return _spelt(number := checked("above", NUMBER, value)), number
    from ..data.io.date_steps import read_one

    return str(value), read_one(value, facts["date"], name)[1]


def _spelt(number: float) -> str:
    return np.format_float_positional(number, trim="-")

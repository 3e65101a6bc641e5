"""`forecast`: paths that go on from the end of a series, each with its own volatility."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..data import Dataset
from ..data.dataset import spool
from ..data.given import Condition, column_names, locate_column, read_condition
from ..data.io.listing import listed
from ..data.io.result import Result, unused
from ..tables.series.correlations import coloured
from ..tables.series.dynamics import Dynamics
from ..tables.series.errors import Errors
from ..tables.series.past import Past
from ..tables.series.series import MIN_HISTORY, Series
from ..tables.series.timetable import Timetable
from .model import Model
from .residual_draws import Draw, residual_draws
from .sample import sample_given

_BLOCK_CELLS, MAX_CELLS = 2**22, 2**31
_MOST_TRIES, _MOST_GROWTH = 200_000, 0.7


def forecast(
    dynamics: Dynamics,
    model: Model,
    data: Dataset,
    steps: int,
    draws: int,
    given: Mapping[Any, Any],
    training_rows: int,
    seed: int,
) -> Result:
    """The correlations stay at those of the first step, as they move over weeks and not days."""
    schema, series = dynamics.users_schema(model.schema), dynamics.series(data)
    if steps * draws * schema.features > MAX_CELLS:
        raise ValueError(f"{draws:,} draws of {steps:,} steps are over {MAX_CELLS:,} cells: ask for fewer at a time")
    names = column_names(schema)
    given = {names[locate_column(key, names, len(names), schema.carried, "be given")]: given[key] for key in given}
    values, clock = _extended(series, dynamics.timetable, schema.inputs, steps, given)
    # The residuals' margins say nothing of what a scaled column can hold.
    first = read_condition(replace(schema, inputs=[]), given, possible=False)
    for index in first.choices.keys() & set(schema.inputs):
        raise ValueError(f"{names[index]!r} is an input, so it needs one value and not {given[names[index]]!r}")
    now = len(values) - steps
    values[now] = np.where(np.isnan(first.row[0]), values[now], first.row[0])
    past = Past(
        dynamics, replace(series.rows, values=values[: now + 1], inputs=schema.inputs, weights=None), clock[: now + 1]
    )
    for place in dynamics.lumpy[past.outlook.level[-1, dynamics.lumpy] > dynamics.highest + _MOST_GROWTH]:
        raise ValueError(
            f"{names[dynamics.columns[place]]!r} was mostly one value in training, and now lies far above all that "
            "the run has seen of it: train again, with the latest rows"
        )
    draw = residual_draws(model, past)
    if given.keys() - {names[index] for index in schema.inputs}:
        starts = _meeting(model, past, first, given, draws, training_rows, seed)
    else:
        starts = _rows(past, past.errors.at(-1), draw(past.view().rows.values[-1:], draws, seed))
    ahead = [each[now:] for each in dynamics.in_advance(values, clock)]
    size = max(1, _BLOCK_CELLS // schema.features // max(steps, 16))
    paths = (
        np.stack(list(_walk(draw, past, starts[start : start + size], values[now:], ahead, [seed, start])), 1)
        for start in range(0, draws, size)
    )
    numbers = np.indices((draws, steps)).reshape(2, -1).T + 1
    result = model.new_rows(np.c_[numbers, spool(block.reshape(-1, len(names)) for block in paths)])
    counters = [unused(name, set(names)) for name in ("draw", "step")]
    types = {name: dict(result.types.get(name, {}), exact=name in given) for name in names}
    for index, step in zip(past.columns, past.errors.units.step):
        types[names[index]]["whole"] = bool(step >= 1)
    types |= {name: {"whole": True} for name in counters}
    return replace(result, names=counters + names, shape=(2 + len(names),), levels=schema.levels, types=types)


def _extended(
    series: Series, timetable: Timetable, inputs: list[int], steps: int, given: Mapping[str, Any]
) -> tuple[np.ndarray, np.ndarray]:
    """The history and the rows to come, with their times. Last rows that hold inputs alone are the ones to come."""
    values, names = series.rows.values.astype(float), series.rows.columns or []
    known = np.flatnonzero(~np.isnan(np.delete(values, inputs, 1)).all(1))
    if len(known) < MIN_HISTORY:
        raise ValueError(f"the history is too short to start from: it has {len(known)} row(s), and takes {MIN_HISTORY}")
    planned = len(values) - 1 - known[-1] if inputs else 0
    if inputs and planned < steps and not (steps == 1 and all(names[index] in given for index in inputs)):
        raise ValueError(
            f"{steps} step(s) need their inputs ({listed([names[index] for index in inputs])}): end the history with "
            f"a row for each, which has its time and its inputs and no targets. It has {planned} such row(s)"
        )
    end, added = len(values) - planned + steps, max(0, steps - planned)
    values = np.r_[values, np.full((added, len(names)), np.nan)]
    return values[:end], np.append(series.clock, timetable.after(series.clock[-1], added))[:end]


def _meeting(
    model: Model, past: Past, first: Condition, given: Mapping[str, Any], draws: int, training_rows: int, seed: int
) -> np.ndarray:
    """First steps that meet a condition. The rarest range of the correlated columns is drawn, and others sifted."""
    view, names, errors = past.view(), column_names(model.schema), past.errors.at(-1)
    row, center, spread = view.rows.values[-1], view.center[-1], view.spread[-1]
    ((_, covariance),) = past.gap_covariances(np.array([len(past.values) - 1]), blank=False)
    ranges = {}
    for place, index in enumerate(past.columns):
        if index in first.choices and not isinstance(given[names[index]], tuple):
            raise ValueError(f"{names[index]!r} follows its past, so it takes a value or a range, and not a set")
        if (value := first.row[0, index]) < errors.low[place] or value > errors.high[place]:
            raise ValueError(f"{names[index]!r} cannot be {value:g}: it is never that {'high' if value > 0 else 'low'}")
        if index in first.choices:
            low, high = first.choices[index][0].clip(-1e100, 1e100)
            ends = errors.upper_edge(np.array([[low - errors.units.step[place] * 1e-6], [high]]))[:, place]
            ranges[place] = (ends - center[place]) / spread[place]
    if covariance is not None and ranges:
        lead = max(ranges, key=lambda place: max(ranges[place][0], -ranges[place][1]))
        ranges, loadings = {lead: ranges[lead]}, covariance[lead] / spread[lead]
        covariance = covariance - np.outer(loadings, loadings)
    inner = dict(given) | {names[past.columns[place]]: tuple(ends) for place, ends in ranges.items()}
    for index in (*past.columns, *model.schema.inputs):
        name, levels = names[index], model.schema.levels.get(names[index])
        if index in model.schema.inputs or not np.isnan(row[index]):
            inner[name] = (
                row[index] if levels is None else levels[int(row[index])] if row[index] < len(levels) else None
            )
        elif list(past.columns).index(index) not in ranges:
            inner.pop(name, None)

    def draw(count: int) -> np.ndarray:
        rows = sample_given(model, count, inner, training_rows, True, seed, complete=True).values
        white, exact = rows[:, past.columns], past.values[-1, past.columns]
        led = white[:, [lead]] * loadings if covariance is not None and ranges else 0.0
        drawn = errors.decode(center + led + coloured(white * np.isnan(exact), covariance))
        rows[:, past.columns] = np.where(np.isnan(exact), drawn, exact)
        for index in first.choices.keys() & set(past.columns):
            rows = rows[(first.choices[index][0, 0] <= rows[:, index]) & (rows[:, index] <= first.choices[index][0, 1])]
        return rows[:, : past.values.shape[1]]

    if len(rows := draw(draws)) < draws:
        rows = draw(max(draws, min(_MOST_TRIES, int(1.5 * draws**2 / (len(rows) + 1)) + 1000)))
    if len(rows) < min(draws, 100):
        raise ValueError("the given ranges hardly ever hold together: give fewer of them, or exact values")
    return np.resize(rows, (draws, rows.shape[1]))


def _walk(
    draw: Draw, past: Past, rows: np.ndarray, planned: np.ndarray, ahead: list[np.ndarray], seed: list[int]
) -> Iterator[np.ndarray]:
    """Each step's rows, for paths that begin with these. A drawn row goes through the filter as a real one would."""
    dynamics, follower, (shifts, gains) = past.dynamics, past.dynamics.filter, ahead
    # A drawn value is no bad tick.
    follower, state = replace(follower, wild=follower.wild * np.inf), past.last_state
    outlook = follower.expect(state, shifts[0], gains[0])
    yield rows
    for step, own_seed in enumerate(np.random.default_rng(seed).integers(2**62, size=len(planned) - 1).tolist(), 1):
        state = follower.update(state, outlook, follower.units.warp(rows[:, dynamics.columns]))
        outlook = follower.expect(state, shifts[step], gains[step])
        inputs = np.c_[np.tile(planned[step], (len(rows), 1)), dynamics.context(outlook, rows[:, dynamics.sticky])]
        rows = _rows(
            past, Errors.of(follower, outlook, past.limits[:, -1], dynamics.scaled), draw(inputs, len(rows), own_seed)
        )
        yield rows


def _rows(past: Past, errors: Errors, residuals: np.ndarray) -> np.ndarray:
    residuals[:, past.columns] = errors.decode(coloured(residuals[:, past.columns], past.last_covariance))
    return residuals

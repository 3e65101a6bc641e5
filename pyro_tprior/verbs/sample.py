"""`sample`: new rows, from the whole model or given some of their cells."""

import math
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import pyro

from ..data import Dataset
from ..data.dataset import spool
from ..data.given import Condition, column_names, read_condition
from ..data.io.listing import listed
from ..data.io.result import Result
from ..inference.sampling import MAX_KEPT
from .drawing import Drawing
from .explain import explain
from .model import PARTICLES, Block, Model
from .probability import PROPOSALS, proposals

_GIVEN_PARTICLES, _RANGE_PARTICLES = 8192, 512
_MIN_DISTINCT, _MAX_PROPOSALS = 256, 2**18
_TRIAL_ROWS = 16
_IMPOSSIBLE = math.log(1e8)


def sample(model: Model, count: int, noise: bool = True, seed: int = 0, complete: bool = False) -> Result:
    return model.new_rows(for_inputs_of(model, np.zeros((1, model.schema.features)), count, seed, noise, complete))


def sample_given(
    model: Model,
    count: int,
    given: Mapping[Any, Any],
    training_rows: int,
    noise: bool,
    seed: int,
    complete: bool = False,
) -> Result:
    schema, condition = model.schema, read_condition(model.schema, given)
    known = model.solved(condition.row)
    _check_rules(model, condition.row, known, training_rows)
    if not np.isnan(condition.row[0, schema.targets]).all():
        _check_support(model, condition.row, training_rows)
    if condition.choices:
        values = _within(model, condition, count, training_rows, noise, seed, complete)
    else:
        with model.evaluating(seed):
            values = spool(_given(model, condition.row, count, _GIVEN_PARTICLES, noise, complete))
    result, names = model.new_rows(values), column_names(schema)
    # Their dtypes must not round a given value, nor round one out of its range.
    exact = {*compress(names, ~np.isnan(known[0])), *(names[index] for index in condition.choices)}
    return replace(result, types={name: facts | {"exact": name in exact} for name, facts in result.types.items()})


def for_inputs_of(
    model: Model, rows: np.ndarray, count: int, seed: int = 0, noise: bool = True, complete: bool = False
) -> np.ndarray:
    """New rows, with the inputs of these rows in turn."""
    drawing = Drawing.of_samples(model, PARTICLES, noise, complete)
    with model.evaluating(seed):
        return spool(drawing.as_samples(*block, complete) for block in drawing.new(rows, count))


def _given(
    model: Model, rows: np.ndarray, count: int, particles: int, noise: bool, complete: bool
) -> Iterator[np.ndarray]:
    """Blocks of samples that have the cells of these rows, `count` for each."""
    drawing, known = Drawing.of_samples(model, particles, noise, complete), model.solved(rows)
    for gap in model.rules.gaps:
        if gap.flag is not None and drawing.gaps:
            known[~np.isnan(rows[:, gap.columns]).all(1), gap.flag] = 0
    for block in drawing.given(known, count):
        yield drawing.as_samples(np.tile(rows, (len(block), 1)), np.concatenate(block), complete)


def _within(
    model: Model, condition: Condition, count: int, training_rows: int, noise: bool, seed: int, complete: bool
) -> np.ndarray:
    """Rows for a condition with ranges or sets. Its own cells are drawn first, and the others given those."""
    each = max(1, min(model.inference.cheap_draws, count // _MIN_DISTINCT))
    rows, log_weights = proposals(model, condition, min(max(PROPOSALS, 4 * count // each), _MAX_PROPOSALS), seed, False)
    names = " and ".join(repr(column_names(model.schema)[index]) for index in condition.choices)
    if not np.isfinite(log_weights).any():
        rules = listed(list({rule.text: 0 for rule in model.rules.about(*condition.choices) if rule.text}))
        under = f" under {rules}, which the {training_rows:,} training rows keep" if rules else ""
        raise ValueError(f"the range for {names} is empty: it holds no value that the model can give{under}")
    random, weights = np.random.default_rng([seed, 1]), np.exp(log_weights - log_weights.max())
    rows = rows[random.choice(len(rows), max(_MIN_DISTINCT, -(-count // each)), p=weights / weights.sum())]
    if np.isnan(condition.row[0, model.schema.targets]).all() and all(
        np.diff(c).any() for c in condition.choices.values()
    ):
        nats = math.log(len(weights)) - np.logaddexp.reduce(log_weights)
        _judge(f"the model gives such values of {names}", nats, nats > _IMPOSSIBLE, training_rows)
    elif (margins := model.schema.marginal_surprise(rows[:_MIN_DISTINCT])) is not None:
        # The weights hold densities, which are no chance to judge. So the mildest row is judged as if it were given.
        _check_support(model, rows[[margins[:, list(condition.choices)].max(1).argmin()]], training_rows)
    chosen = Dataset("the condition", rows[: -(-count // each)], rows.shape[1:])

    def draw(block: Block) -> np.ndarray:
        return random.permutation(spool(_given(model, block.raw, each, _RANGE_PARTICLES, noise, complete)))

    return model.map(chosen, _RANGE_PARTICLES, draw, seed=seed, conditions=True)[:count]


def prior_draws(model: Model, count: int) -> np.ndarray:
    with model.evaluating(), pyro.plate("draws", count):
        return pyro.sample("z", model.vae.prior()).cpu().numpy()


def _check_rules(model: Model, row: np.ndarray, known: np.ndarray, training_rows: int) -> None:
    """Refuse given cells that break a rule, or that leave another cell only values which it cannot take."""
    if not model.rules.rules or np.isnan(row[0, model.schema.targets]).all():
        return
    rules, names = model.rules, column_names(model.schema)
    with model.evaluating():
        rows = np.concatenate(list(Drawing(model).given(known, _TRIAL_ROWS)))[:, 0]
    is_impossible = ((model.schema.least_surprise(rows) > 0) & ~np.isnan(rows))[:, : rules.width] & np.isnan(row)
    is_impossible[:, list(model.schema.level_counts)] = False
    for is_broken in rules.broken(known), rules.broken(rows), is_impossible @ rules.members.T > 0:
        for rule in (each for each, broken in zip(rules.rules, is_broken.T) if each.text and broken.all()):
            given = listed([name for name, value in zip(names, row[0]) if value == value])
            raise ValueError(
                f"the values given for {given} contradict the rule {rule.text!r}, "
                f"which the {training_rows:,} training rows keep"
            )


def _check_support(model: Model, row: np.ndarray, training_rows: int) -> None:
    """Refuse given cells that are impossible, by themselves or beside each other, and warn of very rare ones."""
    several, margins = np.count_nonzero(~np.isnan(row)) > 1, model.schema.marginal_surprise(row)
    alone = together = np.zeros(row.shape[1]) if margins is None else margins[0]
    alone[model.schema.inputs] = 0
    if several or margins is None:
        condition = Dataset("the condition", row, row.shape[1:])
        together = np.nan_to_num(explain(model, condition, MAX_KEPT).values[0])
    is_rare_alone = alone.max() > math.log(2 * training_rows)
    surprises = alone if is_rare_alone else together
    index, nats = int(surprises.argmax()), surprises.max()
    others = " beside the other given cells" if several and not is_rare_alone else ""
    name = column_names(model.schema)[index]
    is_impossible = alone.max() > _IMPOSSIBLE or together.max() > 2 * _IMPOSSIBLE  # The second estimate errs high.
    _judge(f"the model gives so extreme a value of {name!r}{others}", nats, is_impossible, training_rows)


def _judge(subject: str, nats: float, is_impossible: bool, training_rows: int) -> None:
    chance = f"{subject} a chance of about {math.exp(-nats):.0e}"
    if is_impossible:
        raise ValueError(f"{chance}, which is next to no support: it cannot say what such rows look like")
    if nats > math.log(2 * training_rows):
        warnings.warn(f"{chance}, which is less than one training row: these rows are extrapolated", stacklevel=5)

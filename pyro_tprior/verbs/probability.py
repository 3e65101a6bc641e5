"""`probability`: the chance that a new row meets a condition, however rare that is."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..data import Dataset
from ..data.given import Condition, column_names, read_condition
from .drawing import Drawing
from .model import Block, Model

PROPOSALS = 8192
_SIFTED_DRAWS = 8
_PARTICLES, _TRIALS, _TRIAL_PROPOSALS = 32, 2, 1024
# Bins of a range's margin, by the share of its mass below them. They narrow toward both ends.
_EDGES = 1 / (1 + np.exp(-np.linspace(-30, 30, 601)))
_WIDTHS = np.diff(_EDGES)
_BROAD, _KEPT_BROAD, _SMOOTHED_BINS = (_WIDTHS + 1 / len(_WIDTHS)) / 2, 0.1, 9


def probability(model: Model, event: Mapping[Any, Any]) -> float:
    """On a run with inputs, it is the chance of the targets' part of the event, given the inputs' values."""
    row, choices = read_condition(model.schema, event, possible=False)
    for index in np.setdiff1d(np.flatnonzero(~np.isnan(row[0])), model.schema.inputs):
        choices[index], row[0, index] = np.full((1, 2), row[0, index]), np.nan
    return min(1.0, float(np.exp(proposals(model, Condition(row, choices), PROPOSALS, 0, True)[1]).mean()))


def proposals(model: Model, condition: Condition, count: int, seed: int, masses: bool) -> tuple[np.ndarray, np.ndarray]:
    """Rows that meet a condition, with gaps in the other cells, and their log importance weights.

    Each open cell is drawn inside its range, so no draw is wasted on a rare event. The other cells may pin it to a
    sliver of that range, so short trials first find where. With `masses` the weights' mean is the condition's
    probability. Without, a single value of a continuous column has its density.
    """
    schema, rules, random = model.schema, model.rules, np.random.default_rng(seed)
    sifted = _sifted(model, condition)
    condition = Condition(condition.row, {key: each for key, each in condition.choices.items() if key not in sifted})
    numbers = [index for index in condition.choices if column_names(schema)[index] not in schema.levels]
    is_alone = len(numbers) == np.count_nonzero(~np.isnan(condition.row)) + len(condition.choices) <= 1
    if is_alone and numbers and not rules.is_plain:  # Its margin knows nothing of weekdays, or of where it applies.
        is_alone = np.isnan(
            rules.independent(np.where(np.isin([range(rules.width)], numbers), 0.0, np.nan)).rows[0, rules.width :]
        ).all()
    if model.vae.latent.amortized and not is_alone:
        raise ValueError("with --df amortized the model defines no log p(x), which a range or a set needs")
    ranges = [] if is_alone else [index for index in numbers if np.diff(condition.choices[index]).any()]
    shares, each = dict.fromkeys(ranges, _BROAD), _SIFTED_DRAWS if sifted else 1

    def log_prob(block: Block) -> np.ndarray:
        return model.inference.log_prob(block.batch, _PARTICLES, shared=False).cpu().numpy() + block.log_jacobian

    def draw(count: int) -> tuple[np.ndarray, np.ndarray, dict[int, np.ndarray]]:
        count //= each
        rows, log_weights, log_margins, bins = condition.row.repeat(count, 0), np.zeros(count), np.zeros(count), {}
        for index, choices in condition.choices.items():
            low, high = choices[random.permutation(count) % len(choices)].T
            rows[:, index], log_weights = low, log_weights + math.log(len(choices))
            uniform = (random.permutation(count) + random.random(count)) / count
            if index in shares:
                place = np.interp(uniform, np.append(0, shares[index].cumsum()), np.arange(len(_EDGES)))
                uniform = np.interp(place, np.arange(len(_EDGES)), _EDGES)
                bins[index] = place.astype(int).clip(max=len(_WIDTHS) - 1)
                log_weights += np.log(_WIDTHS / shares[index])[bins[index]]
            if index in numbers:
                rows[:, index], log_margin, log_mass = schema.axis(index).draw_between(low, high, uniform)
                log_margins += log_margin
                log_weights += np.where((low < high) | masses, log_mass, log_margin)
        if not is_alone:  # One number alone follows its margin.
            data = Dataset("the condition", rows, rows.shape[1:])
            log_weights += model.map(data, _PARTICLES, log_prob, seed=seed) - log_margins
        if rules.rules:
            solved, exact = rules.solved(rows), rules.widened(condition.row)
            log_weights[rules.broken(solved).any(1) | rules.strays(solved, exact).any(1)] = -np.inf
        rows, log_weights = rows.repeat(each, 0), log_weights.repeat(each)
        bins = {index: own.repeat(each) for index, own in bins.items()}
        if sifted and len(live := np.flatnonzero(log_weights > -np.inf)):
            with model.evaluating(seed):
                drawn = Drawing(model).each(rules.solved(rows[live[::each]]), each)
            for index, choices in sifted.items():
                rows[live, index], cells = drawn[:, index], drawn[:, index, None]
                log_weights[live[~((choices[:, 0] <= cells) & (cells <= choices[:, 1])).any(1)]] = -np.inf
            log_weights[live[rules.broken(drawn).any(1)]] = -np.inf
        return rows, log_weights, bins

    for _ in range(_TRIALS if shares else 0):
        _, log_weights, bins = draw(_TRIAL_PROPOSALS)
        for index in bins if np.isfinite(log_weights.max()) else ():
            totals = np.bincount(bins[index], np.exp(log_weights - log_weights.max()), len(_WIDTHS))
            found = np.convolve(totals, np.hanning(_SMOOTHED_BINS), "same")
            shares[index] = (1 - _KEPT_BROAD) * found / found.sum() + _KEPT_BROAD * _BROAD
    return draw(count)[:2]


def _sifted(model: Model, condition: Condition) -> dict[int, np.ndarray]:
    """The choices of numbers to check on whole rows, since cells drawn apart would miss the rule between them.

    Among columns that a rule ties, only the rarest range is drawn, and none if one of them has an exact value.
    """
    rules, schema, sifted = model.rules, model.schema, set()
    choices = {index: each for index, each in condition.choices.items() if index not in schema.level_counts}
    exact = set(np.flatnonzero(~np.isnan(condition.row[0])).tolist()) - set(schema.level_counts)

    def chance(index: int) -> float:
        low, high = choices[index].T
        return np.exp(schema.axis(index).draw_between(low, high, np.full(len(low), 0.5))[2]).sum()

    for index in choices:
        tied = rules.linked(index) & {*exact, *choices}
        is_tied = len(tied) > 1 and not tied.isdisjoint(rules.derived)
        is_patterned = index in rules.patterned and np.diff(choices[index]).any()
        if is_patterned or (is_tied and (tied & exact or index != min(sorted(tied), key=chance))):
            sifted.add(index)
    return {index: choices[index] for index in sorted(sifted)}

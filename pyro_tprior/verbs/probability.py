"""`probability`: the chance that a new row meets a condition, however rare that is."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..data import Dataset
from ..data.given import Condition, column_names, read_condition
from .model import Block, Model

PROPOSALS = 8192
_PARTICLES = 32


def probability(model: Model, event: Mapping[Any, Any]) -> float:
    """On a run with inputs, it is the chance of the targets' part of the event, given the inputs' values."""
    row, choices = read_condition(model.schema, event)
    for index in np.setdiff1d(np.flatnonzero(~np.isnan(row[0])), model.schema.inputs):
        choices[index], row[0, index] = np.full((1, 2), row[0, index]), np.nan
    return min(1.0, float(np.exp(proposals(model, Condition(row, choices), PROPOSALS, 0, True)[1]).mean()))


def proposals(model: Model, condition: Condition, count: int, seed: int, masses: bool) -> tuple[np.ndarray, np.ndarray]:
    """Rows that meet a condition, with gaps in the other cells, and their log importance weights.

    Each open cell is drawn from its own margin inside its range, so no draw is wasted on a rare event. With `masses`
    the weights' mean is the condition's probability. Without, a single value of a continuous column has its density.
    """
    schema, random = model.schema, np.random.default_rng(seed)
    rows, log_weights, log_margins = condition.row.repeat(count, 0), np.zeros(count), np.zeros(count)
    numbers = [index for index in condition.choices if column_names(schema)[index] not in schema.levels]
    for index, choices in condition.choices.items():
        low, high = choices[random.permutation(count) % len(choices)].T
        rows[:, index], log_weights = low, log_weights + math.log(len(choices))
        if index in numbers:
            uniform = (random.permutation(count) + random.random(count)) / count
            rows[:, index], log_margin, log_mass = schema.axis(index).draw_between(low, high, uniform)
            log_margins += log_margin
            log_weights += np.where((low < high) | masses, log_mass, log_margin)
    if len(numbers) == np.count_nonzero(~np.isnan(rows[0])) <= 1:
        return rows, log_weights  # One number alone follows its margin.
    if model.vae.latent.amortized:
        raise ValueError("with --df amortized the model defines no log p(x), which a range or a set needs")

    def log_prob(block: Block) -> np.ndarray:
        return model.inference.log_prob(block.batch, _PARTICLES, shared=False).cpu().numpy() + block.log_jacobian

    data = Dataset("the condition", rows, rows.shape[1:])
    return rows, log_weights + model.map(data, _PARTICLES, log_prob, seed=seed) - log_margins

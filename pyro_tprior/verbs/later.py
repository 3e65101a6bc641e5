"""A date or a counter is no anomaly merely for being later than those of the training rows."""

from dataclasses import replace

import numpy as np
import torch

from ..data import Dataset
from ..data.dataset import chunks, spool
from .impute import best_guesses
from .model import Block, Model

_LATE_SCORE, _PARTICLES = 3.0, 16  # The logit of the quantile from which a value counts as late.


def as_of_training(model: Model, data: Dataset) -> Dataset:
    """The rows with their late cells at the likeliest values.

    A date keeps its weekday, its hour and its distance from the row's other dates. A row that breaks a rule stays.
    """
    rules, schema, score = model.rules, model.schema, torch.tensor(_LATE_SCORE, dtype=torch.float64, device="cpu")
    clocks = [index for index in rules.clocks if index not in schema.inputs]
    latest = np.array([float(schema.axis(index).decode(score)) for index in clocks])
    if not clocks or not len(rows := np.flatnonzero((data.values[:, clocks] > latest).any(1))):
        return data

    def moved(block: Block) -> np.ndarray:
        known, is_whole = rules.solved(block.raw), ~rules.broken(block.raw).any(1)
        for index, last in zip(clocks, latest):
            known[np.ix_(is_whole & (block.raw[:, index] > last), rules.moving_with(index))] = np.nan
        guesses = best_guesses(model, model.knowing(rules.solved(known)), _PARTICLES)
        return np.where(np.isnan(block.raw), np.nan, np.where(np.isnan(known[:, : rules.width]), guesses, block.raw))

    values = spool(chunk.astype(float) for _, chunk in chunks(data.values))
    values[rows] = model.map(data, _PARTICLES, moved, rows, conditions=True)
    return replace(data, values=values)

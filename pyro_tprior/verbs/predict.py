"""`predict`: each row's own distribution of its targets, as a mean, quantiles and chances."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ..data import Dataset
from ..data.axis import Axis
from ..data.given import column_names
from ..data.io.result import Result
from ..inference.sampling import MAX_KEPT
from ..likelihoods import Predictive
from ..likelihoods.predictive import Curve
from .model import Block, Model

PARTICLES = 512
_GAUSS = 0.5 - 12**-0.5, 0.5 + 12**-0.5  # The two-point rule on the unit interval.


def predict(
    model: Model,
    data: Dataset,
    particles: int,
    targets: list[int],
    quantiles: Sequence[float],
    above: Sequence[float],
    own_axis: Callable[[Axis, int, slice], Axis] = lambda axis, index, rows: axis,
) -> Result:
    """Whatever the rows hold for the targets is ignored. `own_axis` may give some rows of a column other units."""
    schema, names = model.schema, column_names(model.schema)
    headings, levels, done = [], {}, 0
    for name, index in ((names[index], index) for index in targets):
        if name in schema.levels:
            levels[name] = schema.levels[name]
            headings += [name, *(f"{name}_p_{level}" for level in schema.outcomes(index))]
            continue
        headings += [f"{name}_mean", *(f"{name}_q{_spelt(each)}" for each in quantiles)]
        headings += [f"{name}_above_{_spelt(each)}" for each in above]
        if not schema.axis(index).has_mean:
            reason = f"{name}_mean is empty, because the fitted tail of {name!r} is too heavy to have a mean"
            warnings.warn(f"{reason}: use its quantiles", stacklevel=4)

    def columns(predictive: Predictive, index: int, rows: slice) -> list[Tensor]:
        position = schema.position(index)
        if names[index] in levels:
            chances = level_chances(model, predictive, index)
            return [chances[:, : len(levels[names[index]])].argmax(1, keepdim=True), chances]
        curve = predictive.curve(position, (axis := own_axis(schema.axis(index), index, rows)).breaks, quantiles)
        chances = predictive.chance_above(position, torch.from_numpy(axis.edge(np.array([above], float))))
        return [mean(curve, axis), axis.decode(curve.at(torch.tensor([quantiles], device="cpu"))), chances]

    def answer(predictive: Predictive, block: Block) -> np.ndarray:
        nonlocal done
        rows = slice(done, done := done + len(block.raw))
        return np.concatenate([each for index in targets for each in columns(predictive, index, rows)], 1, dtype=float)

    rows = model.as_rows(for_each_block(model, data, particles, targets, answer), data)
    return replace(rows, names=headings, shape=(len(headings),), pixel_max=None, levels=levels)


def for_each_block(
    model: Model, data: Dataset, particles: int, targets: list[int], answer: Callable[[Predictive, Block], np.ndarray]
) -> np.ndarray:
    """Stack the answers for blocks of rows, each from the targets' distribution given the other cells."""
    hidden = torch.zeros(model.schema.features, dtype=torch.bool, device=model.weight.device)
    hidden[[model.schema.position(index) for index in targets]] = True

    def of_block(block: Block) -> np.ndarray:
        return answer(model.inference.predictive(block.batch.hiding(hidden), particles), block)

    return model.map(data, min(particles, MAX_KEPT), of_block, conditions=True)


def level_chances(model: Model, predictive: Predictive, index: int) -> Tensor:
    """Each row's chance of each of a category's outcomes. One with a single level has no classes."""
    classes = predictive.class_probs().get(model.schema.position(index), predictive.weights[0])
    return model.schema.chances(index, classes.cpu().double())


def mean(curve: Curve, axis: Axis) -> Tensor:
    """A column with each row's mean: the integral of its quantiles, between each two points of its curve."""
    masses = curve.below.diff()
    inner = sum(axis.decode(curve.inside(share)) for share in _GAUSS) / len(_GAUSS)
    first, last = axis.decode(curve.points[:, [0, -1]]).t()
    total = (masses * inner).sum(1) + curve.below[:, 0] * first + (1 - curve.below[:, -1]) * last
    return total[:, None] if axis.has_mean else torch.full_like(total[:, None], torch.nan)


def _spelt(number: float) -> str:
    return np.format_float_positional(number, trim="-")

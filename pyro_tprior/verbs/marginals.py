"""Each target's own distribution, given the other cells of its row and the table's rules."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch

from ..data import Dataset
from ..data.axis import Axis
from ..inference.sampling import MAX_KEPT
from ..likelihoods import Predictive
from ..likelihoods.predictive import Curve
from ..tables.rules.product import Product
from ..tables.rules.rule import Rule
from .model import Block, Model

_GAUSS = 0.5 - 12**-0.5, 0.5 + 12**-0.5  # The two-point rule on the unit interval.
# The shares below the ends of a rule's atoms. They narrow toward both tails.
_EDGES = 1 / (1 + np.exp(-2 * np.sinh(np.linspace(-2.7, 2.7, 1025))))
_FAR_SCORE = 12.0


class Smooth(NamedTuple):
    """A number as the model gives it. Arrays have a line for each row."""

    predictive: Predictive
    position: int
    curve: Curve
    axis: Axis

    def mean(self) -> np.ndarray:
        """The integral of the quantiles, between each two points of the curve."""
        curve, axis = self.curve, self.axis
        inner = sum(axis.decode(curve.inside(share)) for share in _GAUSS) / len(_GAUSS)
        first, last = axis.decode(curve.points[:, [0, -1]]).t()
        total = (curve.below.diff() * inner).sum(1) + curve.below[:, 0] * first + (1 - curve.below[:, -1]) * last
        return total[:, None].numpy()

    def quantiles(self, levels: Sequence[float] | np.ndarray) -> np.ndarray:
        return self.axis.decode(self.curve.at(torch.from_numpy(np.array([levels], float)))).numpy()

    def above(self, values: np.ndarray) -> np.ndarray:
        return self.predictive.chance_above(self.position, torch.from_numpy(self.axis.edge(values))).numpy()


class Atoms(NamedTuple):
    """A number that a rule limits or gives, as rising values with their chances."""

    values: np.ndarray
    chances: np.ndarray

    def mean(self) -> np.ndarray:
        return self.values[:, :1] + ((self.values - self.values[:, :1]) * self.chances).sum(1, keepdims=True)

    def quantiles(self, levels: Sequence[float]) -> np.ndarray:
        places = (self.chances.cumsum(1)[:, None] < np.array(levels)[:, None]).sum(2)
        return np.take_along_axis(self.values, places.clip(max=self.values.shape[1] - 1), 1)

    def above(self, values: np.ndarray) -> np.ndarray:
        chances = ((self.values[:, None] > values[..., None]) * self.chances[:, None]).sum(2)
        return chances.round(15).clip(max=1) + 0 * self.values[:, :1]


class Marginals(NamedTuple):
    """The targets of some rows. Where one does not apply, all its figures are NaN."""

    model: Model
    predictive: Predictive
    known: np.ndarray  # The solved rows, without the targets.

    def chances(self, index: int) -> np.ndarray:
        """Each row's chance of each of a category's outcomes. One with a single level has no classes."""
        schema, predictive = self.model.schema, self.predictive
        classes = predictive.class_probs().get(schema.position(index), predictive.weights[0])
        chances = schema.chances(index, classes.cpu().double()).numpy()
        if not self.model.rules.about(index):
            return chances
        codes = np.indices(chances.shape)[1].astype(float)
        solved = self.known[:, index, None]
        return self._allowed(index, codes, np.where(np.isnan(solved), chances + 1e-300, codes == solved))

    def number(self, index: int, levels: Sequence[float], axis: Axis | None = None) -> Smooth | Atoms:
        """It is most exact near these quantiles' levels."""
        smooth, rules = self._smooth(index, levels, axis), self.model.rules
        if not rules.about(index):
            return smooth
        middles = (_EDGES[1:] + _EDGES[:-1]) / 2
        values = smooth.quantiles(middles)
        far = float(smooth.axis.decode(torch.tensor(_FAR_SCORE, dtype=torch.float64, device="cpu")))
        for rule in rules.about(index):
            # Where one more cell would settle a rule, the target follows from that cell's distribution.
            unknown = np.isnan(self.known[:, rule.columns]) & np.not_equal(rule.columns, index)
            for place, other in enumerate(rule.columns):
                rows = unknown[:, place] & (unknown.sum(1) == 1)
                leads = rule.derived and (other >= rules.width or index in rule.derived)
                if leads and rows.any() and self.model.schema.kind(other) != "category":
                    cells = self._with(rule, other, self._smooth(other, levels).quantiles(middles))
                    with np.errstate(all="ignore"):
                        found = rule.solved(cells)[:, rule.columns.index(index)].reshape(values.shape)
                    if isinstance(rule, Product) and index not in rule.derived:  # A ratio near 0 would give any size.
                        found[(found > far) & (found <= far).any(1, keepdims=True)] = np.nan
                    rows &= ~np.isnan(found).all(1)
                    values[rows] = found[rows]
        solved = self.known[:, index, None]
        values = np.where(np.isnan(solved), values, solved)
        chances = self._allowed(index, values, np.diff(_EDGES) * ~np.isnan(values))
        values = np.where(chances > 0, values, np.fmin.reduce(np.where(chances > 0, values, np.nan), 1)[:, None])
        order = values.argsort(1)
        return Atoms(*(np.take_along_axis(each, order, 1) for each in (values, chances)))

    def _smooth(self, index: int, levels: Sequence[float], axis: Axis | None = None) -> Smooth:
        position, axis = self.model.schema.position(index), axis or self.model.schema.axis(index)
        return Smooth(self.predictive, position, self.predictive.curve(position, axis.breaks, levels), axis)

    def _with(self, rule: Rule, index: int, values: np.ndarray) -> np.ndarray:
        """The rule's cells, with each row repeated for each of its values in one column."""
        cells = self.known[:, rule.columns].repeat(values.shape[1], 0)
        cells[:, rule.columns.index(index)] = values.ravel()
        return cells

    @np.errstate(all="ignore")
    def _allowed(self, index: int, values: np.ndarray, chances: np.ndarray) -> np.ndarray:
        """The chances, given that the rules hold. A rule that no value would keep is passed over."""
        for rule in self.model.rules.about(index):
            kept = chances * ~rule.broken(self._with(rule, index, values)).reshape(values.shape)
            chances = np.where(kept.any(1, keepdims=True), kept, chances)
        return np.where(self.model.rules.void(self.known)[:, [index]], np.nan, chances / chances.sum(1, keepdims=True))


def for_each_block(
    model: Model, data: Dataset, particles: int, targets: list[int], answer: Callable[[Marginals, Block], np.ndarray]
) -> np.ndarray:
    """Stack the answers for blocks of rows, each from the targets' distribution given the other cells."""
    is_target = np.isin(range(model.schema.features), targets)
    hidden = torch.zeros(model.blank.cells.size(1), dtype=torch.bool, device=model.weight.device)
    hidden[[model.schema.position(index) for index in targets]] = True

    def of_block(block: Block) -> np.ndarray:
        known = model.solved(np.where(is_target, np.nan, block.raw))
        batch = block.batch.hiding(hidden) if model.rules.is_plain else model.knowing(known).batch
        return answer(Marginals(model, model.inference.predictive(batch, particles), known), block)

    return model.map(data, min(particles, MAX_KEPT), of_block, conditions=True)

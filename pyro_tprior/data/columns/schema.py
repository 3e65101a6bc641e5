"""The schema of a table whose columns each have a kind."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..dataset import Dataset
from ..schema import Schema, as_tensor, fitting_columns
from . import kinds, tails
from .kinds import Category, Column, Constant, Number
from .margin import MarginFit, decimals_of
from .scores import ScoreMap

_LOG_CHANGED_CONSTANT = math.log(1e-9)
_STAND_IN = Number(0.0, 1.0, [0.0], [0.0], [], None, None, None, False)


@dataclass(frozen=True)
class ColumnSchema(Schema):
    """The model sees a row as its numbers' scores, then its categories' classes.

    If any number is rounded or has a spike, two more blocks follow: how far each number's interval reaches below
    its score, and how far above. A constant counts as a number that is always missing.
    """

    kinds: list[dict[str, Any]] = field(default_factory=list)

    @classmethod
    def fit(cls, data: Dataset, rows: np.ndarray, scaling: str = "margins") -> "ColumnSchema":
        fits = [_fit(data, index, values) for index, values in enumerate(fitting_columns(data, rows))]
        tails.pool([tail for each in fits if isinstance(each, MarginFit) for tail in each.tails])
        columns = [each.finish() if isinstance(each, MarginFit) else each for each in fits]
        return cls(**vars(Schema.fit(data, rows, "none")), kinds=[kinds.to_json(column) for column in columns])

    def calibrated(self, quantiles: Tensor) -> "ColumnSchema":
        """This schema, with scores relabelled so that a model with these quantiles has the fitted margins."""
        twin = copy.copy(self)
        vars(twin)["_map"] = ScoreMap(self._numbers, quantiles.double().numpy())
        return twin

    @cached_property
    def fitted(self) -> list[Column]:
        return [kinds.from_json(saved) for saved in self.kinds]

    @cached_property
    def order(self) -> np.ndarray:
        """The column that stands at each of the model's positions."""
        return np.argsort([isinstance(column, Category) for column in self.fitted], kind="stable")

    @cached_property
    def class_counts(self) -> list[int]:
        return [len(category.common()) + 1 for category in self._categories]

    @property
    def numbers(self) -> int:
        return self.features - len(self.class_counts)

    @property
    def width(self) -> int:
        return self.features + (2 * self.numbers if self.numbers and self._map.has_intervals else 0)

    def kind(self, index: int) -> str:
        return self.fitted[index].kind

    def is_whole(self, index: int) -> bool:
        column = self.fitted[index]
        return column.value % 1 == 0 if isinstance(column, Constant) else column.kind == "integer"

    def refusal(self, index: int, value: float) -> str | None:
        return self.fitted[index].refusal(value)

    def scaler(self, device: torch.device) -> Callable[[Tensor], Tensor]:
        return lambda raw: self._encode(raw.cpu())[0].to(device)

    def encode(self, raw: np.ndarray, device: torch.device) -> tuple[Tensor, np.ndarray]:
        x, log_jacobian = self._encode(as_tensor(raw))
        return x.to(device), log_jacobian.numpy()

    def decode(self, scaled: Tensor, drawn: bool = False) -> np.ndarray:
        cells, numbers = scaled.cpu().double().t(), self.numbers
        blocks = [self._map.decode(cells[:numbers]).numpy()] if numbers else []
        blocks += [_levels(each, row.long(), drawn)[None] for each, row in zip(self._categories, cells[numbers:])]
        values = self.in_column_order(np.concatenate(blocks, dtype=float).T)
        return np.where(np.isnan(self._constants), values, self._constants)

    def in_column_order(self, cells: np.ndarray) -> np.ndarray:
        return cells[..., np.argsort(self.order)]

    def constant_surprise(self, raw: np.ndarray) -> np.ndarray:
        return -_LOG_CHANGED_CONSTANT * kinds.differs(raw, self._constants)

    def marginal_surprise(self, raw: np.ndarray) -> np.ndarray:
        """−log of the chance, under its own margin alone, of a number at least this far out. A category gets 0."""
        surprises = np.zeros(raw.shape)
        if self.numbers:
            numbers = self.order[: self.numbers]
            lower, _, upper, _ = ScoreMap(self._numbers).encode(torch.from_numpy(raw[:, numbers].T))
            surprises[:, numbers] = (np.logaddexp(0, torch.maximum(lower, -upper).numpy().T) - math.log(2)).clip(0)
        return np.where(np.isnan(raw) | ~np.isnan(self._constants), 0.0, surprises)

    def _encode(self, raw: Tensor) -> tuple[Tensor, Tensor]:
        log_jacobian = torch.from_numpy(-self.constant_surprise(raw.numpy()).sum(1))
        cells, numbers = raw.double().t()[self.order], self.numbers
        hidden = cells.isnan() | torch.from_numpy(~np.isnan(self._constants[self.order]))[:, None]
        blocks, terms, reaches = [], [], []
        if numbers:
            lower, middle, upper, term = self._map.encode(cells[:numbers])
            blocks, terms = [middle], [term]
            reaches = [middle - lower, upper - middle] if self._map.has_intervals else []
        if self.class_counts:
            classes, log_shares, sizes = self._classes
            codes = cells[numbers:].nan_to_num(0.0).long().clamp(min=0).minimum(sizes)
            blocks, terms = [*blocks, classes.gather(1, codes)], [*terms, log_shares.gather(1, codes)]
        x = torch.cat([torch.cat(blocks).masked_fill(hidden, math.nan), *reaches]).t()
        log_jacobian += torch.cat(terms).masked_fill(hidden, 0.0).sum(0)
        return x.to(torch.get_default_dtype(), memory_format=torch.contiguous_format, copy=True), log_jacobian

    @cached_property
    def _numbers(self) -> list[Number]:
        return [
            each if isinstance(each, Number) else _STAND_IN for each in self.fitted if not isinstance(each, Category)
        ]

    @cached_property
    def _categories(self) -> list[Category]:
        return [column for column in self.fitted if isinstance(column, Category)]

    @cached_property
    def _constants(self) -> np.ndarray:
        return np.array([column.value if isinstance(column, Constant) else np.nan for column in self.fitted])

    @cached_property
    def _map(self) -> ScoreMap:
        return ScoreMap(self._numbers)

    @cached_property
    def _classes(self) -> tuple[Tensor, Tensor, Tensor]:
        """By category and level, the class and the log of the level's share in it. Then the code of a new level."""
        sizes = [len(category.counts) for category in self._categories]
        table = np.ones((2, len(sizes), max(sizes) + 1))
        for index, category in enumerate(self._categories):
            table[:, index, : sizes[index] + 1] = category.classes()
        return torch.from_numpy(table[0]), torch.from_numpy(table[1]).log(), torch.tensor(sizes, device="cpu")[:, None]


def _fit(data: Dataset, index: int, values: np.ndarray) -> Column | MarginFit:
    name = data.columns[index] if data.columns else ""
    if not len(values):  # Its only values fell among the validation rows.
        value = np.fmax.reduce(data.values[:, index])
        if np.isnan(value):
            raise ValueError(f"column {data.column_name(index)} of {data.name} is missing in every row")
        values = np.array([value], float)
    if len(data.levels.get(name, ())) > 1:
        return Category(np.bincount(values.astype(int), minlength=len(data.levels[name])).tolist())
    if np.ptp(values) <= 1e-14 * np.abs(values).max():
        return Constant(float(np.sort(values)[len(values) // 2]))
    decimals = decimals_of(values)
    return MarginFit(values, None if decimals == 0 and data.declared.get(name) == "number" else decimals)


def _levels(category: Category, classes: Tensor, drawn: bool) -> np.ndarray:
    """The last class stands for a rare level or, where there is none, for any level."""
    common, counts = category.common(), np.array(category.counts, float)
    rare = counts.copy()
    rare[common] = 0
    weights = rare if rare.any() else counts
    levels = np.append(common, weights.argmax())[classes.numpy()]
    if drawn and (count := int((classes == len(common)).sum())):
        levels[classes.numpy() == len(common)] = torch.from_numpy(weights).multinomial(count, True).numpy()
    return levels

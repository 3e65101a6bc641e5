"""The schema of a table whose columns each have a kind."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from ..batch import Batch
from ..data import Dataset, Schema
from ..data.axis import Axis
from ..data.schema import as_tensor, fitting_columns
from .kinds import KINDS, Column, Kind
from .rules.book import Book

_MIN_HALF_WIDTH = 0.01
_HIDDEN_FIT_CELLS = 2**23
BREAK_SURPRISE = math.log(1e9)


@dataclass(frozen=True)
class TableSchema(Schema):
    """The model sees a row as its numbers' scores, then its categories' classes.

    Rules and gaps may add hidden columns, which follow the user's in `kinds` and in what `decode` gives.
    """

    kinds: list[dict[str, Any]] = field(default_factory=list)  # What each column's kind has fitted to it.
    rules: dict[str, Any] = field(default_factory=dict)  # The `book`, as JSON.
    scales_on_device: ClassVar[bool] = False

    @classmethod
    def fit(cls, data: Dataset, rows: np.ndarray, scaling: str = "margins") -> "TableSchema":
        return cls(**vars(Schema.fit(data, rows, "none")), kinds=_fitted_kinds(data, rows))

    def with_rules(self, book: Book, data: Dataset, rows: np.ndarray) -> "TableSchema":
        """This schema with these rules, and with their hidden columns fitted to the training rows."""
        kinds = []
        if book.hidden:
            rows = np.sort(data.by_weight(rows, 3)[: _HIDDEN_FIT_CELLS // (self.features + len(book.hidden))])
            values = book.for_training(data.values[rows])[:, self.features :]
            names = [*map(str, range(len(book.hidden)))]
            values[0, np.isnan(values).all(0)] = 0
            levels = {name: [*map(str, range(count))] for name, count in zip(names, book.hidden) if count}
            hidden = Dataset(data.name, values, (len(names),), names, levels=levels, groups=data.units[rows])
            kinds = _fitted_kinds(hidden, np.arange(len(rows)))
        return replace(self, kinds=self.kinds + kinds, rules=book.to_json())

    @cached_property
    def book(self) -> Book:
        return Book.from_json(self.features, self.rules)

    def calibrated(self, quantiles: Tensor) -> "TableSchema":
        """This schema, with scores relabelled so that a model with these quantiles has the fitted margins."""
        by_column, twin = np.zeros((len(self.kinds), quantiles.size(1))), copy.copy(self)
        by_column[self.scored_columns] = quantiles.numpy()
        vars(twin).pop("_places", None)
        vars(twin)["groups"] = self._groups(by_column)
        return twin

    @cached_property
    def groups(self) -> list[tuple[Kind, np.ndarray]]:
        """Each kind that the table has, with its columns."""
        return self._groups(None)

    @cached_property
    def order(self) -> np.ndarray:
        """The column that stands at each of the model's positions."""
        return np.argsort(self._class_counts > 0, kind="stable")

    @cached_property
    def class_counts(self) -> list[int]:  # type: ignore[override]
        return self._class_counts[self._class_counts > 0].tolist()

    @property
    def numbers(self) -> int:
        return len(self.kinds) - len(self.class_counts)

    @property
    def scored_columns(self) -> np.ndarray:
        return self.order[: self.numbers]

    def kind(self, index: int) -> str:
        return self.kinds[index]["kind"]

    def position(self, index: int) -> int:
        return int(np.flatnonzero(self.order == index)[0])

    def axis(self, index: int) -> Axis:
        kind, place = self._places[index]
        return kind.axis(place)

    def outcomes(self, index: int) -> list[str]:
        from ..data.io.levels import PLACEHOLDER

        return self.levels[(self.columns or [])[index]] + [PLACEHOLDER] * bool(self.kinds[index].get("unnamed"))

    def chances(self, index: int, class_probs: Tensor) -> Tensor:
        kind, place = self._places[index]
        return kind.chances(place, class_probs)

    def is_whole(self, index: int) -> bool:
        kind, place = self._places[index]
        return kind.is_whole(place)

    def refusal(self, index: int, value: float) -> str | None:
        kind, place = self._places[index]
        return kind.refusal(place, value)

    def scaler(self, device: torch.device) -> Callable[[Tensor], Batch]:
        extended = self.book.for_training if self.book.hidden else np.asarray
        return lambda raw: self.encode_all(extended(raw.numpy()), device)[0]

    def encode(self, raw: np.ndarray, device: torch.device) -> tuple[Batch, np.ndarray]:
        """Cells that follow from others are left out. A broken rule has one small probability."""
        if self.book.is_plain:
            return self.encode_all(raw, device)
        rows, log_jacobians, breaks = self.book.independent(raw)
        batch, log_jacobian = self.encode_all(rows, device)
        return batch, log_jacobian + self._of_densities(rows, log_jacobians) - BREAK_SURPRISE * breaks

    def encode_all(self, raw: np.ndarray, device: torch.device) -> tuple[Batch, np.ndarray]:
        """Like `encode`, for rows with the hidden columns, and with every cell that they have."""
        values, dtype = as_tensor(raw).double().t(), torch.get_default_dtype()
        parts, log_jacobian = values.new_zeros(3, *values.shape, dtype=dtype), values.new_zeros(len(raw))
        has_intervals, is_input = False, torch.from_numpy(np.isin(range(len(self.kinds)), self.inputs))[:, None]
        for kind, columns in self.groups:
            encoded, missing = kind.encode(own := values[columns]), own.isnan()
            parts[0, columns] = encoded.cells.masked_fill(missing, math.nan).to(dtype)
            log_jacobian += encoded.log_jacobian.masked_fill(missing | is_input[columns], 0.0).sum(0)
            if encoded.below is not None and encoded.above is not None:
                parts[1:, columns], has_intervals = torch.stack([encoded.below, encoded.above]).to(dtype), True
        batch = Batch(parts[0, self.order], *(parts[1:, self.scored_columns] if has_intervals else ()))
        return batch.map(lambda part: part.t().contiguous().to(device)), log_jacobian.numpy()

    def decode(self, scaled: Tensor, drawn: bool = False, named: bool = False) -> np.ndarray:
        cells = self.in_column_order(scaled.cpu().numpy())
        values = self._by_kind(np.nan_to_num(cells), lambda kind, own: kind.decode(own, drawn, named))
        values[:, self.inputs] = np.nan  # The model has no distribution for them.
        return values

    def snap(self, position: int, scores: Tensor) -> tuple[Tensor, Tensor | None]:
        kind, place = self._places[self.order[position]]
        cells, width = kind.snap(place, scores.cpu().double().t())
        return cells.t().to(scores), None if width is None else width.t().to(scores)

    def in_column_order(self, cells: np.ndarray) -> np.ndarray:
        return cells[..., np.argsort(self.order)]

    def least_surprise(self, raw: np.ndarray) -> np.ndarray:
        return self._by_kind(raw, lambda kind, values: kind.least_surprise(values))

    def marginal_surprise(self, raw: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(raw), 0.0, self._by_kind(raw, lambda kind, values: kind.marginal_surprise(values)))

    def log_units(self, raw: np.ndarray) -> np.ndarray:
        if self.book.is_plain:
            return self._log_units(raw).sum(1)
        rows, log_jacobians, _ = self.book.independent(raw)
        return (self._log_units(rows) * ~np.isnan(rows)).sum(1) - self._of_densities(rows, log_jacobians)

    def pattern_range(self, raw: np.ndarray, limits: Callable[[Tensor], tuple[Tensor, Tensor]]) -> None:
        return None

    def log_margins(self, batch: Batch) -> Tensor:
        scores = batch.cells[:, : self.numbers]
        below, above = (_MIN_HALF_WIDTH if s is None else s.clamp(min=_MIN_HALF_WIDTH) for s in batch[1:3])
        masses = (scores + above).double().sigmoid() - (scores - below).double().sigmoid()
        return (masses.clamp(min=1e-300) / (below + above)).log().nansum(1)

    def _log_units(self, rows: np.ndarray) -> np.ndarray:
        return self._by_kind(rows, lambda kind, values: kind.log_units(values))

    def _of_densities(self, rows: np.ndarray, log_jacobians: np.ndarray) -> np.ndarray | float:
        """Each row's sum, without the cells that have a mass."""
        return np.where(self._log_units(rows), log_jacobians, 0.0).sum(1) if log_jacobians.any() else 0.0

    def _by_kind(self, rows: np.ndarray, function: Callable[[Kind, Tensor], Tensor]) -> np.ndarray:
        if rows.shape[1] < len(self.kinds):
            return self._by_kind(self.book.widened(rows), function)[:, : self.features]
        answers = np.empty(rows.shape)
        for kind, columns in self.groups:
            answers[:, columns] = function(kind, torch.from_numpy(rows.T[columns].astype(float))).numpy().T
        return answers

    def _groups(self, quantiles: np.ndarray | None) -> list[tuple[Kind, np.ndarray]]:
        groups = []
        for kind in KINDS:
            if len(columns := np.flatnonzero([saved["kind"] in kind.names for saved in self.kinds])):
                own = None if quantiles is None else quantiles[columns]
                groups.append((kind([self.kinds[index] for index in columns], own), columns))
        return groups

    @cached_property
    def _places(self) -> dict[int, tuple[Kind, int]]:
        """Each column's kind, and its place among that kind's columns."""
        return {index: (kind, place) for kind, columns in self.groups for place, index in enumerate(columns)}

    @cached_property
    def _class_counts(self) -> np.ndarray:
        return np.array(
            [kind.class_counts[place] for kind, place in map(self._places.__getitem__, range(len(self.kinds)))]
        )


def book_of(schema: Schema) -> Book:
    """Only the table model has rules."""
    return schema.book if isinstance(schema, TableSchema) else Book(schema.features)


def _fitted_kinds(data: Dataset, rows: np.ndarray) -> list[dict[str, Any]]:
    columns = [_column(data, index, *fitting) for index, fitting in enumerate(fitting_columns(data, rows))]
    chosen = [next(kind for kind in KINDS if kind.takes(column)) for column in columns]
    fitted = {kind: iter(kind.fit([c for c, its in zip(columns, chosen) if its is kind])) for kind in set(chosen)}
    return [next(fitted[kind]) for kind in chosen]


def _column(data: Dataset, index: int, values: np.ndarray, units: np.ndarray) -> Column:
    name = data.columns[index] if data.columns else ""
    if not len(values):  # Its only values fell among the validation rows.
        value = np.fmax.reduce(data.values[:, index])
        if np.isnan(value):
            raise ValueError(f"column {data.column_name(index)} of {data.name} is missing in every row")
        values, units = np.array([value], float), np.zeros(1, int)
    return Column(values, units, len(data.levels.get(name, ())), data.declared.get(name))

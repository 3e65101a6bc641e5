"""Rows of numbers in the user's own units, wherever they came from."""

import hashlib
import math
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .units import identities, units_of

IN_MEMORY_BYTES = 2**28
_CHUNK_CELLS = 2**21


class Survey(NamedTuple):
    low: float
    high: float
    has_missing: bool
    empty_rows: np.ndarray


class Split(NamedTuple):
    """Row numbers, in random order."""

    training: np.ndarray
    validation: np.ndarray


@dataclass
class Dataset:
    name: str
    values: np.ndarray  # (rows, features), of any real dtype and perhaps memory-mapped. NaN is missing.
    shape: tuple[int, ...]  # Of one row.
    columns: list[str] | None = None
    carried: dict[str, str] = field(default_factory=dict)  # Columns that are not modelled, and why not.
    table: Any = None  # The `Table` that holds the carried columns.
    test: "Dataset | None" = None
    levels: dict[str, list[str]] = field(default_factory=dict)  # Of each category, whose values are positions in it.
    declared: dict[str, str] = field(default_factory=dict)  # The kinds that the user gave, and "date" for any date.
    types: dict[str, Any] = field(default_factory=dict)  # What it takes to give new rows the dtypes of these, as JSON.
    positions: list[int] = field(default_factory=list)  # Where in `table` each of `columns` stands.
    from_images: bool = False  # Whether the rows were read from image files.
    groups: np.ndarray | None = None  # A code for each row's unit, where those are given and not found.
    weights: np.ndarray | None = None  # How many times each row counts.
    inputs: list[int] = field(default_factory=list)  # The columns that the model is given, and does not learn.
    ids: dict[str, Any] = field(default_factory=dict)  # The shapes and dtypes of the carried columns that are ids.

    def __len__(self) -> int:
        return len(self.values)

    @classmethod
    def from_array(cls, name: str, array: np.ndarray) -> "Dataset":
        if array.dtype.kind not in "biuf":
            raise ValueError(f"{name} holds {array.dtype} values, not real numbers")
        if array.ndim == 0 or array.size == 0:
            raise ValueError(f"{name} is empty: its shape is {array.shape}")
        return cls(name, array.reshape(len(array), -1), array.shape[1:])

    @cached_property
    def survey(self) -> Survey:
        """One pass over the values. It refuses infinite ones."""
        if self.values.dtype.kind != "f":
            return Survey(float(self.values.min()), float(self.values.max()), False, np.empty(0, int))
        low, high, empty, has_missing = math.inf, -math.inf, [np.empty(0, int)], False
        for start, chunk in chunks(self.values):
            low = min(low, float(np.fmin.reduce(chunk, axis=None)))
            high = max(high, float(np.fmax.reduce(chunk, axis=None)))
            if low == -math.inf or high == math.inf:
                row, column = np.argwhere(np.isinf(chunk))[0]
                raise ValueError(
                    f"{self.name}, row {start + row + 1}, column {self.column_name(column)}: the value is "
                    "infinite. Replace it with a number, or mark it as missing"
                )
            if (missing := np.isnan(chunk)).any():
                has_missing = True
                empty.append(start + np.flatnonzero(missing.all(1)))
        return Survey(low, high, has_missing, np.concatenate(empty))

    @cached_property
    def units(self) -> np.ndarray:
        """A code for each row. The rows of one group share it or, without groups, the copies of one row."""
        if self.groups is not None:
            return self.groups
        return units_of(self.values, identities(chunk for _, chunk in chunks(self.values)))

    def subset(self, rows: np.ndarray) -> "Dataset":
        step = max(1, _CHUNK_CELLS // self.values.shape[1])
        values = spool(self.values[rows[start : start + step]] for start in range(0, len(rows), step))
        groups, weights = (None if each is None else each[rows] for each in (self.groups, self.weights))
        return replace(self, values=values, table=None, test=None, groups=groups, weights=weights)

    def evenly_spaced(self, count: int) -> "Dataset":
        """Exactly `count` rows, from the first to the last."""
        return self.subset(np.linspace(0, len(self) - 1, count).astype(int))

    def split(self, share: float, seed: int, by_unit: bool = True) -> Split:
        """Hold out a `share` of the units, or else of the rows. A row with no cell or no weight is in neither part."""
        rows = np.delete(np.arange(len(self)), self.survey.empty_rows)
        rows, random = rows if self.weights is None else rows[self.weights[rows] > 0], np.random.default_rng(seed)
        random.shuffle(rows)
        if not by_unit or len(units := np.unique(self.units[rows])) == len(rows):
            return Split(rows[(count := held_out_rows(len(rows), share)) :], rows[:count])
        chosen = random.permutation(units)[: min(len(units) - 1, held_out_rows(len(units), share))]
        return Split(rows[~(is_held := np.isin(self.units[rows], chosen))], rows[is_held])

    def by_weight(self, rows: np.ndarray, times: float = 1, seed: int | list[int] = 0) -> np.ndarray:
        """These rows, if they have no weights. Else `times` as many, shuffled, with each as often as its weight says.

        The draws are evenly spaced through the weights, so a row's count is within 1 of its due.
        """
        if self.weights is None or not len(rows):
            return rows
        random, edges = np.random.default_rng(seed), self.weights[rows].cumsum()
        points = (np.arange(count := round(times * len(rows))) + random.random()) * (edges[-1] / count)
        return random.permutation(rows[edges.searchsorted(points, "right").clip(max=len(rows) - 1)])

    def effective_units(self, rows: np.ndarray) -> int:
        """How many units of equal weight would say as much as those of these rows (Kish, 1965)."""
        if self.weights is None or not len(rows):
            return len(np.unique(self.units[rows]))
        totals = np.bincount(self.units[rows], self.weights[rows])
        return round(totals.sum() ** 2 / (totals**2).sum())

    def gappy_columns(self) -> np.ndarray:
        """For each column, whether it has a missing cell."""
        return np.any([np.isnan(chunk).any(0) for _, chunk in chunks(self.values)], 0)

    def spaced_rows(self) -> np.ndarray:
        """At most 200 rows from all over, by which to guess what kind of values these are."""
        return self.values[:: len(self) // 200 + 1]

    def column_name(self, index: int) -> str:
        return repr(self.columns[index]) if self.columns else str(index + 1)

    def digest(self) -> str:
        """A hash of the values, groups and weights, by which a resumed run knows its data."""
        digest = hashlib.sha256(repr((self.shape, self.columns)).encode())
        for _, chunk in chunks(self.values):
            digest.update(np.ascontiguousarray(chunk).data)
        for role in self.groups, self.weights:
            digest.update(b"" if role is None else role.astype(float).tobytes())
        return digest.hexdigest()


def held_out_rows(rows: int, share: float) -> int:
    return max(1, round(rows * share)) if share else 0


def chunks(values: np.ndarray, rows: int | None = None) -> Iterator[tuple[int, np.ndarray]]:
    """Consecutive blocks of rows, each with the index of its first."""
    rows = rows or max(1, _CHUNK_CELLS // values.shape[1])
    for start in range(0, len(values), rows):
        yield start, values[start : start + rows]


def spool(blocks: Iterable[np.ndarray]) -> np.ndarray:
    """Stack blocks of rows: in memory while they are small, and otherwise in a nameless mapped file."""
    held: list[np.ndarray] = []
    size, blocks = 0, iter(blocks)
    for block in blocks:
        held.append(block)
        size += block.nbytes
        if size > IN_MEMORY_BYTES:
            break
    else:
        return np.concatenate(held) if held else np.empty((0, 0))
    dtype, row_shape = held[0].dtype, held[0].shape[1:]
    with tempfile.TemporaryFile() as file:
        while held:
            file.write(np.ascontiguousarray(held.pop(0)).data)
        for block in blocks:
            file.write(np.ascontiguousarray(block).data)
        file.flush()
        return np.asarray(np.memmap(file, dtype, "r+")).reshape(-1, *row_shape)

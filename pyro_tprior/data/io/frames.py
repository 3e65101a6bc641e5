"""pandas DataFrames: their columns in Arrow, and answers in their dtypes."""

import datetime
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from . import contents, dtypes, labels
from .dates import is_period
from .table import Table, index_names

_FINE_TIME = pa.time64("ns")
_PARSERS: dict[str, Any] = {
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "decimal": Decimal,
}


class _Columns(Sequence):
    """A frame's columns in Arrow, each converted on first use. Scoring a single row needs few of them."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self.frame, self.converted = frame, {}  # type: ignore[var-annotated]

    def __len__(self) -> int:
        return self.frame.shape[1]

    def __getitem__(self, position: Any) -> pa.ChunkedArray:
        if position not in self.converted:
            self.converted[position] = _to_arrow(self.frame.iloc[:, position])
        return self.converted[position]


def to_table(frame: pd.DataFrame, decimal: str | None) -> Table:
    return Table("the DataFrame", list(map(str, frame.columns.tolist())), _Columns(frame), decimal=decimal, frame=frame)


def index_table(table: Table) -> Table:
    """The levels of a DataFrame's index as columns. One without a name goes by "index"."""
    index = table.frame.index
    names = [f"level_{level}" if name is None else name for level, name in enumerate(index.names)]
    frame = index.to_frame(
        index=False, name=names if index.nlevels > 1 else "index" if index.name is None else names[0]
    )
    return replace(to_table(frame, table.decimal), date_order=table.date_order)


def plain_positions(frame: pd.DataFrame) -> set[int]:
    """The columns that NumPy holds as numbers."""
    kinds = frame.dtypes.tolist()
    return {position for position, dtype in enumerate(kinds) if isinstance(dtype, np.dtype) and dtype.kind in "biuf"}


def plain_values(frame: pd.DataFrame, positions: list[int], rows: slice) -> np.ndarray:
    part = frame if rows.stop >= len(frame) and not rows.start else frame.iloc[rows]
    values = (part if positions == list(range(frame.shape[1])) else part.take(positions, axis=1)).to_numpy(float)
    return np.where(np.isnan(values), np.nan, values)  # NaNs differ in their bits, which a run's hash would see.


def describe(frame: pd.DataFrame, positions: list[int]) -> list[dtypes.Facts]:
    described, kinds, names = [], frame.dtypes.tolist(), frame.columns.tolist()
    for position in positions:
        facts: dtypes.Facts = {"pandas": str(kinds[position]), "label": labels.to_json(names[position])}
        if isinstance(kinds[position], pd.CategoricalDtype):
            facts |= category_facts(kinds[position].categories)
        described.append(facts)
    if any(name is not None for name in frame.columns.names):
        described[0]["axis"] = list(map(labels.to_json, frame.columns.names))
    return described


def category_facts(categories: pd.Index) -> dtypes.Facts:
    """The type of categories whose levels are only their text, such as intervals or dates."""
    if categories.dtype.kind in "mM" or isinstance(categories, (pd.IntervalIndex, pd.PeriodIndex)):
        return {"category_type": str(categories.dtype)}
    return {"category_type": categories.inferred_type} if categories.inferred_type in _PARSERS else {}


def _categories(levels: list[str], name: str) -> pd.Index:
    """The categories that these levels spell. `name` is their type, from `category_facts`."""
    if name in _PARSERS:
        return pd.Index(list(map(_PARSERS[name], levels)))
    if isinstance(dtype := pd.api.types.pandas_dtype(name), pd.IntervalDtype):
        ends = (pd.Index([level[1:-1].split(", ")[side] for level in levels]).astype(dtype.subtype) for side in (0, 1))
        return pd.IntervalIndex.from_arrays(*ends, dtype.closed)
    return pd.Index(levels, dtype=dtype)


def typed(values: np.ndarray, levels: list[str] | None, facts: dtypes.Facts) -> Any:
    """A column of answers, in its training dtype if that can hold them."""
    if levels is not None and "category_type" in facts:
        codes = np.where(values < len(levels), values, -1).astype(int)
        return pd.Categorical.from_codes(codes, _categories(levels, facts["category_type"]), facts["ordered"])
    array = dtypes.to_arrow(values, levels, facts, np.array([np.fmin.reduce(values), np.fmax.reduce(values)]))
    dtype = facts.get("pandas", "category")
    if dtype.endswith("[pyarrow]"):
        return pd.Series(pd.arrays.ArrowExtensionArray(array))
    series = array.to_pandas(types_mapper=_nullable if array.null_count else None)
    is_widened = str(array.type) != facts.get("arrow") and not (contents.is_text(array) or "date" in facts)
    needs_gaps = array.null_count and _nullable(array.type) and dtype != "object"
    if dtype != "category" and not (is_widened or needs_gaps):
        with suppress(TypeError, ValueError):  # Not every dtype can be made from its name.
            return series.astype(dtype)
    return series


def _nullable(kind: pa.DataType) -> Any:
    """pandas' dtype for integers or truths with gaps."""
    if pa.types.is_integer(kind):
        return pd.api.types.pandas_dtype(str(kind).capitalize().replace("Ui", "UI"))
    return pd.BooleanDtype() if pa.types.is_boolean(kind) else None


def new_frame(values: np.ndarray, names: list[str], levels: dict[str, list[str]], types: dict[str, Any]) -> Any:
    """The values as a DataFrame in the training dtypes, whose column labels are their positions."""
    if not (levels or types):
        return pd.DataFrame(values, copy=True)
    columns = (typed(values[:, index], levels.get(name), types.get(name, {})) for index, name in enumerate(names))
    return pd.DataFrame(dict(enumerate(columns)))


def training_labels(names: list[str], types: dict[str, Any]) -> pd.Index:
    index = pd.Index([labels.from_json(types.get(name, {}).get("label", name)) for name in names])
    axis = next((facts["axis"] for facts in types.values() if "axis" in facts), ())
    return index.set_names(list(map(labels.from_json, axis))) if len(axis) == index.nlevels else index


def beside(given: pd.Index, carried: list[Any], new: list[str]) -> pd.Index:
    """The labels of carried columns and then of new ones, with as many levels as the input's."""
    if not (carried and isinstance(given, pd.MultiIndex)):
        return pd.Index(carried + new, name=given.name if carried else None, tupleize_cols=False)
    padded = [label if isinstance(label, tuple) else (label, *[""] * (given.nlevels - 1)) for label in carried + new]
    return pd.MultiIndex.from_tuples(padded, names=given.names)


def filled(old: pd.Series, gaps: np.ndarray, fills: pa.Array, column: pa.ChunkedArray) -> pd.Series:
    """A copy of `old`, whose Arrow form is `column`, with `fills` at its `gaps`. Its dtype widens if it must."""
    dtype = old.dtype
    if isinstance(dtype, np.dtype) and dtype.kind == "f" and pa.types.is_floating(fills.type):
        values = old.to_numpy(np.result_type(dtype, fills.type.to_pandas_dtype()), copy=True)
        values[gaps] = np.asarray(fills)
        return pd.Series(values, old.index)
    objects, added = old.to_numpy(object, copy=True), (fills.to_pandas() if is_period(fills.type) else fills).tolist()
    if isinstance(dtype, pd.CategoricalDtype):
        own = dict(zip(column.chunk(0).dictionary.to_pylist(), dtype.categories))
        added = [own.get(cell, cell) for cell in added]
        if extra := [cell for cell in dict.fromkeys(added) if cell is not None and cell not in dtype.categories]:
            dtype = pd.CategoricalDtype([*dtype.categories, *extra], dtype.ordered)
    elif fills.type != column.type and dtype != np.dtype(object):
        if gaps.all():
            return fills.to_pandas().set_axis(old.index)
        dtype = (_nullable(column.type) and _nullable(fills.type)) or object
    elif contents.is_text(fills) and not all(isinstance(cell, str) for cell in objects[~gaps]):
        own = dict(zip(column.filter(~gaps).to_pylist(), objects[~gaps]))  # Numbers mixed with words.
        added = [own.get(cell, cell) for cell in added]
    objects[gaps] = np.fromiter(added, object, len(added))
    return pd.Series(objects, old.index, object).astype(dtype)


def from_arrow(table: pa.Table) -> pd.DataFrame:
    """The table as a DataFrame. Integers beside a gap stay integers, and times of day keep their nanoseconds."""
    frame = table.to_pandas(integer_object_nulls=True, types_mapper={_FINE_TIME: pd.ArrowDtype(_FINE_TIME)}.get)
    index = index_names(table.schema)
    for position, field in enumerate(field for field in table.schema if field.name not in index):
        if pa.types.is_integer(field.type) and table[field.name].null_count and frame.iloc[:, position].dtype == object:
            frame.isetitem(position, frame.iloc[:, position].astype(_nullable(field.type)))
    return frame


def to_arrow(frame: pd.DataFrame, as_text: bool) -> pa.Table:
    """The frame as an Arrow table with pandas' metadata, and with its index unless that only counts the rows."""
    frame = frame.copy(deep=False)
    for position in sorted(set(range(frame.shape[1])) - plain_positions(frame)):
        old = frame.iloc[:, position]
        if (new := _convertible(old, as_text)) is not old:
            frame.isetitem(position, new)
    old_levels = [frame.index.get_level_values(level).to_series() for level in range(frame.index.nlevels)]
    new_levels = [_convertible(level, as_text) for level in old_levels]
    if any(new is not old for new, old in zip(new_levels, old_levels)):
        frame = frame.set_index([pd.Index(level) for level in new_levels])
    counts_rows = frame.index.names == [None] and frame.index.equals(pd.RangeIndex(len(frame)))
    frame.index = frame.index.set_names([name if name is None else str(name) for name in frame.index.names])
    if isinstance(names := frame.columns, pd.MultiIndex):
        frame.columns = names.set_levels(list(map(_uniform, names.levels)))
    else:
        frame.columns = _uniform(names)
    return pa.Table.from_pandas(frame, preserve_index=not counts_rows, nthreads=1)


def _uniform(names: pd.Index) -> pd.Index:
    """The labels, as text if their types are mixed, since a file cannot hold such a mixture."""
    return names.map(str) if "mixed" in names.inferred_type else names


def _convertible(column: pd.Series, as_text: bool = False) -> pd.Series:
    """The column itself if Arrow can hold it, and otherwise its text."""
    if isinstance(column.dtype, pd.SparseDtype):
        return column.sparse.to_dense()
    if isinstance(column.dtype, pd.CategoricalDtype):
        kind = column.cat.categories.inferred_type
        plain = kind in ("string", "integer", "floating", "boolean", "empty")
        return column if plain else column.cat.rename_categories(column.cat.categories.to_flat_index().map(str))
    if as_text and isinstance(column.dtype, (pd.PeriodDtype, pd.IntervalDtype)):
        return column.astype("string")
    try:
        pa.array(column, from_pandas=True)
    except (pa.ArrowException, TypeError, OverflowError):  # Such as numbers mixed with words.
        return column.astype("string")
    return column


def _to_arrow(column: pd.Series) -> pa.ChunkedArray:
    if isinstance(column.dtype, pd.StringDtype):
        array = pa.array(column.array)
    else:
        array = pa.array(_convertible(column), from_pandas=True)
    if pa.types.is_decimal(array.type) and column.dtype == object and array.type.precision < 38:
        array = array.cast(pa.decimal128(38, array.type.scale))  # Python's decimals have no limit.
    return array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array])

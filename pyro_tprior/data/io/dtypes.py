"""Gives the model's answers, which are all floats, the Arrow types that the columns had in training.

A run saves these facts about each modelled column, as far as they apply:
    arrow: its type, unless that is text.
    ordered: present for a categorical.
    decimal: on the first column, the mark with which the table's text wrote numbers.
    not_gaps: for a category, the words such as "none" that are not gaps in it, whether or not it holds them.
    pandas, category_type, label, axis: its dtype in a DataFrame, and what `frames.describe` adds.
    date, amount: the facts of `date_steps` or `amounts`.
None of them holds a level. Three more may be added when they are used:
    whole: the model gives whole numbers.
    exact: the values are the user's own, so that a type which would round them will not do.
    cells: the fresh ids of new rows, among which the values are positions.
"""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from . import amounts, contents, date_steps
from .levels import PLACEHOLDER, are_truths
from .type_names import parse_type

Facts = dict[str, Any]


def describe(column: pa.ChunkedArray, levels: list[str] | None, is_typed: bool) -> Facts:
    kind, facts = column.type, {}
    if pa.types.is_dictionary(kind):
        kind, facts = kind.value_type, {"ordered": kind.ordered} if levels else {}
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        return facts | ({} if is_typed or not levels else _spelled_type(levels))
    return facts | ({"arrow": str(kind)} if parse_type(str(kind)) else {})


def to_arrow(
    values: np.ndarray, levels: list[str] | None, facts: Facts, extremes: np.ndarray, as_text: bool = False
) -> pa.Array:
    """Some of a column's values in its training type, or in a wider one if its `extremes` need that.

    NaN becomes a gap. So does the code of a rare level, unless the levels are text and can take the placeholder.
    """
    if "date" in facts:
        return date_steps.to_cells(values, facts["date"], as_text)
    if "amount" in facts:
        return amounts.to_cells(values, facts["amount"])
    if "cells" in facts:
        return facts["cells"].take(values.astype(np.int64))
    if levels is not None:
        typed = typed_levels(levels, facts)
        if contents.is_text(typed) and extremes[-1] >= len(levels):
            levels = levels if PLACEHOLDER in levels else [*levels, PLACEHOLDER]
            values = np.where(values >= len(typed), levels.index(PLACEHOLDER), values)
            typed = pa.array(levels, pa.string())
        if "ordered" in facts:
            return pa.DictionaryArray.from_arrays(as_codes(values, levels), typed, ordered=facts["ordered"])
        return typed.take(as_codes(values, levels))
    kind = parse_type(facts.get("arrow", "int64"))
    if kind is None or ((pa.types.is_integer(kind) or pa.types.is_boolean(kind)) and not facts.get("whole")):
        return pa.array(values, from_pandas=True)
    kind = widened(kind, extremes)
    if facts.get("exact") and not pa.types.is_boolean(kind):
        shown = nearest(extremes, kind).to_numpy(zero_copy_only=False).astype(str)
        kind = kind if np.array_equal(shown.astype(float), extremes) else pa.float64()
    return nearest(values, kind)


def as_codes(values: np.ndarray, levels: list[str]) -> pa.Array:
    """Positions among the levels, with null for a gap or an unknown level."""
    return pa.array(values, mask=~(values < len(levels))).cast(pa.int32())


def typed_levels(levels: list[str], facts: Facts) -> pa.Array:
    text = pa.array(levels, pa.string())
    with suppress(pa.ArrowException):
        return text.cast(parse_type(facts.get("arrow", "string")))
    return text


def typed_ids(text: pa.Array, facts: Facts) -> pa.Array:
    """Fresh ids in their column's type, or in a wider one. Those that no number can stand for stay text."""
    for kind in (facts["arrow"], "int64") if "arrow" in facts else ():
        with suppress(pa.ArrowException):
            if (typed := text.cast(parse_type(kind))).cast(pa.int64()).equals(text.cast(pa.int64())):
                return typed
    return text


def widened(kind: pa.DataType, values: np.ndarray) -> pa.DataType:
    """The numeric type if its range takes in these values, and otherwise the first wider one whose range does."""
    low, high = (float(extreme.reduce(values, initial=0)) for extreme in (np.fmin, np.fmax))

    def holds(each: pa.DataType) -> bool:
        if pa.types.is_decimal(each):
            return max(-low, high) * 10.0**each.scale + 0.5 < 10.0**each.precision * (1 - 1e-14)
        if pa.types.is_floating(each):
            return max(-low, high) <= float(np.finfo(each.to_pandas_dtype()).max)
        least = -(2 ** (each.bit_width - 1)) if pa.types.is_signed_integer(each) else 0
        return least <= float(np.round(low)) and float(np.round(high)) < least + 2**each.bit_width

    if pa.types.is_decimal(kind):
        wider = [pa.decimal128(38, kind.scale)]
    elif pa.types.is_floating(kind):
        wider = [pa.float32()]
    else:
        wider = [each for each in (pa.int16(), pa.int32()) if each.bit_width > kind.bit_width] + [pa.int64()]
    return next(filter(holds, [kind, *wider]), pa.float64())


def nearest(values: np.ndarray, kind: pa.DataType) -> pa.Array:
    """The values, rounded to a numeric type whose range takes them in. NaN becomes a gap."""
    gaps = np.isnan(values)
    values = np.where(gaps, 0, np.asarray(values, float))
    if pa.types.is_decimal(kind):
        return pc.cast(pa.array(values, mask=gaps), kind, safe=False)
    if not pa.types.is_floating(kind):
        values = values >= 0.5 if pa.types.is_boolean(kind) else values.round()
    return pa.array(values.astype(kind.to_pandas_dtype()), mask=gaps)


def _spelled_type(levels: list[str]) -> Facts:
    """The type that a text file's levels stand for."""
    if are_truths(levels):
        return {"arrow": "bool"}
    return {"arrow": "int64"} if contents.count(pa.array(levels), r"0|-?[1-9]\d{0,17}") == len(levels) else {}

"""Gives the model's answers, which are all floats, the Arrow types that the columns had in training.

A run saves these facts about each modelled column, as far as they apply:
    arrow: its type, unless that is text.
    ordered: present for a categorical.
    decimal: on the first column, the mark with which the table's text wrote numbers.
    pandas, categories, label, axis: its dtype in a DataFrame, and what `frames.describe` adds.
`whole` is added when they are used, and says that the model gives whole numbers.
"""

import re
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from . import contents
from .levels import are_truths

Facts = dict[str, Any]


def describe(column: pa.ChunkedArray, levels: list[str] | None, is_typed: bool) -> Facts:
    kind, facts = column.type, {}
    if pa.types.is_dictionary(kind):
        kind, facts = kind.value_type, {"ordered": kind.ordered} if levels else {}
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        return facts | ({} if is_typed or not levels else _spelled_type(levels))
    return facts | ({"arrow": str(kind)} if _parse(str(kind)) else {})


def to_arrow(values: np.ndarray, levels: list[str] | None, facts: Facts) -> pa.Array:
    """Fractions stay fractions, even in a column that was of integers."""
    if levels is not None:
        codes, typed = pa.array(values, mask=values >= len(levels)).cast(pa.int32()), typed_levels(levels, facts)
        if "ordered" in facts:
            return pa.DictionaryArray.from_arrays(codes, typed, ordered=facts["ordered"])
        return typed.take(codes)
    kind = _parse(facts.get("arrow", "int64"))
    if kind is None or ((pa.types.is_integer(kind) or pa.types.is_boolean(kind)) and not facts.get("whole")):
        return pa.array(values)
    return nearest(values, kind)


def typed_levels(levels: list[str], facts: Facts) -> pa.Array:
    text = pa.array(levels, pa.string())
    with suppress(pa.ArrowException):
        return text.cast(_parse(facts.get("arrow", "string")))
    return text


def nearest(values: np.ndarray, kind: pa.DataType) -> pa.Array:
    """The closest values that a numeric type can hold."""
    values = np.asarray(values, float)
    if pa.types.is_boolean(kind):
        return pa.array(values >= 0.5)
    if pa.types.is_decimal(kind):
        most = min(10.0**kind.precision * (1 - 1e-14), 10.0**kind.precision - 1) / 10.0**kind.scale
        return pc.cast(pa.array(values.clip(-most, most)), kind, safe=False)
    dtype = kind.to_pandas_dtype()
    if pa.types.is_integer(kind):
        limits = np.iinfo(dtype)
        return pa.array(values.round().clip(limits.min, np.floor(np.nextafter(limits.max + 1.0, 0))).astype(dtype))
    return pa.array(values.clip(float(np.finfo(dtype).min), float(np.finfo(dtype).max)).astype(dtype))


def _spelled_type(levels: list[str]) -> Facts:
    """The type that a text file's levels stand for."""
    if are_truths(levels):
        return {"arrow": "bool"}
    return {"arrow": "int64"} if contents.count(pa.array(levels), r"0|-?[1-9]\d{0,17}") == len(levels) else {}


def _parse(name: str) -> pa.DataType | None:
    if found := re.fullmatch(r"(decimal\d+)\((\d+), (-?\d+)\)", name):
        return getattr(pa, found[1])(int(found[2]), int(found[3]))
    if found := re.fullmatch(r"timestamp\[(\w+), tz=(.+)\]", name):
        return pa.timestamp(found[1], found[2])
    with suppress(ValueError):
        return pa.type_for_alias(name)
    return None

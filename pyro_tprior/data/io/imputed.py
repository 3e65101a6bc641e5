"""Puts imputed values into the gaps of a column, and leaves its other cells and its type as they came."""

from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from . import contents, dtypes, numbers
from .table import Table

# Takes some rows of the column, their values with the gaps filled, and where the gaps were.
Filler = Callable[[pa.ChunkedArray, np.ndarray, np.ndarray], pa.Array]

_FLOAT_DIGITS = 15
AS_WRITTEN = pa.struct([("as written", pa.string())])  # Numbers that a text file is to have digit for digit.


def for_levels(column: pa.ChunkedArray, levels: list[str], facts: dtypes.Facts, retype: bool) -> Filler:
    """With `retype`, text that spells truths or integers becomes them."""
    typed = dtypes.typed_levels(levels, facts)
    is_empty = column.null_count == len(column) and not pa.types.is_dictionary(column.type)
    if (retype or is_empty) and not (contents.is_text(column) and contents.is_text(typed)):
        return lambda given, values, gaps: dtypes.to_arrow(values, levels, facts)
    fills, kind = pa.array(levels, pa.string()), contents.decoded(column[:0]).type
    with suppress(pa.ArrowException):  # If the levels do not fit the column's type, both become text.
        fills = (fills if contents.is_text(contents.decoded(column[:0])) else typed).cast(kind)

    def fill(given: pa.ChunkedArray, values: np.ndarray, gaps: np.ndarray) -> pa.Array:
        new = fills.take(np.where(gaps, values, 0).astype(int))
        return pc.if_else(gaps, new, contents.decoded(given).cast(fills.type))

    if not pa.types.is_dictionary(column.type):
        return fill
    own = pc.unique(pa.chunked_array([part.dictionary.cast(fills.type) for part in column.chunks]))
    index_type = column.type.index_type
    if len(pc.unique(pa.chunked_array([own, fills]))) > np.iinfo(index_type.to_pandas_dtype()).max:
        index_type = pa.int32()

    def fill_categorical(given: pa.ChunkedArray, values: np.ndarray, gaps: np.ndarray) -> pa.Array:
        dictionary = pc.unique(pa.chunked_array([own, fills.take(np.unique(values[gaps]).astype(int))]))
        codes = pc.index_in(fill(given, values, gaps), dictionary).cast(index_type)
        return pa.DictionaryArray.from_arrays(codes.combine_chunks(), dictionary, ordered=column.type.ordered)

    return fill_categorical


def for_numbers(column: pa.ChunkedArray, table: Table, filled: np.ndarray, as_text: bool) -> Filler:
    """`filled` are all the column's values, and `as_text` says that they go to a text file."""
    sample = contents.decoded(column[:1000])
    if contents.is_text(sample) and (table.is_typed or as_text):

        def fill_text(given: pa.ChunkedArray, values: np.ndarray, gaps: np.ndarray) -> pa.Array:
            given, new = contents.decoded(given), pa.array(values, pa.float64()).cast(pa.string())
            if not as_text:
                return pc.if_else(gaps, pc.replace_substring(new, ".", table.style.mark).cast(given.type), given)
            given = pc.utf8_trim_whitespace(given.cast(pa.string()))
            if table.style != numbers.Style():
                given = numbers.plain_text(given, table.style)
            return pc.make_struct(pc.if_else(gaps, new, given), field_names=[AS_WRITTEN[0].name])

        return fill_text
    if contents.is_text(sample):
        return _for_spelled_numbers(column, table.style, filled)
    if pa.types.is_null(sample.type) or not contents.is_numeric(sample):  # It is all gaps.
        return lambda given, values, gaps: pa.array(values)
    wide = pa.float32() if pa.types.is_float16(sample.type) else sample.type  # Arrow cannot choose among halves.

    def fill(given: pa.ChunkedArray, values: np.ndarray, gaps: np.ndarray) -> pa.Array:
        new = dtypes.nearest(np.where(gaps, values, 0), sample.type)
        return pc.if_else(gaps, new.cast(wide), contents.decoded(given).cast(wide)).cast(sample.type)

    return fill


def _for_spelled_numbers(column: pa.ChunkedArray, style: numbers.Style, filled: np.ndarray) -> Filler:
    """A text file's numbers become integers if they are written so, and decimals if a float would change them."""
    largest = np.abs(filled).max()
    if largest > 1e9 and (exact := _exact_type(numbers.plain_text(column, style), largest)):
        decimal = pa.decimal128(38, getattr(exact, "scale", 0))
        return lambda given, values, gaps: pc.if_else(
            gaps, dtypes.nearest(values, decimal), numbers.plain_text(given, style).cast(decimal)
        ).cast(exact)
    whole = largest < 2**53 and not (filled % 1).any()
    if whole and not pc.any(pc.match_substring(column[:1000], style.mark)).as_py():
        return lambda given, values, gaps: pa.array(values.astype(np.int64))
    return lambda given, values, gaps: pa.array(values)


def _exact_type(text: pa.ChunkedArray, largest: float) -> pa.DataType | None:
    long = text.filter(pc.greater(pc.binary_length(text), _FLOAT_DIGITS)).to_pylist()
    if largest > 1e27 or contents.count(text, r"-?\d+(\.\d{1,10})?") < len(text) - text.null_count:
        return None
    scale = pc.max(pc.binary_length(pc.replace_substring_regex(text, r"^-?\d+\.?", ""))).as_py()
    if not scale and long and largest < 2.0**63:
        return pa.int64()
    return None if all(Decimal(cell) == Decimal(repr(float(cell))) for cell in long) else pa.decimal128(38, scale)

"""Puts imputed values into the gaps of a column, and leaves its other cells as they came."""

from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from . import amounts, contents, date_steps, dtypes, numbers
from .table import Table

_FLOAT_DIGITS = 15
AS_WRITTEN = pa.struct([("as written", pa.string())])  # Numbers that a text file is to have digit for digit.


class Filler(NamedTuple):
    """How to fill one column. The model's values reach only its gaps, and all other cells come from the input."""

    guessed: Callable[[np.ndarray], pa.Array]  # The model's values, in the output's type.
    observed: Callable[[pa.ChunkedArray, np.ndarray], Any]  # The input's cells in that type, given how they were read.
    finish: Callable[[pa.Array], pa.Array] = lambda cells: cells

    def fill(self, given: pa.ChunkedArray, read: np.ndarray, values: np.ndarray) -> pa.Array:
        """The `given` cells, with `values` where they were `read` as gaps."""
        gaps, places = np.isnan(read), np.arange(len(read))
        places[gaps] = len(read) + np.arange(gaps.sum())
        observed = pa.chunked_array(self.observed(contents.decoded(given), read)).combine_chunks()
        return self.finish(pa.concat_arrays([observed, self.guessed(values[gaps])]).take(places))


def for_levels(
    table: Table, position: int, gaps: np.ndarray, guesses: np.ndarray, levels: list[str], facts: dict, as_text: bool
) -> Filler:
    """The filler of a category. `guesses` are the codes for its `gaps`, and `as_text` marks output to a text file."""
    column, typed = table.columns[position], dtypes.typed_levels(levels, facts)
    own = contents.decoded(column[:0])
    is_text, is_categorical = contents.is_text(own), pa.types.is_dictionary(column.type)
    if gaps.all() and not is_categorical and not (is_text and contents.is_text(typed)):
        return Filler(lambda codes: typed.take(dtypes.as_codes(codes, levels)), _nulls(typed.type))
    if is_text and not (table.is_typed or as_text or contents.is_text(typed)):
        with suppress(pa.ArrowException):  # A text file's truths or integers get their type, if all cells can.
            _parsed(pc.unique(column.filter(~gaps)), typed.type)
            return Filler(
                lambda codes: typed.take(dtypes.as_codes(codes, levels)),
                lambda given, read: _parsed(pc.if_else(np.isnan(read), None, given), typed.type),
            )
    used = np.unique(guesses[guesses < len(levels)]).astype(int)
    fills = (pa.array(levels, pa.string()) if is_text else typed).take(used)
    with suppress(pa.ArrowException):
        fills = fills.cast(own.type)

    def guessed(codes: np.ndarray) -> pa.Array:
        return fills.take(pc.index_in(dtypes.as_codes(codes, levels), pa.array(used, pa.int32())))

    def observed(given: pa.ChunkedArray, read: np.ndarray) -> pa.ChunkedArray:
        if table.is_typed and contents.is_text(fills) and not is_text:
            raise ValueError(
                f"column {table.names[position]!r} of {table.origin} holds {own.type}, which has no room for the "
                f"level {fills[-1].as_py()!r}: make it a column of text"
            )
        return given.cast(fills.type)

    def as_categorical(cells: pa.Array) -> pa.Array:
        known = pc.unique(pa.chunked_array([*(part.dictionary.cast(fills.type) for part in column.chunks), fills]))
        codes = pc.index_in(cells, known).cast(dtypes.widened(column.type.index_type, np.array([len(known)], float)))
        return pa.DictionaryArray.from_arrays(codes, known, ordered=column.type.ordered)

    return Filler(guessed, observed, as_categorical) if is_categorical else Filler(guessed, observed)


def for_written(table: Table, position: int, gaps: np.ndarray, facts: dict) -> Filler | None:
    """The filler of a column of dates, or of amounts as text. New cells are written like its own."""
    if "date" in facts:
        write = partial(date_steps.to_cells, facts=date_steps.like(table, position, facts["date"]))
    elif "amount" in facts and (own := amounts.like(table, position, facts["amount"])):
        write = partial(amounts.to_cells, facts=own)
    else:
        return None
    kind, own_type = write(np.zeros(1) * np.nan).type, contents.decoded(table.columns[position][:0]).type
    if gaps.all():
        return Filler(write, _nulls(kind))
    return Filler(lambda values: write(values).cast(own_type), lambda given, read: given)


def for_numbers(table: Table, position: int, read: np.ndarray, guesses: np.ndarray, as_text: bool) -> Filler:
    """The filler of a column of numbers, which was `read` as these. `guesses` are the values for its gaps."""
    column, style = table.columns[position], table.style
    own = contents.decoded(column[:0])

    def spelled(values: np.ndarray) -> pa.Array:
        return dtypes.nearest(values, pa.float64()).cast(pa.string())

    def as_written(given: pa.ChunkedArray, read: np.ndarray) -> pa.ChunkedArray:
        text = pc.utf8_trim_whitespace(given.cast(pa.string()))
        return text if style == numbers.Style() else numbers.plain_text(text, style)

    if not contents.is_text(own):
        if pa.types.is_null(own.type) or not contents.is_numeric(own):  # It is all gaps.
            return Filler(lambda values: dtypes.nearest(values, pa.float64()), _nulls(pa.float64()))
        kind = own.type if pa.types.is_boolean(own.type) else dtypes.widened(own.type, guesses)
        return Filler(lambda values: dtypes.nearest(values, kind), lambda given, read: given.cast(kind))
    if as_text:
        return Filler(spelled, as_written, lambda text: pa.StructArray.from_arrays([text], fields=list(AS_WRITTEN)))
    if table.is_typed:
        return Filler(
            lambda values: pc.replace_substring(spelled(values), ".", style.mark).cast(own.type),
            lambda given, read: given,
        )
    return _for_spelled_numbers(column, style, np.concatenate([read[~np.isnan(read)], guesses]))


def _for_spelled_numbers(column: pa.ChunkedArray, style: numbers.Style, filled: np.ndarray) -> Filler:
    """A text file's numbers become integers if they are written so, and decimals if a float would change them."""
    largest = np.abs(filled).max()
    if largest > 1e9 and (exact := _exact_type(numbers.plain_text(column, style), largest)):
        return Filler(
            lambda values: dtypes.nearest(values, exact),
            lambda given, read: numbers.plain_text(given, style).cast(exact),
        )
    whole = largest < 2**53 and not (filled % 1).any()
    kind = pa.int64() if whole and not pc.any(pc.match_substring(column[:1000], style.mark)).as_py() else pa.float64()
    return Filler(lambda values: dtypes.nearest(values, kind), lambda given, read: [dtypes.nearest(read, kind)])


def _exact_type(text: pa.ChunkedArray, largest: float) -> pa.DataType | None:
    """The type that keeps every digit of these numbers, if a float does not."""
    long = text.filter(pc.greater(pc.binary_length(text), _FLOAT_DIGITS)).to_pylist()
    if largest > 1e27 or contents.count(text, r"-?\d+(\.\d{1,10})?") < len(text) - text.null_count:
        return None
    scale = pc.max(pc.binary_length(pc.replace_substring_regex(text, r"^-?\d+\.?", ""))).as_py()
    if not scale and long and largest < 2.0**63:
        return pa.int64()
    return None if all(Decimal(cell) == Decimal(repr(float(cell))) for cell in long) else pa.decimal128(38, scale)


def _parsed(text: pa.Array, kind: pa.DataType) -> pa.Array:
    """Text as the values that it spells. It raises Arrow's error where that would change one, as from 007 to 7."""
    if contents.count(text, r"\s*\d\s*" if pa.types.is_boolean(kind) else r"\s*0\d+\s*"):
        raise pa.ArrowInvalid(f"these cells are not of type {kind}")
    return pc.replace_substring_regex(pc.utf8_trim_whitespace(text), r"\.0+$", "").cast(kind)


def _nulls(kind: pa.DataType) -> Callable[[pa.ChunkedArray, np.ndarray], Any]:
    return lambda given, read: [pa.nulls(len(given), kind)]

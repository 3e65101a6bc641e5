"""Reads a column of dates or times, whatever its type, as the clock on the wall and its offset from UTC."""

import datetime
import zoneinfo
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from . import contents, date_text
from .date_text import DAY, SECOND
from .table import Table

DAY_FIRST, MONTH_FIRST = "day-first", "month-first"
_ORDERS = {DAY_FIRST: "one", MONTH_FIRST: "two"}  # Each with the field that is then the day.
_MICROSECONDS = {"s": SECOND, "ms": 1000, "us": 1, "ns": 1e-3}
_USUAL_CENTURY = 1969
# Numbers that count from a day: their range, their unit, and that day. The first are a spreadsheet's.
_COUNTS = [(1e4, 1e5, DAY, -25_569 * DAY), (1e8, 1e10, SECOND, 0), (1e12, 1e13, 1000, 0)]


class UnreadableDateError(ValueError):
    def __init__(self, message: str, share: float) -> None:
        super().__init__(message)
        self.share = share  # Of the filled cells that are no dates.


class UnclearOrderError(ValueError):
    pass


class Moments(NamedTuple):
    clock: np.ndarray  # Microseconds since 1970 on the wall clock, with NaN for a gap.
    offsets: np.ndarray  # How far each is ahead of UTC, with NaN where the cell does not say.
    facts: dict[str, Any]  # What it takes to read more cells in the same way: `order`, `century` and `count`.

    def in_zone(self, zone: str | None) -> np.ndarray:
        """The clock in that time zone. A cell without an offset is taken to be there already."""
        if zone is None or np.isnan(self.offsets).all():
            return self.clock
        instants = self.clock - self.offsets
        return np.where(np.isnan(instants), self.clock, instants + offsets_at(instants, zone))


def read_column(table: Table, position: int, known: dict[str, Any] | None = None) -> Moments:
    """A table's column. Where its own cells leave the order of day and month open, the other columns may show it."""
    known = (known or {}) | ({"order": table.date_order} if table.date_order else {})
    place = f"{table.origin}, row {{}}, column {table.names[position]!r}"
    try:
        return read(table.columns[position], known, place)
    except UnclearOrderError:
        heads = (column[:20_000] for column in table.columns if contents.is_text(column))
        texts = (date_text.tidy(head).drop_null().unique() for head in heads if date_text.share_of_dates(head[:200]))
        if len(orders := {order for text in texts for order in _orders(date_text.fields_of(text))}) != 1:
            raise
        return read(table.columns[position], known | {"order": orders.pop()}, place)


def read(column: pa.ChunkedArray, known: dict[str, Any], place: str) -> Moments:
    """`known` are the facts of cells that were read before. `place` names a cell, with {} for its row."""
    column, unknown = contents.decoded(column), np.full(len(column), np.nan)
    kind = column.type
    if column.null_count == len(column):
        return Moments(unknown, unknown, {})
    if contents.is_text(column) and known.get("arrow", "").startswith("duration"):
        import pandas as pd

        column = pa.chunked_array([pa.array(pd.to_timedelta(date_text.tidy(column).to_pandas()))])
    elif is_period(kind):
        column = pa.chunked_array([pa.array(column.to_pandas().dt.start_time)])
    elif pa.types.is_date(kind):
        column = column.cast(pa.timestamp("s"), safe=False)
    if pa.types.is_temporal(kind := column.type) and not pa.types.is_interval(kind):
        ticks = column.cast(pa.int32() if pa.types.is_time32(kind) else pa.int64())
        micro = _floats(pc.divide(ticks, 1000)) if kind.unit == "ns" else _floats(ticks) * _MICROSECONDS[kind.unit]
        offsets = offsets_at(micro, kind.tz) if getattr(kind, "tz", None) else unknown
        return Moments(micro + np.nan_to_num(offsets), offsets, {})
    try:
        is_whole = pa.types.is_floating(kind) and not (_floats(column) % 1 > 0).any()
        text = date_text.tidy(pc.if_else(pc.is_nan(column), None, column).cast(pa.int64()) if is_whole else column)
    except pa.ArrowException:
        raise UnreadableDateError(f"{place.replace('{}', '1', 1)}: it holds {kind}, not dates", 1.0) from None
    if (numbers := contents.as_floats(text)) is not None:
        values = _floats(numbers)
        low, high = np.fmin.reduce(values), np.fmax.reduce(values)
        for least, most, unit, origin in _COUNTS:
            if least <= low and high < most:
                return Moments(np.round(values * unit + origin, -3), unknown, {"count": [unit, origin]})
        text = pc.replace_substring_regex(text, r"\.0+$", "")
    elif not contents.count(text, r".{0,9}"):
        with suppress(pa.ArrowInvalid):  # ISO 8601 needs no search for its fields.
            text[:64].cast(pa.timestamp("us"))
            return Moments(_floats(text.cast(pa.timestamp("us")).cast(pa.int64())), unknown, {})
    return _read_text(column, text, known, place)


def _read_text(column: pa.ChunkedArray, text: pa.ChunkedArray, known: dict[str, Any], place: str) -> Moments:
    cells = text.drop_null().unique()
    rows, fields = pc.fill_null(pc.index_in(text, cells), len(cells)).to_numpy(), date_text.fields_of(cells)
    century, order = known.get("century") or date_text.first_year(fields), known.get("order")
    clocks = {each: date_text.clock_of(fields, each == DAY_FIRST, century or _USUAL_CENTURY) for each in _ORDERS}
    if order is None and not np.isnan(fields["one"]).all():
        order = min(_ORDERS, key=lambda each: np.isnan(clocks[each]).sum())
        differ = np.abs(clocks[DAY_FIRST] - clocks[MONTH_FIRST]) > 0
        if differ.any() and not _orders(fields) and not np.isnan(clocks[order]).any():
            row = int(np.append(differ, False)[rows].argmax())
            raise UnclearOrderError(
                f"{place.replace('{}', str(row + 1), 1)}: cannot tell whether {str(column[row])!r} starts with the day "
                f"or the month. Pass --date-order {DAY_FIRST} or --date-order {MONTH_FIRST}"
            )
    clock = clocks[order or DAY_FIRST]
    if (is_bad := np.append(np.isnan(clock), False)[rows]).any():
        row = int(is_bad.argmax())
        other = next((each for each in _ORDERS if not np.isnan(clocks[each][rows[row]])), None)
        advice = f"Write it like 2024-12-31{f', or pass --date-order {other} if all cells are so' if other else ''}"
        message = f"{place.replace('{}', str(row + 1), 1)}: {str(column[row])[:80]!r} is not a date. {advice}"
        raise UnreadableDateError(message, is_bad.sum() / (len(text) - text.null_count))
    facts = {"order": order if not np.isnan(fields["one"]).all() else None, "century": century}
    clock, offsets = (np.append(each, np.nan)[rows] for each in (clock, fields["zone"]))
    return Moments(clock, offsets, {name: fact for name, fact in facts.items() if fact})


def _orders(fields: date_text.Fields) -> list[str]:
    """The orders that some cell has for certain."""
    return [order for order, day in _ORDERS.items() if (fields[day] > 12).any()]


def read_one(value: Any, known: dict[str, Any], subject: str) -> Moments:
    """A date that the user has typed or passed. `subject` says what it is for."""
    value = value.start_time if hasattr(value, "start_time") else value
    is_typed = isinstance(value, (datetime.date, datetime.time, datetime.timedelta))
    if isinstance(value, (np.datetime64, np.timedelta64)):
        value, is_typed = value.astype(f"{value.dtype.kind}8[us]").item(), True
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value)
    with suppress(pa.ArrowException):
        moments = read(pa.chunked_array([pa.array([value if is_typed else text], from_pandas=True)]), known, subject)
        if not np.isnan(moments.clock[0]):
            return moments
    raise ValueError(f"{subject}: {value!r} is not a date. Write it like 2024-12-31")


def is_date(column: pa.ChunkedArray) -> bool:
    """Whether the column's type, or most of its filled cells, are dates or times."""
    if contents.is_text(column):
        return date_text.share_of_dates(column) > 0.5
    return pa.types.is_temporal(column.type) or is_period(column.type)


def is_period(kind: pa.DataType) -> bool:
    return getattr(kind, "extension_name", None) == "pandas.period"


def offsets_at(instants: np.ndarray, zone: str) -> np.ndarray:
    """How far the zone's clocks are ahead of UTC at each instant."""
    return _floats(pc.local_timestamp(_stamps(instants, zone)).cast(pa.int64())) - instants


def instants_of(clock: np.ndarray, zone: str) -> np.ndarray:
    """When the zone's clocks show these times. A time that they skip moves on, and one that recurs is the first."""
    return _floats(pc.assume_timezone(_stamps(clock), zone, ambiguous="earliest", nonexistent="latest").cast("int64"))


def zone_of(moments: Moments, kind: pa.DataType) -> str | None:
    """The column's time zone. For text, one that has the offsets of its cells, or else the commonest offset."""
    if getattr(kind, "tz", None) or np.isnan(moments.offsets).all():
        return getattr(kind, "tz", None)
    rows = np.flatnonzero(~np.isnan(moments.offsets))
    offsets, instants = moments.offsets[rows], (moments.clock - moments.offsets)[rows]
    distinct, firsts, counts = np.unique(offsets, return_index=True, return_counts=True)
    for zone in sorted(zoneinfo.available_timezones()) if len(distinct) == 2 else ():
        with suppress(pa.ArrowException):
            if all((offsets_at(instants[some], zone) == offsets[some]).all() for some in (firsts, slice(999), ...)):
                return zone
    minutes = int(distinct[counts.argmax()] // (60 * SECOND))
    return f"{'-' if minutes < 0 else '+'}{abs(minutes) // 60:02}:{abs(minutes) % 60:02}"


def _stamps(micro: np.ndarray, zone: str | None = None) -> pa.Array:
    return pa.array(np.nan_to_num(micro).astype(np.int64), pa.timestamp("us", zone), mask=np.isnan(micro))


def _floats(column: pa.Array) -> np.ndarray:
    return np.asarray(column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))

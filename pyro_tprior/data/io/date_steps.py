"""A modelled date is a whole number of steps since 1970 on the wall clock. This takes cells to those numbers and back.

A run saves these facts about such a column, as far as they apply:
    step: the seconds in a step, which is a day at most.
    grid: for months, quarters or years, how many months each has, and the day that stands for it (0 for its last).
    is_day: False for a time of day or a duration, which count from 0.
    zone: the time zone of the wall clock.
    order, century, count: how its text or numbers were read.
    arrow, period, spelling, words: how its cells are written.
"""

import datetime
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..units import MIN_UNITS
from . import contents, date_text, dates
from .date_text import DAY, SECOND
from .table import Table
from .type_names import parse_type

Facts = dict[str, Any]
_STEPS = DAY, 3600 * SECOND, 60 * SECOND, SECOND, 1000, 1
_FORM = "arrow", "period", "spelling", "words", "count"
_SPELLING_CELLS, _ROWS_A_STRAY = 300, 50
_YEARS_1_TO_9999, _NANOSECOND_RANGE = (-719_162 * DAY, 2_932_897 * DAY - SECOND), (-106_751 * DAY, 106_751 * DAY)


def describe(table: Table, position: int) -> tuple[Facts, np.ndarray]:
    """The facts of a training column, and its values."""
    moments, column = dates.read_column(table, position), contents.decoded(table.columns[position])
    if np.isnan(moments.clock).all():
        return {}, moments.clock
    form, zone = _form(column, moments), dates.zone_of(moments, column.type)
    clock, spelling = moments.in_zone(zone), form.get("spelling", "{year")
    is_day = "{year" in spelling and not (pa.types.is_time(column.type) or pa.types.is_duration(column.type))
    shows_days = "{day" in spelling or "spelling" not in form
    facts = _resolution(clock[~np.isnan(clock)], is_day, shows_days) | {"is_day": is_day, "zone": zone}
    return facts | moments.facts | form, _steps(clock, facts)


def read(table: Table, position: int, facts: Facts) -> np.ndarray:
    """A column's values for a model that has these facts. A finer time counts as the step that it falls in."""
    return _steps(dates.read_column(table, position, facts).in_zone(facts["zone"]), facts)


def read_one(value: Any, facts: Facts, name: str, later: int = 0) -> tuple[float, float]:
    """The first and the last step that a user's date covers: "2024-03" is all of March. `later` moves both on."""
    start = end = dates.read_one(value, facts, f"the value for {name!r}").in_zone(facts["zone"])
    if hasattr(value, "end_time"):
        end = dates.read_one(value.end_time, facts, name).clock
    elif isinstance(value, (str, int)) or type(value) is datetime.date:
        has = {
            field for field, cell in date_text.fields_of(pa.array([str(value).strip().lower()])).items() if cell >= 0
        }
        if "year" in has and "hour" not in has:
            months = 1 if "month" in has else 3 if "quarter" in has else 12
            end = start + DAY if has & {"day", "one"} else date_text.month_start(date_text.month_of(start) + months)
            end = end - 1
    return float(_steps(start, facts, later)[0]), float(_steps(end, facts, later)[0])


def _steps(clock: np.ndarray, facts: Facts, later: int = 0) -> np.ndarray:
    if "grid" not in facts:
        return clock // round(facts["step"] * SECOND) + later
    size, day = facts["grid"]
    return date_text.month_start((date_text.month_of(clock) // size + later + (not day)) * size) // DAY + day - 1


def _clock(values: np.ndarray, facts: Facts) -> np.ndarray:
    """Microseconds since 1970 on the wall clock, at the nearest step or day of the grid."""
    if "grid" in facts:
        size, day = facts["grid"]
        values = _steps((values.clip(-1e7, 1e7) + 1 - day + 15 * size) * DAY, facts, -(not day))
    return values.round() * round(facts["step"] * SECOND)


def like(table: Table, position: int, facts: Facts) -> Facts:
    """The model's facts, but for writing into this column, which may have another type or spelling."""
    column = contents.decoded(table.columns[position])
    moments = dates.read_column(table, position, facts)
    if np.isnan(moments.clock).all() and not (pa.types.is_temporal(column.type) or dates.is_period(column.type)):
        return facts
    if contents.is_text(column) and facts.get("arrow", "").startswith("duration"):
        return facts | {"spelling": "duration"}
    own = {name: fact for name, fact in facts.items() if name not in _FORM} | _form(column, moments)
    return own | {"zone": facts["zone"] or dates.zone_of(moments, column.type)}


def to_cells(values: np.ndarray, facts: Facts, as_text: bool = False) -> pa.Array:
    """The values as cells like the training column's. With `as_text`, typed dates get no more digits than they need."""
    gaps, kind = np.isnan(values), parse_type(facts.get("arrow", "string")) or pa.string()
    low, high = _NANOSECOND_RANGE if getattr(kind, "unit", "") == "ns" else _YEARS_1_TO_9999
    if not (facts["is_day"] or pa.types.is_duration(kind)):
        low, high = 0, DAY - round(facts["step"] * SECOND)
    clock = instants = _clock(np.nan_to_num(values), facts).clip(low, high)
    if facts["zone"]:
        instants = dates.instants_of(clock, facts["zone"])
        clock = instants + dates.offsets_at(instants, facts["zone"])
    if "count" in facts:
        return _cast(pa.array((clock - facts["count"][1]) / facts["count"][0], mask=gaps), kind)
    if facts.get("spelling") == "duration":
        return pa.array(np.char.add((clock / SECOND).astype(str), "s"), mask=gaps)
    if spelling := facts.get("spelling") or (as_text and pa.types.is_timestamp(kind) and _iso(facts)):
        _, firsts, places = np.unique(instants, return_index=True, return_inverse=True)
        text = date_text.spelled(clock[firsts], (clock - instants)[firsts], spelling, facts.get("words", {}))
        text = pa.array(text, pa.string()).take(pa.array(places, mask=gaps))
        return _cast(text, kind) if "spelling" in facts else text
    ticks = pa.array((instants if getattr(kind, "tz", None) else clock).astype(np.int64), mask=gaps)
    if "period" in facts:
        return pa.array(ticks.cast(pa.timestamp("us")).to_pandas().dt.to_period(facts["period"]))
    if pa.types.is_duration(kind):
        return ticks.cast(pa.duration("us")).cast(kind, safe=False)
    return ticks.cast(pa.time64("us") if pa.types.is_time(kind) else pa.timestamp("us")).cast(kind, safe=False)


def _cast(cells: pa.Array, kind: pa.DataType) -> pa.Array:
    with suppress(pa.ArrowInvalid):  # The type may be too narrow.
        return cells.cast(kind)
    return cells


def _iso(facts: Facts) -> str:
    step, day = facts["step"], "{year:04}-{month:02}-{day:02}"
    time = " {hour:02}:{minute:02}:{second:02}" + ".{fraction:.6}" * (step < 1) + "{zone}" * bool(facts["zone"])
    return day + time if step < 86_400 or facts["zone"] else day


def _resolution(clock: np.ndarray, is_day: bool, shows_days: bool) -> Facts:
    """The coarsest step that the times keep. In a long column, one or two that are finer have no say."""
    strays = min(MIN_UNITS - 1, len(clock) // _ROWS_A_STRAY)
    step = next(step for step in _STEPS[not is_day :] if np.count_nonzero(clock % step) <= strays)
    if step == DAY and (len(clock := np.unique(clock // DAY) * DAY) >= MIN_UNITS or not shows_days):
        months = date_text.month_of(clock)
        days = (clock - date_text.month_start(months)) // DAY + 1
        is_last = bool((date_text.month_of(clock + DAY) > months).all())
        if is_last or days.min() == days.max() <= 28:
            size = next(size for size in (12, 3, 1) if not ((months + is_last) % size).any())
            return {"step": DAY // SECOND, "grid": [size, 0 if is_last else int(days[0])]}
    return {"step": step // SECOND or step / SECOND}


def _form(column: pa.ChunkedArray, moments: dates.Moments) -> Facts:
    if dates.is_period(column.type):
        return {"period": column.type.freq}
    form = {"arrow": str(column.type)} | ({"count": moments.facts["count"]} if "count" in moments.facts else {})
    if pa.types.is_temporal(column.type) or "count" in form:
        return form
    rows = np.flatnonzero(~np.isnan(moments.clock))
    cells = column.take(rows[:: len(rows) // _SPELLING_CELLS + 1])
    cells = cells if contents.is_text(cells) else cells.cast(pa.int64()).cast(pa.string())
    text = pc.replace_substring_regex(cells, r"^\s*(\d+)\.0+\s*$", r"\1").to_pylist()
    return form | date_text.spelling_of(text, moments.facts.get("order") == dates.DAY_FIRST)

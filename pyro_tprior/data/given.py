"""Reads a condition, such as {"JPM": (None, -0.08), "line": "fire"}."""

import difflib
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from .io.listing import listed
from .schema import Schema


class Condition(NamedTuple):
    row: np.ndarray  # One row with the exact values, and NaN elsewhere.
    choices: dict[int, np.ndarray]  # For other columns, a line (low, high) for each range that the cell may lie in.


@dataclass(frozen=True)
class Excluded:
    """An end of a range that is itself outside it."""

    value: Any


def column_names(schema: Schema) -> list[str]:
    return schema.columns or [f"x{index}" for index in range(schema.features)]


def locate_column(key: Any, columns: list[str] | None, count: int, carried: Mapping[str, str], use: str) -> int:
    """A modelled column's index. An array's columns go by their position, or by the names x0, x1 and so on."""
    name, names = str(key).strip(), columns or [f"x{index}" for index in range(count)]
    name = f"x{name}" if not columns and name.isdecimal() else name
    if name in carried:
        raise ValueError(f"{name!r} cannot {use}, because the model only carries it ({carried[name]})")
    if name not in names:
        close = difflib.get_close_matches(name, names, 1)
        hint = f"did you mean {close[0]!r}?" if close else f"its columns are {listed(names)}"
        raise ValueError(f"the model has no column {name!r}: {hint}")
    return names.index(name)


def read_condition(schema: Schema, given: Mapping[Any, Any], possible: bool = True) -> Condition:
    """A tuple is a range that includes its ends, with None for an open one. A list or a set gives alternatives.

    An input may be a gap or a new level. Unless the values must be `possible`, a column's bounds are not checked.
    """
    names, condition = column_names(schema), Condition(np.full((1, schema.features), np.nan), {})
    lacking = {index: names[index] for index in schema.inputs}
    for key, value in given.items():
        name = names[index := locate_column(key, schema.columns, schema.features, schema.carried, "be given")]
        lacking.pop(index, None)
        if not isinstance(value, (tuple, list, set, frozenset, range)) and not getattr(value, "ndim", 0):
            condition.row[0, index] = _exact(schema, index, value, possible)
        elif index in schema.inputs:
            raise ValueError(f"{name!r} is an input, so it needs one value and not {value!r}")
        elif isinstance(value, tuple):
            condition.choices[index] = np.array([_range(schema, name, value)])
        elif len(value):
            values = np.unique([_exact(schema, index, each, possible) for each in value])
            condition.choices[index] = values[:, None].repeat(2, 1)
        else:
            raise ValueError(f"the set of values for {name!r} is empty")
    if lacking:
        raise ValueError(
            f"this run models its targets given its inputs, so it needs a value in `given` for "
            f"{listed(list(lacking.values()))}. To draw the targets of whole rows, use impute with draws"
        )
    return condition


def _exact(schema: Schema, index: int, value: Any, possible: bool) -> float:
    name, is_input = column_names(schema)[index], index in schema.inputs
    if is_input and (value is None or str(value) in ("nan", "<NA>", "NaT")):
        return math.nan
    cell = (
        _level(name, value, schema.levels[name], is_input) if name in schema.levels else _span(schema, name, value)[0]
    )
    if possible and not is_input and (reason := schema.refusal(index, cell)):
        raise ValueError(f"{name!r} cannot be {value}: {reason}")
    return cell


def _range(schema: Schema, name: str, ends: tuple) -> tuple[float, float]:
    if name in schema.levels or len(ends) != 2:
        raise ValueError(f"a tuple for {name!r} is a range (low, high) of numbers. For a set of values, give a list")

    def limit(end: Any, side: int) -> float:
        outward = (-math.inf, math.inf)[side]
        if isinstance(end, Excluded):
            return _span(schema, name, end.value, -1 if side else 1)[1 - side]
        return outward if end is None or (isinstance(end, Real) and end == outward) else _span(schema, name, end)[side]

    if (low := limit(ends[0], 0)) > (high := limit(ends[1], 1)):
        start, end = (each.value if isinstance(each, Excluded) else each for each in ends)
        raise ValueError(f"the range for {name!r} is empty: it runs from {start} down to {end}")
    return low, high


def _level(name: str, value: Any, levels: list[str], may_be_new: bool) -> float:
    from .io.levels import codes_of

    (code,) = codes_of([str(value).strip()], levels)
    if not (code < len(levels) or may_be_new):
        raise ValueError(f"{name!r} has no level {str(value)!r}: its levels are {listed(levels)}")
    return code


def _span(schema: Schema, name: str, value: Any, later: int = 0) -> tuple[float, float]:
    """The lowest and the highest number that a value stands for. They differ for a day in a column of times.

    A `later` of 1 or −1 gives the next ones up or down.
    """
    facts = schema.types.get(name, {})
    if "date" in facts:
        from .io import date_steps

        return date_steps.read_one(value, facts["date"], name, later)
    number = math.nan
    with suppress(TypeError, ValueError):
        number = float(value)
    if math.isnan(number) and "amount" in facts:
        from .io import amounts

        with suppress(ValueError):
            number = amounts.read_one(str(value), facts["amount"])
    if not math.isfinite(number):
        raise ValueError(f"{name!r} cannot be {value!r}: it holds finite numbers")
    return (math.nextafter(number, later * math.inf) if later else number,) * 2

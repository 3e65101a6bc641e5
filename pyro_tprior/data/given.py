"""Reads a condition, such as {"JPM": -0.1}, as one row in which all other cells are missing."""

import difflib
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from .io.listing import listed
from .schema import Schema


def column_names(schema: Schema) -> list[str]:
    return schema.columns or [f"x{index}" for index in range(schema.features)]


def given_row(schema: Schema, given: Mapping[Any, Any]) -> np.ndarray:
    """An array's columns go by their position, or by the names x0, x1 and so on."""
    names = column_names(schema)
    row = np.full((1, len(names)), np.nan)
    for key, value in given.items():
        name = str(key).strip()
        name = f"x{name}" if not schema.columns and name.isdecimal() else name
        if name in schema.carried:
            raise ValueError(f"{name!r} cannot be given, because the model only carries it ({schema.carried[name]})")
        if name not in names:
            close = difflib.get_close_matches(name, names, 1)
            hint = f"did you mean {close[0]!r}?" if close else f"its columns are {listed(names)}"
            raise ValueError(f"the model has no column {name!r}: {hint}")
        index = names.index(name)
        row[0, index] = _level(name, value, schema.levels[name]) if name in schema.levels else _number(name, value)
        if reason := schema.refusal(index, row[0, index]):
            raise ValueError(f"{name!r} cannot be {value}: {reason}")
    return row


def _level(name: str, value: Any, levels: list[str]) -> float:
    from .io.levels import codes_of

    (code,) = codes_of([str(value).strip()], levels)
    if not code < len(levels):
        raise ValueError(f"{name!r} has no level {str(value)!r}: its levels are {listed(levels)}")
    return code


def _number(name: str, value: Any) -> float:
    try:
        if math.isfinite(number := float(value)):
            return number
    except (TypeError, ValueError):
        pass
    raise ValueError(f"{name!r} cannot be {value!r}: it holds finite numbers")

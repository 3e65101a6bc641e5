"""Reads the column or the index that says when each row happened."""

import copy
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from . import identifiers
from .dataset import Dataset
from .io import contents, dates, frames
from .io.date_text import SECOND
from .io.listing import listed
from .io.names import locate
from .io.table import Table, first_batch
from .values import read_values


@dataclass(frozen=True)
class Times:
    instants: np.ndarray  # Seconds since 1970 in UTC, or the plain numbers of a column such as a count of days.
    clock: np.ndarray | None  # Seconds since 1970 on the wall clock. It is None for plain numbers.
    name: str = ""
    facts: dict[str, Any] = field(default_factory=dict)  # How the dates were read, and their `zone`.

    def parse(self, value: Any) -> float:
        """The instant of a time that the user gives. One without a time zone is in that of the rows."""
        if self.clock is not None:
            moments = dates.read_one(value, self.facts, f"the time for {self.name!r}")
            return float(_instants(moments, self.facts["zone"])[0])
        try:
            if np.isfinite(number := float(value)):
                return number
        except (TypeError, ValueError):
            pass
        raise ValueError(f"{self.name!r} holds plain numbers, and {value!r} is not one")


def read_times(data: Dataset, name: str) -> Times:
    """The times in the column of this name or, failing that, in a DataFrame's index of this name."""
    table, position = _find(data, name.strip())
    column = contents.decoded(table.columns[position])
    head = first_batch(column)[:2000]
    if contents.is_numeric(head) and not (contents.is_text(head) and dates.is_date(head)):
        values = read_values(copy.copy(table), [position], [None], [{}], {}, True)[0][:, 0]
        _check_filled(table, position, values)
        are_months = values.max() < 1e6 and identifiers.are_packed_dates(100 * values + 1)  # Such as 202401.
        if not (are_months or identifiers.are_packed_dates(values)):
            return Times(values, None, name)
    moments = dates.read_column(table, position)
    _check_filled(table, position, moments.clock)
    zone = dates.zone_of(moments, column.type)
    return Times(_instants(moments, zone), moments.clock / SECOND, name, moments.facts | {"zone": zone})


def clock_in(instants: np.ndarray, zone: str) -> np.ndarray:
    return instants + dates.offsets_at(instants * SECOND, zone) / SECOND


def _find(data: Dataset, name: str) -> tuple[Table, int]:
    if (table := data.table) is None or not data.columns:
        raise ValueError(f"cannot take the time from {name!r}: {data.name} has no named columns")
    for each in [table, *([] if table.frame is None else [frames.index_table(table)])]:
        if (position := locate([name], each.names)[0]) is not None:
            return each, position
    raise ValueError(f"cannot take the time from {name!r}: the columns of {data.name} are {listed(table.names)}")


def _check_filled(table: Table, position: int, values: np.ndarray) -> None:
    for row in np.flatnonzero(~np.isfinite(values))[:1].tolist():
        cell = table.columns[position][row]
        raise ValueError(
            f"{table.origin}, row {row + 1}, column {table.names[position]!r}: the time is missing"
            f"{f' ({str(cell)!r})' if cell.is_valid and str(cell).strip() else ''}. Fill it in, or remove the row"
        )


def _instants(moments: dates.Moments, zone: str | None) -> np.ndarray:
    if zone is None:
        return moments.clock / SECOND
    own = moments.clock - moments.offsets
    return np.where(np.isnan(own), dates.instants_of(moments.clock, zone), own) / SECOND

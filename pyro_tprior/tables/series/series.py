"""A table's rows in the order of their times."""

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ...data import Dataset
from .timetable import Timetable, spacing

if TYPE_CHECKING:
    from ...data.times import Times

MIN_HISTORY = 10


class Series(NamedTuple):
    rows: Dataset  # From the earliest to the latest.
    order: np.ndarray  # Where each of them stood.
    times: "Times"  # In the order in which they stood.

    @classmethod
    def of(cls, data: Dataset, time: str, timetable: Timetable | None, least: int = MIN_HISTORY) -> "Series":
        """`timetable` is that of the run which the rows are for."""
        from ...data.times import clock_in, read_times

        times = read_times(data, time)
        order = times.instants.argsort(kind="stable")
        for place in np.flatnonzero(np.diff(times.instants[order]) == 0)[:1]:
            raise ValueError(
                f"{data.name}, rows {order[place] + 1} and {order[place + 1] + 1}: the time {time!r} is repeated. "
                "A series has one row for each time, so give each of several series a column of its own"
            )
        if len(data) < least:
            raise ValueError(
                f"the history is too short to start from: {data.name} has {len(data)} row(s), and it takes {least}"
            )
        if timetable and not timetable.suits(times.instants[order]):
            raise ValueError(
                f"the rows of {data.name} lie {spacing(times.instants[order]) / timetable.step:.3g} times as far apart "
                "as those that the run was trained on: resample them"
            )
        if timetable and timetable.zone and times.facts.get("zone") not in (None, timetable.zone):
            times = replace(times, clock=clock_in(times.instants, timetable.zone))
        data.survey  # noqa: B018 (it refuses infinite values)
        return cls(data.subset(order), order, times)

    @property
    def instants(self) -> np.ndarray:
        return self.times.instants[self.order]

    @property
    def clock(self) -> np.ndarray:
        """The times that rhythms follow: seconds on the wall clock, or plain numbers."""
        return self.instants if self.times.clock is None else self.times.clock[self.order]

    def unsorted(self, answers: np.ndarray) -> np.ndarray:
        return answers[self.order.argsort()]

"""A table's rows in the order of their times."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ...data import Dataset

if TYPE_CHECKING:
    from ...data.times import Times

DAY, WEEK = 86_400.0, 604_800.0
MIN_HISTORY = 10


class Series(NamedTuple):
    rows: Dataset  # From the earliest to the latest.
    order: np.ndarray  # Where each of them stood.
    times: "Times"  # In the order in which they stood.

    @classmethod
    def of(cls, data: Dataset, time: str, least: int = MIN_HISTORY) -> "Series":
        from ...data.times import read_times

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

    def next_clock(self, count: int) -> np.ndarray:
        """The times that follow. They skip what the series skips, such as nights and weekends."""
        clock = self.clock
        step = spacing(clock)
        period = next((each for each in (WEEK, DAY) if 2 * step < each <= (clock[-1] - clock[0]) / 2), None)
        if self.times.clock is None or period is None:
            return clock[-1] + step * np.arange(1, count + 1)
        size = round(period / step)
        slots = np.unique((((clock - clock[-1]) / step).round() - 1) % size) + 1
        cycles, places = np.divmod(np.arange(count), len(slots))
        return clock[-1] + step * (size * cycles + slots[places])


def spacing(clock: np.ndarray) -> float:
    return float(np.median(np.diff(clock)))

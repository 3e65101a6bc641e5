"""When a series has its rows: how far apart, in which time zone, and in which parts of the day or the week."""

from dataclasses import dataclass

import numpy as np

DAY, WEEK, YEAR = 86_400.0, 604_800.0, 365.2425 * 86_400.0
_USUAL_SHARE, _REGULAR_SHARE, _OTHER_SPACING = 0.25, 0.6, 3.0


@dataclass(frozen=True)
class Timetable:
    step: float
    is_regular: bool
    zone: str | None
    origin: float
    size: int  # The steps in a week or a day, or 1 if no part of those is skipped.
    spans: list[list[int]]  # The first of each run of those steps that has rows, and the one after its last.

    @classmethod
    def fit(cls, clock: np.ndarray, is_date: bool, zone: str | None) -> "Timetable":
        step, origin = spacing(clock), float(clock[0] % spacing(clock))
        is_regular = bool(np.mean(np.abs(np.diff(clock) / step - 1) < 0.15) >= _REGULAR_SHARE)
        periods = [each for each in (WEEK, DAY) if is_date and is_regular and 2 * step < each <= np.ptp(clock) / 2]
        size = round(periods[0] / step) if periods else 1
        counts = np.bincount(((clock - origin) / step).round().astype(int) % size, minlength=size)
        edges = np.flatnonzero(np.diff(counts >= _USUAL_SHARE * counts.max(), prepend=False, append=False))
        if is_date and 4 * WEEK <= step <= 1.1 * YEAR:  # Months differ in length.
            step = YEAR / round(YEAR / step)
        return cls(step, is_regular, zone, origin, size, edges.reshape(-1, 2).tolist())

    def suits(self, clock: np.ndarray) -> bool:
        return not self.is_regular or 1 / _OTHER_SPACING < spacing(clock) / self.step < _OTHER_SPACING

    def after(self, last: float, count: int) -> np.ndarray:
        """The times that follow. They skip what the series skips, such as nights and weekends."""
        slots = np.concatenate([np.arange(*span) for span in self.spans])
        ahead = np.sort((slots - round((last - self.origin) / self.step) - 1) % self.size) + 1
        cycles, places = np.divmod(np.arange(count), len(ahead))
        return last + self.step * (self.size * cycles + ahead[places])


def spacing(clock: np.ndarray) -> float:
    return float(np.median(np.diff(clock)))

"""Gives the model a date as its week, its weekday and its time of day, which no margin of the date itself shows."""

from dataclasses import dataclass

import numpy as np

from .rule import Rule, known_or, only
from .search import MIN_CASES, Search

_THURSDAY = 3  # 1 January 1970, counted from Monday.
_MIN_DAYS, _MIN_WEEKS, _MIN_DATES, _MAX_TIED = 3, 6, 20, 0.2


@dataclass
class Calendar(Rule):
    """The cells are a date, any earlier date that it counts from, and then the date's hidden parts.

    Attributes:
        parts: First "month", "week" or "day". Then perhaps "weekday", and "time" in the date's own steps.
        per_day: How many steps a day has, for each date.
        grid: For months, how many of them a period has, and the day that stands for it. 0 is its last.
    """

    parts: list[str]
    per_day: list[int]
    grid: list[int] | None

    def solved(self, cells: np.ndarray) -> np.ndarray:
        dates, parts = np.split(cells, [len(self.per_day)], 1)
        days, origin = dates[:, 0] // self.per_day[0], self._origin(dates)
        own = {"weekday": weekday(days), "time": dates[:, 0] % self.per_day[0]}
        found = np.stack([self._period(days) - origin, *(own[part] + 0 * origin for part in self.parts[1:])], 1)
        given = dict(zip(self.parts, parts.T))
        date = (self._day(parts[:, 0] + origin) + given.get("weekday", 0)) * self.per_day[0] + given.get("time", 0)
        return known_or(cells, np.c_[date, dates[:, 1:], found])

    def completed(self, cells: np.ndarray, drawn: np.ndarray) -> np.ndarray:
        """If only the later date is known, the drawn earlier one moves by whole periods, to keep the drawn wait."""
        if len(self.per_day) > 1:
            period = self._period(cells[:, 0] // self.per_day[0]) - known_or(cells[:, 2], drawn[:, 2])
            earlier = drawn[:, 1] + (self._day(period) - self._day(self._origin(drawn))) * self.per_day[1]
            cells = np.c_[cells[:, 0], known_or(cells[:, 1], earlier), cells[:, 2:]]
        return super().completed(self.solved(cells), drawn)

    def _origin(self, dates: np.ndarray) -> np.ndarray:
        return self._period(dates[:, 1] // self.per_day[1]) if len(self.per_day) > 1 else np.zeros(len(dates))

    def _period(self, days: np.ndarray) -> np.ndarray:
        if self.grid:
            return _recounted(days, "D", "M") // self.grid[0]
        return (days + _THURSDAY) // 7 if self.parts[0] == "week" else days

    def _day(self, periods: np.ndarray) -> np.ndarray:
        if self.grid:
            size, day = self.grid
            return _recounted((periods + (not day)) * size, "M", "D") + day - 1
        return 7 * periods - _THURSDAY if self.parts[0] == "week" else periods


@dataclass
class Weekdays(Rule):
    """Keeps samples of a date that follows from another on the weekdays that training has."""

    per_day: int
    allowed: list[int]

    def strays(self, cells: np.ndarray) -> np.ndarray:
        return ~np.isin(weekday(cells[:, 0] // self.per_day), self.allowed) & ~np.isnan(cells[:, 0])

    def mended(self, cells: np.ndarray, free: np.ndarray) -> np.ndarray:
        waits = (np.array(self.allowed) - weekday(cells // self.per_day)) % 7
        return only(0, cells[:, 0] + waits.min(1) * self.per_day, free)


def weekday(days: np.ndarray) -> np.ndarray:
    return (days + _THURSDAY) % 7


def counted_from(search: Search, date: int, earlier: int) -> Calendar | None:
    """A date as the months, or the days and a time, since another. None if a plain difference does as well."""
    if date not in search.dates:
        return None
    if search.dates[date]:
        return _rule(search, [date, earlier], ["month"])
    per_day = [_per_day(search, index) for index in (date, earlier)]
    waits = search.cases([date, earlier]) @ [1 / per_day[0], -1 / per_day[1]]
    if per_day[0] == per_day[1] and (per_day[0] == 1 or np.median(waits) < 1):
        return None
    return _rule(search, [date, earlier], ["day", "time"][: 1 + (per_day[0] > 1)])


def find(search: Search) -> None:
    """A date with few values, or with one that many rows share, is left to its margin."""
    for index in search.dates:
        values, per_day = search.cases([index])[:, 0], _per_day(search, index)
        if index in {*search.data.inputs, *search.twins} or search.distinct[index] < _MIN_DATES:
            continue
        days = values // per_day
        if search.dates[index]:
            if search.can_derive(index, []) and not _is_key(search, index):
                search.rules.append(_rule(search, [index], ["month"]))
        elif not search.can_derive(index, []):
            allowed = np.unique(weekday(search.column(index) // per_day))
            if len(allowed := allowed[~np.isnan(allowed)]) < 7 and len(np.unique(days)) >= MIN_CASES:
                search.rules.append(Weekdays("", [index], [], per_day, allowed.astype(int).tolist()))
        elif np.unique(values, return_counts=True)[1].max() <= _MAX_TIED * len(values) and np.ptp(days) >= _MIN_DAYS:
            parts = ["week", "weekday"] if np.ptp(days) >= 7 * _MIN_WEEKS and np.ptp(weekday(days)) else ["day"]
            if len(parts := parts + ["time"] * (per_day > 1)) > 1 and not _is_key(search, index):
                search.rules.append(_rule(search, [index], parts))


def _rule(search: Search, dates: list[int], parts: list[str]) -> Calendar:
    hidden = [search.new_hidden(7 * (part == "weekday")) for part in parts]
    per_day = [_per_day(search, index) for index in dates]
    return Calendar("", dates + hidden, dates[:1], parts, per_day, search.dates[dates[0]])


def _is_key(search: Search, index: int) -> bool:
    return any(getattr(rule, "closed", False) and rule.columns[0] == index for rule in search.rules)


def _per_day(search: Search, index: int) -> int:
    return round(1 / search.scales[index])


def _recounted(counts: np.ndarray, unit: str, wanted: str) -> np.ndarray:
    """Days or months since 1970, as the other."""
    whole = np.nan_to_num(counts).clip(-1e9, 1e9).astype(np.int64)
    return whole.astype(f"M8[{unit}]").astype(f"M8[{wanted}]").astype(np.int64) + 0 * counts

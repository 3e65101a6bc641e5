"""Flags of which one is set, as `pandas.get_dummies` makes them."""

from dataclasses import dataclass

import numpy as np

from .rule import Rule, known_or, only
from .search import EVIDENCE, MIN_CASES, Search


@dataclass
class OneHot(Rule):
    """The last cell is a hidden category that says which flag is set.

    Attributes:
        on: For each flag, the value that sets it, which is 0 or 1.
        may_be_none: Whether the category has one more level, for rows with no flag.
    """

    on: list[float]
    may_be_none: bool

    def broken(self, cells: np.ndarray) -> np.ndarray:
        flags = cells[:, :-1]
        return ~self._possible(cells).any(1) | ((flags != 0) & (flags != 1) & ~np.isnan(flags)).any(1)

    def solved(self, cells: np.ndarray) -> np.ndarray:
        possible = self._possible(cells)
        flags = np.where(possible[:, : len(self.on)], self.on, np.subtract(1, self.on))
        found = np.c_[flags, possible.argmax(1)]
        return known_or(cells, np.where(possible.sum(1, keepdims=True) == 1, found, np.nan))

    def mended(self, cells: np.ndarray, free: np.ndarray) -> np.ndarray:
        return only(len(self.on), self._possible(np.where(free, np.nan, cells)).argmax(1), free)

    def _possible(self, cells: np.ndarray) -> np.ndarray:
        """For each level, whether the known cells allow it."""
        is_on, is_off = cells[:, :-1] == self.on, cells[:, :-1] == np.subtract(1, self.on)
        count, levels = is_on.sum(1, keepdims=True), np.arange(len(self.on) + 1)
        possible = np.c_[~is_off & (count == is_on), self.may_be_none & (count == 0)]
        return possible & (np.isnan(cells[:, -1:]) | (cells[:, -1:] == levels))


def flag_value(search: Search, index: int) -> float | None:
    """The value that sets a column, if that is a flag."""
    if index in search.levels:
        words = [level.lower() for level in search.levels[index]]
        return float(words.index("true")) if sorted(words) == ["false", "true"] else None
    column = search.sample[:, index]
    return 1.0 if search.distinct[index] <= 2 and np.isin(column[column == column], [0, 1]).all() else None


def of(search: Search, columns: list[int], may_be_none: bool, text: str = "") -> OneHot:
    """The rule, before `take` gives it a hidden column."""
    text = text or f"{' + '.join(map(search.spelt, columns))} {'<=' if may_be_none else '=='} 1"
    on = [flag_value(search, index) or 0.0 for index in columns]
    return OneHot(text, [*columns, search.width], columns, on, may_be_none)


def take(search: Search, rule: OneHot) -> None:
    rule.columns[-1] = search.new_hidden(len(rule.on) + rule.may_be_none)
    search.rules.append(rule)


def find(search: Search) -> None:
    """Runs of neighbouring flags, each as long as no row sets two of them."""
    runs: list[list[int]] = [[]]
    covered = np.zeros(len(search.sample), bool)
    for index in np.flatnonzero(search.distinct <= 2).tolist():
        if (on := flag_value(search, index)) is not None and search.can_derive(index, []):
            is_on = search.sample[:, index] == on
            if (covered & is_on).any() or (covered.all() and _stem(search, index) != _stem(search, runs[-1][-1])):
                runs.append([])
                covered[:] = False
            runs[-1].append(index)
            covered |= is_on
    for run in runs:
        if len(run) > 1 and _is_evident(search, run) and search.may_try(OneHot):
            rules = (of(search, run, may_be_none) for may_be_none in (False, True))
            if (rule := next((each for each in rules if not any(search.breaks(each))), None)) and search.wants(rule):
                search.twins |= set(run)
                take(search, rule)


def _stem(search: Search, index: int) -> str:
    return search.names[index].rpartition("_")[0]


def _is_evident(search: Search, run: list[int]) -> bool:
    """Whether independent flags with these shares would often have met in a row."""
    cases = search.cases(run)
    shares = ((cases == [flag_value(search, index) for index in run]).sum(0) + 0.5) / (len(cases) + 1)
    at_most_one = (1 - shares).prod() * (1 + (shares / (1 - shares)).sum())
    return len(cases) >= MIN_CASES and -len(cases) * np.log(at_most_one) >= EVIDENCE

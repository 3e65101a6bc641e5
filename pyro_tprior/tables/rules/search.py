"""A table as the search for rules sees it, with the rules that have been taken so far."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from graphlib import TopologicalSorter

import numpy as np

from ...data import Dataset
from ...data.dataset import chunks
from ..kinds.margin import decimals_of
from .rule import Rule

DAY = 86_400
EVIDENCE = 25.0  # −log of the chance that shuffled columns would keep a rule, below which it is not believed.
MIN_CASES = 60
_SAMPLE_ROWS, _MANY_ROWS, _WINDOW = 2000, 200_000, 128
_MAX_RULES, _MAX_TRIALS = 64, 256  # Of each kind.


class Search:
    """Rules are looked for in a sample of the rows, and then tried on all of them.

    Args:
        data: The table.
        rows: Its training and validation rows, in random order.
    """

    def __init__(self, data: Dataset, rows: np.ndarray) -> None:
        self.data, self.rows, self.width = data, rows, data.values.shape[1]
        self.ignored: list[set[int]] = []  # The columns of each rule not to find. One alone stands for all its rules.
        self.names = data.columns or [f"x{index}" for index in range(self.width)]
        self.levels = {index: data.levels[name] for index, name in enumerate(self.names) if name in data.levels}
        facts = enumerate(data.types.get(name, {}).get("date") for name in self.names)
        timed = {index: each for index, each in facts if each}
        self.scales = {index: each["step"] / DAY for index, each in timed.items()}  # Times and durations count in days.
        self.dates = {index: each.get("grid") for index, each in timed.items() if each["is_day"]}
        chosen = np.sort(rows[:_SAMPLE_ROWS])
        self.sample, self.units = np.asarray(data.values[chosen], float), data.units[chosen]
        ordered = np.sort(self.sample, 0)
        self.distinct = (ordered[1:] > ordered[:-1]).sum(0) + ~np.isnan(ordered[0])
        self.rules: list[Rule] = []
        self.seen: list[Rule] = []  # With those that are ignored, whose consequences are not to be found either.
        self.hidden: list[int] = []  # Each hidden column's number of levels, or 0.
        self.twins: set[int] = set()  # Columns that only restate another.
        self._trials: Counter[type] = Counter()
        self._steps: dict[int, float] = {}

    @property
    def numbers(self) -> list[int]:
        """The columns of numbers or dates that vary."""
        return [index for index in np.flatnonzero(self.distinct > 1).tolist() if index not in self.levels]

    def cases(self, columns: list[int]) -> np.ndarray:
        """The sample's rows that have all these cells. A unit's equal ones count once."""
        cells = self.sample[:, columns]
        has_all = ~np.isnan(cells).any(1)
        if not self._has_repeats:
            return cells[has_all]
        return np.unique(np.c_[self.units, cells][has_all], axis=0)[:, 1:]

    def column(self, index: int) -> np.ndarray:
        """In the `many_rows`."""
        return np.asarray(self.data.values[self.many_rows, index], float)

    def step(self, index: int) -> float:
        """The largest number of which all of a column's values are multiples, or 0 if they are not rounded."""
        if index not in self._steps:
            values = self.cases([index])[:, 0]
            decimals = decimals_of(values) if len(values) and np.abs(values).max() < 2**53 else None
            ticks = None if decimals is None else np.round(values * 10**decimals).astype(np.int64)
            self._steps[index] = 0.0 if ticks is None else int(np.gcd.reduce(ticks)) / 10 ** (decimals or 0)
        return self._steps[index]

    def scale(self, columns: Iterable[int]) -> np.ndarray:
        return np.array([self.scales.get(index, 1.0) for index in columns])

    def spelt(self, index: int) -> str:
        """A column's name, as a rule has it."""
        name = self.names[index]
        return name if name.replace(".", "_").isidentifier() else f"`{name}`"

    def breaks(self, rule: Rule) -> Iterator[int]:
        """How many rows break a rule, in each chunk of the table."""
        for start, chunk in chunks(self.data.values, 2**16):
            cells = np.full((len(chunk), len(rule.columns)), np.nan)
            cells[:, np.less(rule.columns, self.width)] = chunk[:, self.visible(rule)]
            yield int((rule.broken(cells) & self._is_used[start : start + len(chunk)]).sum())

    def may_try(self, kind: type) -> bool:
        """Count one more candidate. False once this kind of rule has had its share of the search."""
        self._trials[kind] += 1
        return self._trials[kind] <= _MAX_TRIALS and sum(type(rule) is kind for rule in self.seen) < _MAX_RULES

    def wants(self, rule: Rule) -> bool:
        """Note a rule that holds. False if it is known or turned off, or says nothing about a target."""
        columns = set(self.visible(rule))
        if any(type(each) is type(rule) and set(self.visible(each)) == columns for each in self.seen):
            return False
        self.seen.append(rule)
        is_ignored = any(each == columns or (len(each) == 1 and each <= columns) for each in self.ignored)
        return not is_ignored and not columns <= set(self.data.inputs)

    def new_hidden(self, levels: int = 0) -> int:
        self.hidden.append(levels)
        return self.width + len(self.hidden) - 1

    def can_derive(self, index: int, columns: Iterable[int]) -> bool:
        """Whether a column may follow from the others of these: it is no input, and nothing else gives it."""
        if index in self.data.inputs or any(index in rule.derived for rule in self.rules):
            return False
        return index not in sources(self.rules, set(columns) - {index})

    def visible(self, rule: Rule) -> list[int]:
        return [index for index in rule.columns if index < self.width]

    def in_order(self) -> list[Rule]:
        """The rules, each after those that derive its columns."""
        giver = {index: place for place, rule in enumerate(self.rules) for index in rule.derived}
        needs = {
            place: [giver[index] for index in rule.columns if giver.get(index, place) != place]
            for place, rule in enumerate(self.rules)
        }
        rules = [self.rules[place] for place in TopologicalSorter(needs).static_order()]
        return sorted(rules, key=lambda rule: not rule.derived)

    @cached_property
    def many_rows(self) -> np.ndarray:
        """Those from which lists of values are made."""
        return np.sort(self.rows[:_MANY_ROWS])

    @cached_property
    def _is_used(self) -> np.ndarray:
        return np.bincount(self.rows, minlength=len(self.data)) > 0

    @cached_property
    def _has_repeats(self) -> bool:
        return len(np.unique(self.units)) < len(self.units)


def windows(columns: list[int], size: int = _WINDOW) -> Iterator[list[int]]:
    """Runs of neighbouring columns that overlap by half, so that the search is linear in the table's width."""
    for start in range(0, max(1, len(columns) - size // 2), size // 2):
        yield columns[start : start + size]


def sources(rules: list[Rule], columns: set[int]) -> set[int]:
    """These columns, and all that they follow from."""
    while more := {each for rule in rules if columns & {*rule.derived} for each in _sources(rule)} - columns:
        columns = columns | more
    return columns


def _sources(rule: Rule) -> set[int]:
    return set(rule.columns) - set(rule.derived)

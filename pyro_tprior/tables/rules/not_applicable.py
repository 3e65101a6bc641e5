"""Gaps that mean "not applicable", such as a tenant's mortgage."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from ...data.units import MIN_UNITS, holders
from .rule import Rule, known_or, only
from .search import EVIDENCE, MIN_CASES, Search, windows

_MAX_LEVELS, _MIN_LEVEL_ROWS, _SLIPS = 64, 30, 0.005
_MAX_ORDINARY = 0.5  # Where most of the other rows have gaps too, a level with nothing else is no surprise.


@dataclass
class NotApplicable(Rule):
    """The cells are a key, columns that are empty where it is `listed`, and a hidden flag that is 1 just there.

    Attributes:
        usual: The commonest key that is not listed.
    """

    listed: list[float]
    usual: float

    def broken(self, cells: np.ndarray) -> np.ndarray:
        return np.isin(cells[:, 0], self.listed) & ~np.isnan(cells[:, 1:-1]).all(1)

    def strays(self, cells: np.ndarray) -> np.ndarray:
        return self.broken(cells) | (np.abs(self._flags(cells) - cells[:, -1]) > 0)

    def solved(self, cells: np.ndarray) -> np.ndarray:
        flags = np.where(np.isnan(cells[:, 1:-1]).all(1), self._flags(cells), 0.0)
        return np.c_[cells[:, :-1], known_or(cells[:, -1], flags)]

    def completed(self, cells: np.ndarray, drawn: np.ndarray) -> np.ndarray:
        return known_or(cells, drawn)

    def mended(self, cells: np.ndarray, free: np.ndarray) -> np.ndarray:
        return np.where(free[:, -1:], only(len(self.columns) - 1, self._flags(cells), free), self._usual(free))

    def _usual(self, free: np.ndarray) -> np.ndarray:
        return only(0, np.full(len(free), self.usual), free)

    def _flags(self, cells: np.ndarray) -> np.ndarray:
        return np.isin(cells[:, 0], self.listed) + 0 * cells[:, 0]


def find(search: Search) -> None:
    """Each column takes the key that explains most of its gaps. One row in 200 may be a slip."""
    gaps, best = np.isnan(search.sample), dict[int, tuple[float, int]]()
    is_gappy = gaps.any(0) & ~gaps.all(0) & ~np.isin(range(search.width), search.data.inputs)
    is_key = (search.distinct > 1) & (search.distinct <= _MAX_LEVELS)
    for window in windows(np.flatnonzero(is_gappy | is_key).tolist()) if len(gaps) >= MIN_CASES else ():
        columns = [index for index in window if is_gappy[index]]
        for key in (index for index in window if is_key[index] and columns):
            members = search.sample[:, key] == np.unique(search.sample[~gaps[:, key], key])[:, None]
            rows, empty = members.sum(1, keepdims=True), members.astype("f4") @ gaps[:, columns].astype("f4")
            explained = (empty * (empty >= 0.99 * rows) * (rows >= MIN_UNITS)).sum(0)
            for index, count in zip(columns, explained - 1e-3 * search.distinct[key]):
                if index != key and count * -np.log(gaps[:, index].mean()) >= EVIDENCE:
                    best[index] = max(best.get(index, (0, 0)), (count, key))
    groups = defaultdict(list)
    for index, (_, key) in best.items():
        if search.may_try(NotApplicable) and (found := _levels(search, key, index)):
            groups[key, *found].append(index)
    for (key, listed, usual), columns in groups.items():
        names = search.levels.get(key)
        spelt = " or ".join(repr(names[int(each)]) if names else f"{each:.15g}" for each in listed)
        subject = f"{', '.join(map(search.spelt, columns))} {'do' if len(columns) > 1 else 'does'}"
        rule = NotApplicable(
            f"{subject} not apply where {search.spelt(key)} is {spelt}", [key, *columns], [], [*listed], usual
        )
        if search.wants(rule):
            rule.columns.append(search.new_hidden(2))
            search.rules.append(rule)


def _levels(search: Search, key: int, index: int) -> tuple[tuple[float, ...], float] | None:
    """The key's values at which the column is empty in all the rows, and its commonest other value."""
    keys, is_empty, units = search.column(key), np.isnan(search.column(index)), search.data.units[search.many_rows]
    seen = ~np.isnan(keys)
    values, codes, rows = np.unique(keys[seen], return_inverse=True, return_counts=True)
    empty, counts = np.bincount(codes, is_empty[seen]), holders(codes.astype(float), units[seen], len(values))
    is_listed = (empty >= (1 - _SLIPS) * rows) & (counts >= MIN_UNITS)
    is_listed &= values < (len(search.levels[key]) if key in search.levels else np.inf)  # Rare levels have no name.
    if key in search.scales or is_listed.all():
        return None
    if (ordinary := empty[~is_listed].sum() / rows[~is_listed].sum()) > 2 * _SLIPS:
        is_listed &= counts >= _MIN_LEVEL_ROWS
    if ordinary > _MAX_ORDINARY or counts[is_listed].sum() * -np.log(is_empty.mean()) < EVIDENCE:
        return None
    return tuple(values[is_listed].tolist()), float(values[(rows - empty).argmax()])

"""One column as a function of another, such as a town's region."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...data.units import MIN_UNITS, holders
from .rule import Rule, known_or, only
from .search import EVIDENCE, MIN_CASES, Search, windows

_GLANCE_PAIRS, _MAX_KEYS = 200, 5000
_LISTED_NUMBERS, _LISTED_LEVELS = 0.98, 0.5  # The share of the rows whose keys must be common enough to be listed.


@dataclass
class Lookup(Rule):
    """The second cell is the value that is listed for the first. A key that is not listed may have any.

    Attributes:
        keys: From the commonest down. Those that fewer than three units hold are left out.
        closed: Whether samples take listed keys alone.
    """

    keys: list[float]
    values: list[float]
    closed: bool

    def broken(self, cells: np.ndarray) -> np.ndarray:
        listed = self._values(cells[:, 0])
        return np.abs(listed - cells[:, 1]) > 1e-7 * np.abs(listed) * (listed % 1 > 0)

    def strays(self, cells: np.ndarray) -> np.ndarray:
        return self.broken(cells) | (self.closed & np.isnan(self._values(cells[:, 0])) & ~np.isnan(cells[:, 0]))

    def solved(self, cells: np.ndarray) -> np.ndarray:
        keys = _look_up(*self._only_keys, cells[:, 1]) if self.closed else np.full(len(cells), np.nan)
        return known_or(cells, np.c_[keys, self._values(cells[:, 0])])

    def mended(self, cells: np.ndarray, free: np.ndarray) -> np.ndarray:
        """A fixed value gets its commonest key, and a free one the nearest listed key."""
        keys, (values, firsts) = self._sorted[0], np.unique(self.values, return_index=True)
        nearest = keys[np.interp(cells[:, 0], keys, np.arange(len(keys))).round().astype(int)]
        commonest = _look_up(values, np.array(self.keys)[firsts], cells[:, 1])
        return only(0, np.where(free[:, 1] & ~self.broken(cells), nearest, commonest), free)

    def _values(self, keys: np.ndarray) -> np.ndarray:
        return _look_up(*self._sorted, keys)

    @cached_property
    def _sorted(self) -> tuple[np.ndarray, np.ndarray]:
        order = np.argsort(self.keys)
        return np.array(self.keys)[order], np.array(self.values)[order]

    @cached_property
    def _only_keys(self) -> tuple[np.ndarray, np.ndarray]:
        """Each value, with its key if it has just one."""
        values, firsts, counts = np.unique(self.values, return_index=True, return_counts=True)
        return values, np.where(counts == 1, np.array(self.keys)[firsts], np.nan)


def of(search: Search, key: int, value: int, text: str = "") -> tuple[Lookup, float]:
    """The lookup that gives each key its commonest value, and the share of the rows that it lists."""
    keys, values = search.column(key), search.column(value)
    rows = ~np.isnan(keys + values) & (keys != (len(search.levels[key]) if key in search.levels else np.nan))
    pairs, codes, counts = np.unique(keys[rows] + 1j * values[rows], return_inverse=True, return_counts=True)
    is_common = holders(codes.astype(float), search.data.units[search.many_rows][rows], len(pairs)) >= MIN_UNITS
    ranked = np.array([each for each in np.argsort(-counts, kind="stable")[:_MAX_KEYS] if is_common[each]], int)
    listed = ranked[np.sort(np.unique(pairs.real[ranked], return_index=True)[1])]
    share = np.isin(keys, pairs.real[listed]).sum() / max(1, (~np.isnan(keys)).sum())
    closed = bool(share == 1 if key in search.levels else share >= _LISTED_NUMBERS)
    text = text or f"{search.spelt(key)} -> {search.spelt(value)}"
    derived = [value] if search.can_derive(value, [key]) else []
    return Lookup(text, [key, value], derived, pairs.real[listed].tolist(), pairs.imag[listed].tolist(), closed), share


def find(search: Search) -> None:
    """Each column takes the key with the fewest values, so that a country follows its region and not its town."""
    columns = [index for index in np.flatnonzero(search.distinct > 1).tolist() if index not in search.twins]
    pairs = {pair for window in windows(columns) for pair in _candidates(search, window)}
    for key, value in sorted(pairs, key=lambda pair: (search.distinct[pair[0]], _preference(search, pair[0]), pair)):
        keys = [each.columns[0] for each in search.seen if isinstance(each, Lookup) and each.columns[1] == value]
        is_implied = any((key, other) in pairs for other in keys) or (keys and (value, key) in pairs)
        is_flag = any({key, value} <= {*each.derived} for each in search.seen)
        if is_implied or is_flag or search.twins & {key, value} or not search.may_try(Lookup):
            continue
        if not _is_evident(search, key, value):
            continue
        rule, share = of(search, key, value)
        if share >= (_LISTED_LEVELS if key in search.levels else _LISTED_NUMBERS) and not any(search.breaks(rule)):
            search.twins |= {value} if (value, key) in pairs else set()
            if search.wants(rule):
                search.rules.append(rule)


def _candidates(search: Search, window: list[int]) -> list[tuple[int, int]]:
    """Keys and values that agree in some pairs of rows with the same key."""
    cells, found = search.sample[:, window], []
    for place, key in enumerate(window):
        if 2 * search.distinct[key] <= len(cells):
            order = np.argsort(cells[:, place], kind="stable")
            pairs = np.flatnonzero(np.diff(cells[order, place]) == 0)
            kept = np.flatnonzero(np.arange(len(window)) != place)
            for some in pairs[:: len(pairs) // _GLANCE_PAIRS + 1], pairs:
                first, second = (cells[np.ix_(order[some + shift], kept)] for shift in (0, 1))
                kept = kept[~(np.abs(first - second) > 0).any(0)]
            found += [(key, window[each]) for each in kept]
    return found


def _is_evident(search: Search, key: int, value: int) -> bool:
    """Whether the rows that repeat a key are many, and would hardly repeat its value by chance."""
    cases = search.cases([key, value])
    _, codes, counts = np.unique(cases[:, 1], return_inverse=True, return_counts=True)
    repeats = np.delete(codes, np.unique(cases[:, 0], return_index=True)[1])
    return len(repeats) >= MIN_CASES and -np.log(counts[repeats] / len(cases)).sum() >= EVIDENCE


def _preference(search: Search, key: int) -> float:
    """Of two columns that give each other, the key is an input, a category, or the one with fewer unused values."""
    if key in search.data.inputs or key in search.levels:
        return -1.0 - (key in search.data.inputs)
    return np.ptp(search.cases([key])) / search.step(key) if search.step(key) else np.inf


def _look_up(keys: np.ndarray, values: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    if not len(keys):
        return np.full(len(wanted), np.nan)
    places = keys.searchsorted(wanted).clip(max=len(keys) - 1)
    return np.where(keys[places] == wanted, values[places], np.nan)

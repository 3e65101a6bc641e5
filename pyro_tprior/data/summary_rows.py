"""Finds the rows of a table that are about its data, and not part of it: units at the top, totals at the end."""

import re

import numpy as np

from .dataset import chunks
from .io import contents
from .io.table import Table

_TOTALS_MIN_ROWS, _COMPARED_ROWS, _JUDGED_COLUMNS = 4, 2000, 50
_TOTAL = re.compile(r"((grand|sub) ?)?(totals?|sum|totaal|totale|summe|gesamt|insgesamt|all)\W*", re.IGNORECASE)
_DASHES = {"-", "--", "–", "—"}


def has_units(table: Table, numeric: list[int]) -> bool:
    """Whether the first row has, above numbers, words or else dashes that no later row uses for its gaps."""
    if table.is_typed or not table.has_header or len(table) < 3:
        return False
    first = _words(table, numeric[:_JUDGED_COLUMNS], 0, 1)
    if any(contents.is_number(cell) and cell != "1" for cell in first):  # 1 is the unit of a ratio.
        return False
    if any(map(contents.is_word, first)):
        return True
    whole_row = set(_words(table, list(range(min(len(table.names), _JUDGED_COLUMNS))), 0, 1))
    later = _words(table, numeric[:_JUDGED_COLUMNS], 1, _COMPARED_ROWS) if first and whole_row <= _DASHES else _DASHES
    return _DASHES.isdisjoint(later)


def has_totals(table: Table, values: np.ndarray, numeric: np.ndarray) -> bool:
    """Whether the last row's numbers are, rounding aside, the sums of those above, and not by chance."""
    if len(values) <= _TOTALS_MIN_ROWS:
        return False
    last, above = values[-1], values[-_COMPARED_ROWS:-1]
    with np.errstate(all="ignore"):
        sums = np.sum([np.nansum(chunk, 0) for _, chunk in chunks(values[:-1])], 0)
        unit = np.select([last == last.round(digits) for digits in range(4)], [1, 0.1, 0.01, 0.001], 0)
        tolerance = unit / 2 + 0.005 * np.abs(sums)
        judged = numeric & (np.abs(last) > 0)
        matching = np.flatnonzero(judged & (np.abs(last - sums) <= tolerance))
        if not len(matching):
            return False
        if _is_labelled_total(table):
            return True
        above, last = above[:, matching], last[matching]
        # The chance of a match is the share of other rows that match, and is less for a value beyond them all.
        chances = ((np.abs(above - sums[matching]) <= tolerance[matching]).sum(0) + 1) / (len(above) + 1)
        chances *= np.where(np.abs(last) > 1.5 * np.fmax.reduce(np.abs(above)), 0.03, 1)
    sums_of_several = (np.abs(above) > 0).sum(0) >= 3
    return 2 * sums_of_several.sum() >= judged.sum() and chances[sums_of_several].prod() < 1e-3


def _is_labelled_total(table: Table) -> bool:
    for position in range(min(len(table.names), _JUDGED_COLUMNS)):
        for label in filter(_TOTAL.fullmatch, _words(table, [position], len(table) - 1, len(table))):
            if label not in _words(table, [position], max(0, len(table) - _COMPARED_ROWS), len(table) - 1):
                return True
    return False


def _words(table: Table, positions: list[int], start: int, stop: int) -> list[str]:
    """The filled cells of these rows and columns, as text."""
    found = (cell for position in positions for cell in table.columns[position][start:stop].to_pylist())
    return [word for cell in found if cell is not None and (word := str(cell).strip())]

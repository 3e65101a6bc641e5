"""Finds the row of column names among a table's first rows, or says that it cannot."""

import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np

from . import contents
from .formulas import unguard
from .listing import listed
from .names import locate

HEAD_ROWS = 200
_JUDGED_COLUMNS, _MAX_TITLES = 40, 30

Row = Sequence[str]


def find_header(
    origin: str, rows: Sequence[Row], said: bool | None, known: Sequence[str], quoted: bool = False
) -> tuple[int, bool]:
    """The index of the table's first row, past any titles, and whether that row holds the column names.

    Args:
        origin: The file, for messages.
        rows: The first rows that are not blank, all of one width.
        said: What --header or --no-header said.
        known: A model's columns. They mark the header even when they look like numbers.
        quoted: Whether the first row alone has all its cells in quotes.
    """
    if known and (said is not False or any(map(contents.is_word, known))):
        for index, row in enumerate(rows[:_MAX_TITLES]):
            if None not in locate(known, [unguard(cell).strip() for cell in row]):
                return index, True
            if sum(map(contents.is_number, row[:_JUDGED_COLUMNS])) > 1:
                break
    width = len(rows[0])
    judged = sorted({*range(min(width, _JUDGED_COLUMNS // 2)), *range(0, width, 2 * width // _JUDGED_COLUMNS + 1)})
    start = 0
    while start + 1 < len(rows) and _is_title(rows[start]):
        start += 1
    head = [[row[place].strip() for place in judged] for row in rows[start:]]
    numeric = [place for place in range(len(judged)) if _is_numeric([row[place] for row in head[1:]])]
    if said is not False and (skipped := _group_rows(head, numeric)):
        return start + skipped, True
    if said is not None:
        return start, said
    first, body = head[0], head[1:]
    above = [place for place in numeric if not contents.is_gap(first[place])]
    words = [first[place] for place in above if contents.is_word(first[place])]
    if not above:
        recurring = sum(any(row[place] == cell for row in body) for place, cell in enumerate(first) if cell)
        return start, 2 * recurring <= sum(map(bool, first))
    places = [place for place in above if first[place] not in words]
    labels = [first[place] for place in places]
    if 2 * len(words) >= len(above) or (quoted and not any("," in label for label in labels)):
        return start, True
    words = [word for word in words if not any(word in row for row in body)]  # Others are cells like any below.
    has_fractions = any(re.search(r"\d[.,]\d", row[place]) for row in body for place in numeric)
    if known and not words and not all(re.fullmatch(r"column_\d+", name) for name in known):
        return start, False  # The model's names are not in it.
    if _counts_up(labels) and (has_fractions or len(labels) > 5):  # Above whole numbers, 1, 2, 3 may well be data.
        if not words:
            note = f"took the first row ({listed(labels)}) for column names: if it is data, pass --no-header"
            warnings.warn(note, stacklevel=2)
        return start, True
    if words or _stands_apart(np.array([[_value(row[place]) for place in places] for row in head])):
        cause = f"it has {words[0]!r} among numbers" if words else "its numbers are unlike those below"
        raise ValueError(
            f"cannot tell whether the first row of {origin} ({listed(first[:4])}) holds column names, because "
            f"{cause}: pass --header or --no-header"
        )
    return start, False


def _is_title(row: Row) -> bool:
    """Whether the row is one word or phrase, padded with empty cells as a spreadsheet saves it."""
    return len(row) > 1 and contents.is_word(row[0]) and not any(cell.strip() for cell in row[1:])


def _is_numeric(column: Row) -> bool:
    filled = [cell for cell in column if not contents.is_gap(cell)]
    return 2 * sum(map(contents.is_number, filled)) >= len(filled)


def _group_rows(head: Sequence[Row], numeric: list[int]) -> int:
    """How many half-empty rows of words, such as the names of groups of columns, stand above a full one."""
    for index, row in enumerate(head[:_MAX_TITLES]):
        if any(contents.is_number(row[place]) for place in numeric):
            break
        if 2 * sum(map(bool, row)) > len(row):
            return index if 2 * sum(contents.is_word(row[place]) for place in numeric) > len(numeric) else 0
    return 0


def _counts_up(names: list[str]) -> bool:
    """Whether these are labels such as 0, 1, 2 (as pandas writes them) or 2019, 2020, 2021."""
    if not all(name.isdecimal() for name in names):
        return False
    numbers = [int(name) for name in names[: _JUDGED_COLUMNS // 2 - 1]]
    steps = {after - before for before, after in pairwise(numbers)}
    return numbers == [0, 1] or (len(numbers) > 2 and len(steps) == 1 and min(steps) > 0)


def _value(cell: str) -> float:
    with suppress(ValueError):
        if np.isfinite(value := float(cell.replace(",", "."))):
            return value
    return np.nan


def _stands_apart(values: np.ndarray) -> bool:
    """Whether the first row's numbers look like labels, such as years or wavelengths, beside the other rows'."""
    first, body = values[0], values[1:]
    if not len(body) or len(set(first)) < len(first):
        return False

    def are_ordered(rows: np.ndarray) -> Any:
        steps = np.diff(rows)
        return (steps > 0).all(-1) | (steps < 0).all(-1)

    def are_years(rows: np.ndarray) -> Any:
        return ((rows >= 1800) & (rows <= 2100) & (rows % 1 == 0)).all(-1)

    if len(first) > 1 and are_years(first) and are_years(body).mean() < 0.5:
        return True
    if len(first) > 5 and are_ordered(first) and are_ordered(body).mean() < 0.1:
        return True
    low, high = np.fmin.reduce(body), np.fmax.reduce(body)
    far = np.fmax(first - high, low - first) > 3 * (high - low)
    chance_of_whole = (((~(body % 1 > 0)).sum(0) + 1) / (len(body) + 1)).prod()
    return (len(body) > 4 and 2 * far.sum() > len(first)) or ((first % 1 == 0).all() and chance_of_whole < 1e-3)

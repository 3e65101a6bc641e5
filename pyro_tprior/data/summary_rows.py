"""Finds the rows of a table that are about its data, and not part of it: units at the top, and totals anywhere."""

import numpy as np
import pyarrow.compute as pc

from .dataset import chunks
from .io import contents
from .io.table import Table

_TOTALS_MIN_ROWS, _COMPARED_ROWS, _JUDGED_COLUMNS = 4, 2000, 50
_ROUNDING, _SUBTOTALS_TRIED = 0.005, 8
_CHANCE, _CHANCE_AT_TOP = 1e-5, 1e-3  # Rows that agree with a sum better than this are totals.
_TOTAL = r"((grand|sub)[ -]?)?(totals?|totaal|totale|(zwischen|gesamt)?summe|gesamt|insgesamt)"
_LABEL = rf"(?i)\W*(sum|all|overall|{_TOTAL}(\W.*)?|.*\W{_TOTAL})\W*"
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


def find_totals(table: Table, values: np.ndarray, numeric: np.ndarray) -> int | None:
    """A row whose numbers are, rounding aside, the sums of other rows' and not by chance, if there is one."""
    columns = np.flatnonzero(numeric)[:_JUDGED_COLUMNS]
    if len(values) <= _TOTALS_MIN_ROWS or not len(columns):
        return None
    with np.errstate(all="ignore"):
        if (row := _labelled_total(values, columns, _labelled_rows(table))) is not None:
            return row
        rows, ends = _ends(values, columns)
        found = _last_total(ends) if len(ends) > _TOTALS_MIN_ROWS else None
        found = _unlabelled_total(ends) if found is None else found
    return None if found is None else int(rows[found])


def _labelled_rows(table: Table) -> np.ndarray:
    """The rows that have a cell such as "Total" or "Subtotal North"."""
    labelled = np.zeros(len(table), bool)
    for position in range(min(len(table.names), _JUDGED_COLUMNS)):
        text = contents.decoded(table.columns[position])
        if contents.is_text(text) and any(contents.has(text, letter) for letter in "aAuU"):  # Each label has one.
            labelled |= pc.fill_null(contents.matches(text, _LABEL), False).to_numpy()
    return np.flatnonzero(labelled)


def _labelled_total(values: np.ndarray, columns: np.ndarray, rows: np.ndarray) -> int | None:
    """A labelled row, if in some column most such rows sum the run of rows above, the run below, or all of them."""
    if not len(rows):
        return None
    sums, counts = np.zeros((2, len(rows) + 1, len(columns)))
    for start, chunk in chunks(values):
        numbers = start + np.arange(len(chunk))
        is_plain = ~np.isin(numbers, rows)
        plain, runs = np.nan_to_num(chunk[is_plain][:, columns]), np.searchsorted(rows, numbers[is_plain])
        np.add.at(sums, runs, plain)
        np.add.at(counts, runs, plain != 0)
    claimed = values[rows][:, columns]
    matches, terms = np.zeros(claimed.shape, bool), np.zeros(claimed.shape)
    for total, count in (sums[:-1], counts[:-1]), (sums[1:], counts[1:]), (sums.sum(0), counts.sum(0)):
        matches |= (close := _is_close(claimed, total))
        terms = np.maximum(terms, close * count)
    judged = (np.abs(claimed) > 0).sum(0)
    summed = (2 * matches.sum(0) > judged) & (terms.max(0) >= 2)
    # Two or three small numbers add up to the next by chance, so most columns must then agree.
    is_sure = (len(rows) == 1 and rows[0] in (0, len(values) - 1)) or terms[:, summed].sum() >= _TOTALS_MIN_ROWS
    if summed.any() and (is_sure or 2 * summed.sum() > np.count_nonzero(judged)):
        return int(rows[matches[:, summed].any(1).argmax()])
    return None


def _ends(values: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of the rows that hold any value, and their values. One row sums the middle of a long table."""
    rows = np.arange(min(len(values), 2 * _COMPARED_ROWS + 1))
    rows[_COMPARED_ROWS + 1 :] += len(values) - len(rows)
    ends = np.nan_to_num(values[rows][:, columns])
    if len(rows) < len(values):
        middle = chunks(values[_COMPARED_ROWS:-_COMPARED_ROWS])
        ends[_COMPARED_ROWS] = np.sum([np.nansum(chunk[:, columns], 0) for _, chunk in middle], 0)
    return rows[ends.any(1)], ends[ends.any(1)]


def _last_total(values: np.ndarray) -> int | None:
    """The last row, if it sums the others. Totals are usual there, so that less evidence will do."""
    last, above, sums = values[-1], values[:-1], values[:-1].sum(0)
    summed = _is_close(last, sums) & ((above != 0).sum(0) >= 3)
    # The chance of a match is the share of other rows that match, and is less for a value beyond them all.
    chances = (_is_close(above, sums, _unit(last)).sum(0) + 1) / len(values)
    chances *= np.where(np.abs(last) > 1.5 * np.abs(above).max(0), 0.03, 1)
    return len(above) if 2 * summed.sum() >= np.count_nonzero(last) and chances[summed].prod() < 1e-3 else None


def _unlabelled_total(values: np.ndarray) -> int | None:
    """A row that sums all the others, or the first of some that each sum the rows above them or below them."""
    if not len(values):
        return None
    others, terms = values.sum(0) - values, (values != 0).sum(0) - 1
    chances = np.minimum(_chances(values, others, terms), _chances(values, others / 2, terms))  # Subtotals double it.
    chances[0] *= _CHANCE / _CHANCE_AT_TOP
    if chances.min() < _CHANCE:
        return int(chances.argmin())
    for step in 1, -1:
        rest, chance = values[::step], 1.0
        found: list[int] = []
        while len(rest) and len(found) < _SUBTOTALS_TRIED:
            # A sum of mixed signs wanders past many a value, so only one that is larger than its terms counts.
            is_largest = np.abs(rest) == np.maximum.accumulate(np.abs(rest))
            chances = _chances(rest, rest.cumsum(0) - rest, is_largest * ((rest != 0).cumsum(0) - 1))
            found.append(best := int(chances.argmin()))
            if chances[best] == 1:
                break
            rest, chance = rest[best + 1 :], chance * min(1, 5 * chances[best])  # Several rows could have matched.
            if chance < _CHANCE:
                return found[0] if step == 1 else len(values) - 1 - found[0]
    return None


def _chances(values: np.ndarray, sums: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """For each row, roughly the chance that it agrees so well with these sums. It is 1 unless half its numbers do."""
    chances, summed = np.ones(len(values)), _is_close(values, sums, unit=1) & (terms >= 3)
    summed[summed] = _is_close(values[summed], sums[summed])  # Finding the unit is slow, so it is done for few.
    for row in np.flatnonzero(2 * summed.sum(1) >= (values != 0).sum(1)):
        claimed, total = values[row, summed[row]], sums[row, summed[row]]
        # Round numbers agree easily, and a column that repeats another is no more evidence.
        slack = np.maximum(2 * np.abs(claimed - total), _unit(claimed, coarsest=-9)) / np.abs(claimed)
        chances[row] = np.unique(slack.clip(1e-9, 1)).prod()
    return chances


def _is_close(claimed: np.ndarray, sums: np.ndarray, unit: np.ndarray | float | None = None) -> np.ndarray:
    """Whether each number is its sum, rounded to the `unit`, which by default is that of its own last digit."""
    slack = (_unit(claimed) if unit is None else unit) / 2 + _ROUNDING * np.abs(sums)
    return (claimed != 0) & (np.abs(claimed - sums) <= slack)


def _unit(values: np.ndarray, coarsest: int = 0) -> np.ndarray:
    """The place of each number's last digit, such as 0.01. It is 0 past three decimals."""
    digits = range(coarsest, 4)
    return np.select([values == values.round(each) for each in digits], [10.0**-each for each in digits], 0)


def _words(table: Table, positions: list[int], start: int, stop: int) -> list[str]:
    """The filled cells of these rows and columns, as text."""
    found = (cell for position in positions for cell in table.columns[position][start:stop].to_pylist())
    return [word for cell in found if cell is not None and (word := str(cell).strip())]

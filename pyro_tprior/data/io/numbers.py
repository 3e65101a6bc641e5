"""Reads cells as numbers, with a point or a comma for the decimal mark."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from . import contents

_SHOWN_CELLS = 2000


class Style(NamedTuple):
    """How a table writes its numbers. Marks between thousands are taken only if the user has named the decimal one."""

    mark: str = "."
    grouped: bool = False


class StrayCellError(ValueError):
    def __init__(self, row: int) -> None:
        self.row = row


class UnclearMarkError(ValueError):
    def __init__(self, column: int, cell: str) -> None:
        self.column, self.cell = column, cell


def unclear_mark(place: str, cell: str) -> ValueError:
    whole, (mark, other) = cell.replace(".", "").replace(",", ""), ".," if "." in cell else ",."
    return ValueError(
        f"{place}: cannot tell whether {cell} is a fraction or {whole}. "
        f"Pass --decimal {mark} for the first, or --decimal {other} for the second"
    )


def find_mark(columns: Sequence[pa.ChunkedArray], separator: str | None, usual: str | None, ask: bool) -> str | None:
    """The decimal mark of these numeric columns of text, or None if they have none.

    Cells such as 1.146 do not show it. Where there are no others, the `usual` mark holds. Failing that, they are
    refused if they stand among whole numbers or, with `ask`, if the separator suggests the other mark.
    """
    sure = {".": 0, ",": 0}
    unsure: dict[int, str] = {}
    for start, size, text in contents.groups(columns):
        for mark in (mark for mark in sure if contents.has(text, mark)):
            rows = np.flatnonzero(pc.fill_null(pc.match_substring(text, mark), False).to_numpy())
            rows = rows[:: len(rows) // _SHOWN_CELLS + 1]
            if len(rows):
                marked = contents.tidy(text.take(rows))
                is_unsure = pc.fill_null(contents.matches(marked, rf"[-+]?[1-9]\d{{0,2}}[{mark}]\d{{3}}"), False)
                sure[mark] += contents.count(marked, rf"[-+]?[\d{_other(mark)}]*[{mark}]\d+(e[-+]?\d+)?")
                sure[mark] -= pc.sum(is_unsure).as_py()
                unsure |= {start + int(row) * size // len(text): mark for row in rows[is_unsure.to_numpy()]}
        if max(sure.values()) > 100:
            break
    if any(sure.values()):
        return max(sure, key=sure.__getitem__)
    if not unsure:
        return None
    if usual or separator == ",":
        return "." if separator == "," else usual
    for index, mark in unsure.items():
        filled = contents.tidy(columns[index]).drop_null()
        suggests_other = ask and mark == "." and separator == ";"
        if separator and (suggests_other or contents.count(filled, r"[-+]?\d+")):
            raise UnclearMarkError(index, filled.filter(pc.match_substring(filled, mark))[0].as_py())
    return "," if separator == ";" and "," in unsure.values() else "."


def to_numbers(column: pa.ChunkedArray, style: Style) -> np.ndarray:
    """The column as float64, with NaN where a cell is missing."""
    if not contents.is_text(column):
        if not contents.is_numeric(column) and column.null_count < len(column):
            raise StrayCellError(pc.index(column.is_valid(), True).as_py())
        if column.null_count == len(column):
            return np.full(len(column), np.nan)
        return column.cast(pa.float64(), safe=False).to_numpy()
    # Each attempt takes more spellings than the last, and more time.
    numbers = contents.as_floats(column) if style.mark == "." else None
    if numbers is None:
        trimmed = pc.ascii_trim_whitespace(column) if contents.has(column, " ") else column
        numbers = contents.as_floats(_with_point(contents.without(trimmed, contents.USUAL_GAPS), style))
    if numbers is None:
        text = plain_text(column, style)
        if (stray := pc.index(contents.matches(text, contents.PLAIN), False).as_py()) >= 0:
            raise StrayCellError(stray)
        numbers = text.cast(pa.float64())
    return numbers.to_numpy()


def plain_text(column: pa.ChunkedArray, style: Style) -> pa.ChunkedArray:
    """The numbers with all their digits, spelled as a program would."""
    text = contents.tidy(column)
    if style.grouped:
        spacer = f"[{_other(style.mark)}{contents.SPACERS}]"
        grouped = contents.matches(text, rf"[-+]?[1-9]\d{{0,2}}({spacer}\d{{2,3}})*{spacer}\d{{3}}([{style.mark}]\d*)?")
        text = pc.if_else(grouped, pc.replace_substring_regex(text, spacer, ""), text)
    return _with_point(text, style)


def _with_point(text: pa.ChunkedArray, style: Style) -> pa.ChunkedArray:
    """The text with decimal points. A point among decimal commas is made unreadable, so that it gets an error."""
    if style.mark == ".":
        return text
    return pc.replace_substring(pc.replace_substring(text, ".", "!") if contents.has(text, ".") else text, ",", ".")


def _other(mark: str) -> str:
    return "," if mark == "." else "."

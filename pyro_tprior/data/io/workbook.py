"""One sheet of an Excel workbook, as a table."""

import datetime
import zipfile
from collections.abc import Sequence
from contextlib import closing
from itertools import zip_longest
from pathlib import Path
from typing import Any

import openpyxl
import pyarrow as pa

from .dialect import Dialect
from .header import HEAD_ROWS, find_header
from .listing import listed
from .table import Table

MAX_CELLS, MAX_UNPACKED_MB = 20_000_000, 500


def read_workbook(path: Path, dialect: Dialect, known: Sequence[str] = ()) -> Table:
    """The sheet as a table. `known` are the model's columns, if there is a model."""
    rows = _rows(path, dialect.sheet)
    if not rows:
        raise ValueError(f"{path} is empty")
    columns = [column for column in zip_longest(*rows) if any(cell is not None for cell in column)]
    head = [[_text(cell) or "" for cell in row] for row in zip(*(column[:HEAD_ROWS] for column in columns))]
    start, has_header = find_header(str(path), head, dialect.header, known)
    names = head[start] if has_header else [""] * len(columns)
    typed = [pa.chunked_array([_typed(column[start + has_header :])]) for column in columns]
    return Table(str(path), names, typed, has_header, decimal=dialect.decimal)


def _rows(path: Path, name: str | None) -> list[tuple]:
    """Those that are not blank. A formula gives the value that was saved with it."""
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:  # This is known at once, but cells take minutes to count.
                if sum(part.file_size for part in archive.infolist()) > MAX_UNPACKED_MB * 10**6:
                    raise ValueError(f"it unpacks to more than {MAX_UNPACKED_MB} MB. Save the sheet as CSV")
            with closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book:
                sheets = {sheet.title: sheet for sheet in book.worksheets}
                for sheet in sheets.values():
                    sheet.reset_dimensions()  # Some programs record too small a size.
                if name is None:
                    chosen = [title for title, sheet in sheets.items() if any(map(_is_filled, sheet.values))]
                else:
                    chosen = [title for title in sheets if title.casefold() == name.casefold()]
                rows = _filled_rows(sheets[chosen[0]]) if len(chosen) == 1 else []
        except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise.
            raise ValueError(f"{path} is not a readable workbook: {error}") from error
    if len(chosen) > 1 or (name is not None and not chosen):
        fault = "has several sheets" if chosen else f"has no sheet {name!r}"
        raise ValueError(f"{path} {fault}: pass --sheet with one of {listed(chosen or list(sheets))}")
    if rows is None:
        raise ValueError(f"{path} has more than {MAX_CELLS:,} cells: save it as CSV")
    return rows


def _filled_rows(sheet: Any) -> list[tuple] | None:
    rows, width = [], 0
    for row in filter(_is_filled, sheet.values):
        rows.append(row)
        width = max(width, len(row))
        if len(rows) * width > MAX_CELLS:
            return None
    return rows


def _is_filled(row: tuple) -> bool:
    return any(cell is not None and str(cell).strip() for cell in row)


def _text(cell: Any) -> str | None:
    return None if cell is None else str(cell)


def _typed(column: tuple) -> pa.Array:
    kinds = set(map(type, column)) - {type(None)}
    if kinds in ({bool}, {float}, {datetime.datetime}, {datetime.date}, {datetime.time}, {datetime.timedelta}):
        return pa.array(column)
    if kinds <= {int, float} and all(abs(cell or 0) < 2**53 for cell in column):
        return pa.array(column)
    return pa.array(list(map(_text, column)), pa.string())

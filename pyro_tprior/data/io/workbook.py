"""One sheet of an Excel workbook, as a table."""

import datetime
import re
import zipfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import openpyxl
import pyarrow as pa
from openpyxl.utils import range_boundaries

from . import contents
from .dialect import Dialect
from .header import HEAD_ROWS, find_header
from .listing import listed
from .table import Table

MAX_CELLS, MAX_UNPACKED_MB = 20_000_000, 500


def read_workbook(path: Path, dialect: Dialect, known: Sequence[str] = ()) -> Table:
    """The sheet as a table. `known` are the model's columns, if there is a model.

    An empty row among the data is a row of gaps, so that the answers stay in line with the sheet.
    """
    rows, merges = _sheet(path, dialect.sheet)
    if not rows:
        raise ValueError(f"{path} is empty")
    filled = list(rows)
    grid = np.full((filled[-1] + 1, max(map(len, rows.values()))), None)
    for number, row in rows.items():
        grid[number, : len(row)] = row
    places = [place for place, column in enumerate(grid.T) if any(cell is not None for cell in column)]
    head = [[_text(cell) or "" for cell in grid[number, places]] for number in filled[:HEAD_ROWS]]
    start, has_header = find_header(str(path), head, dialect.header, known)
    top = first = filled[start]
    if has_header:  # Its cells may be merged with empty rows below.
        bottom = max((lower for _, upper, _, lower in merges if upper <= top <= lower), default=top)
        first = min([bottom + 1, *filled[start + 1 : start + 2]])
    for left, upper, right, lower in merges:
        if upper in rows and left < grid.shape[1]:
            # A name, or a note that is alone in its row, only borrows the space beside it.
            is_note = isinstance(grid[upper, left], str) and sum(cell is not None for cell in rows[upper]) == 1
            grid[upper : lower + 1, left : (left if upper < first or is_note else right) + 1] = grid[upper, left]
    names = [(_text(cell) or "") if has_header else "" for cell in grid[top, places]]
    body = [grid[first:, place].tolist() for place in places]
    columns = [pa.chunked_array([_typed(cells)]) for cells in body]
    mixed = [position for position, column in enumerate(columns) if contents.is_text(column)]
    numbers = {position: np.array([type(cell) in (int, float) for cell in body[position]]) for position in mixed}
    return Table(str(path), names, columns, has_header, decimal=dialect.decimal, number_cells=numbers)


def _sheet(path: Path, name: str | None) -> tuple[dict[int, tuple], list[list[int]]]:
    """The filled rows by their number, and the merged ranges. A formula gives the value that was saved with it."""
    with open(path, "rb") as file:
        try:
            archive = zipfile.ZipFile(file)
            # This is known at once, but cells take minutes to count.
            if sum(part.file_size for part in archive.infolist()) > MAX_UNPACKED_MB * 10**6:
                raise ValueError(f"it unpacks to more than {MAX_UNPACKED_MB} MB. Save the sheet as CSV")
            with closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book:
                sheets = {sheet.title: sheet for sheet in book.worksheets}
                for sheet in sheets.values():
                    sheet.reset_dimensions()  # Some programs record too small a size.
                if name is None:
                    filled = [title for title, sheet in sheets.items() if any(map(_is_filled, sheet.values))]
                    chosen = [title for title in filled if sheets[title].sheet_state == "visible"] or filled
                else:
                    chosen = [title for title in sheets if title.casefold() == name.casefold()]
                rows = _filled_rows(sheets[chosen[0]]) if len(chosen) == 1 else {}
                merges = _merges(archive, sheets[chosen[0]]) if rows else []
        except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise.
            raise ValueError(f"{path} is not a readable workbook: {error}") from error
    if len(chosen) > 1 or (name is not None and not chosen):
        fault = "has several sheets" if chosen else f"has no sheet {name!r}"
        raise ValueError(f"{path} {fault}: pass --sheet with one of {listed(chosen or list(sheets))}")
    if rows is None:
        raise ValueError(f"{path} has more than {MAX_CELLS:,} cells: save it as CSV")
    return rows, merges


def _filled_rows(sheet: Any) -> dict[int, tuple] | None:
    """The rows that are not blank, by their number from 0. None if the sheet is too large."""
    rows, width = {}, 0
    for number, row in enumerate(sheet.values):
        if _is_filled(row):
            rows[number], width = row, max(width, len(row))
            if (number + 1) * width > MAX_CELLS:
                return None
    return rows


def _merges(archive: zipfile.ZipFile, sheet: Any) -> list[list[int]]:
    """Each merged range as left, top, right and bottom, from 0. openpyxl gives none for a sheet that it streams."""
    ranges = re.findall(rb"""mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)["']""", archive.read(sheet._worksheet_path))
    return [[edge - 1 for edge in range_boundaries(each.decode())] for each in ranges]


def _is_filled(row: tuple) -> bool:
    return any(cell is not None and str(cell).strip() for cell in row)


def _text(cell: Any) -> str | None:
    return None if cell is None else str(cell)


def _typed(column: list) -> pa.Array:
    kinds = set(map(type, column)) - {type(None)}
    if kinds in ({bool}, {float}, {datetime.datetime}, {datetime.date}, {datetime.time}, {datetime.timedelta}):
        return pa.array(column)
    if kinds <= {int, float} and all(abs(cell or 0) < 2**53 for cell in column):
        return pa.array(column)
    return pa.array(list(map(_text, column)), pa.string())

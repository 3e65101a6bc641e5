"""Reads a table's modelled columns into one array of floats."""

from collections.abc import Iterator
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .dataset import spool
from .io import contents, numbers
from .io.dtypes import Facts
from .io.levels import can_have_levels, to_codes
from .io.table import BATCH_ROWS, Table, first_batch

_BATCH_CELLS, _BATCH_MIN_ROWS = 2**22, 1024


def read_values(
    table: Table,
    positions: list[int],
    levels: list[list[str] | None],
    types: list[Facts],
    ready: dict[int, np.ndarray],
    ask: bool,
) -> tuple[np.ndarray, str | None]:
    """The values, and the decimal mark if any cell has one.

    `levels` and `types` are those of each column in training, and `ask` goes to `numbers.find_mark`.
    `ready` has, by their index, the columns that are read already.
    """
    plain = set()
    if table.frame is not None:
        from .io import frames

        plain = frames.plain_positions(table.frame)
    numeric = [index for index, each in enumerate(levels) if each is None and index not in ready]
    direct = [index for index in numeric if positions[index] in plain]
    columns = {index: table.columns[positions[index]] for index in numeric if positions[index] not in plain}
    columns = {index: contents.decoded(column) for index, column in columns.items()}
    text = [index for index, column in columns.items() if contents.is_text(column)]
    typed = sorted(columns.keys() - set(text))
    mark = _settle_style(table, {positions[index]: columns[index] for index in text}, types[0].get("decimal"), ask)
    columns |= {index: table.columns[positions[index]] for index in text if positions[index] in table.number_cells}
    gap_words = cache(lambda: contents.gap_words([first_batch(columns[index]) for index in text]))

    def codes(index: int, known: list[str], start: int, size: int) -> np.ndarray:
        column, not_gaps = table.columns[positions[index]].slice(start, size), types[index].get("not_gaps", ())
        try:
            return to_codes(column, known, lambda: set(not_gaps) - gap_words())
        except pa.ArrowException:
            check_can_have_levels(table, positions[index])
            raise

    def read(indices: list[int], column: pa.ChunkedArray, start: int) -> np.ndarray:
        try:
            return numbers.to_numbers(column, table.style).reshape(len(indices), -1).T
        except numbers.StrayCellError as stray:
            place, row = divmod(stray.row, len(column) // len(indices))
            raise _stray(table, positions[indices[place]], start + row) from None

    def blocks() -> Iterator[np.ndarray]:
        size = min(BATCH_ROWS, max(_BATCH_MIN_ROWS, _BATCH_CELLS // len(positions)))
        for start in range(0, len(table), size):
            block = np.empty((min(size, len(table) - start), len(positions)), order="F")
            if direct:
                rows = slice(start, start + size)
                block[:, direct] = frames.plain_values(table.frame, [positions[index] for index in direct], rows)
            for first, count, group in contents.groups([columns[index].slice(start, size) for index in text]):
                block[:, text[first : first + count]] = read(text[first : first + count], group, start)
            for index in typed:
                block[:, [index]] = read([index], columns[index].slice(start, size), start)
            for index, each in enumerate(levels):
                if each is not None:
                    block[:, index] = codes(index, each, start, size)
            for index, column in ready.items():
                block[:, index] = column[start : start + size]
            yield np.ascontiguousarray(block)

    return spool(blocks()), mark


def check_can_have_levels(table: Table, position: int) -> None:
    if not can_have_levels(column := table.columns[position]):
        raise ValueError(f"column {table.names[position]!r} of {table.origin} holds {column.type}, not a category")


def _settle_style(table: Table, text: dict[int, pa.ChunkedArray], usual: str | None, ask: bool) -> str | None:
    """The decimal mark of these columns, if any. A workbook's true numbers have no say in it, and are given it."""
    true_numbers = {position: cells for position, cells in table.number_cells.items() if position in text}
    typed_in = {position: pc.if_else(cells, None, text[position]) for position, cells in true_numbers.items()}
    mark = table.decimal or _find_mark(table, text | typed_in, usual, ask)
    table.style = numbers.Style(mark or ".", grouped=table.decimal is not None)
    if true_numbers and mark == ",":
        table.columns = columns = list(table.columns)
        for position, cells in true_numbers.items():
            columns[position] = pc.if_else(cells, pc.replace_substring(text[position], ".", ","), text[position])
    return mark


def _find_mark(table: Table, text: dict[int, pa.ChunkedArray], usual: str | None, ask: bool) -> str | None:
    try:
        return numbers.find_mark([first_batch(column) for column in text.values()], table.separator, usual, ask)
    except numbers.UnclearMarkError as unclear:
        place = f"{table.origin}, column {table.names[list(text)[unclear.column]]!r}"
        raise numbers.unclear_mark(place, unclear.cell) from None


def _stray(table: Table, position: int, row: int) -> ValueError:
    name, cell = table.names[position], table.columns[position][row]
    ways = [f"Write it like 1234{table.style.mark}5", "leave the cell empty", f"train with --exclude {name!r}"]
    ways[-1] += f" or --column {name + '=category'!r}"
    for mark in ".,":
        try:
            numbers.to_numbers(contents.decoded(table.columns[position].slice(row, 1)), numbers.Style(mark, True))
        except numbers.StrayCellError:
            continue
        ways[-1:-1] = [f"pass --decimal {mark} if that is the decimal mark"]
    return ValueError(
        f"{table.origin}, row {row + 1}, column {name!r}: {str(cell)[:80]!r} is not a plain number. "
        f"{', '.join(ways[:-1])}, or {ways[-1]}"
    )

"""Splits lines of text into rows of cells, and refuses a line that does not fit."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import pyarrow as pa
from pyarrow import csv as arrow_csv

from . import contents
from .text import MAX_LINE

QUOTED = r'"(?:[^"]|"")*+"'
_BLOCK_CHARACTERS, _BLOCK_MIN_LINES = 2**22, 100


class TextRow(NamedTuple):
    start: int  # The number of lines above it.
    end: int
    cells: list[str]

    @property
    def is_blank(self) -> bool:
        return not any(map(str.strip, self.cells))


class Splitter(NamedTuple):
    separator: str  # A space stands for any run of spaces and tabs.
    padded: bool = False  # Whether spaces stand outside the quotes of cells.
    backslashed: bool = False  # Whether a quote inside a cell follows a backslash, as R writes it.

    def rows(self, lines: Iterable[str], origin: str, above: int = 0) -> Iterator[TextRow]:
        if csv.field_size_limit() < MAX_LINE:
            csv.field_size_limit(MAX_LINE)
        if self.backslashed:
            lines = (line.replace('\\"', '""') for line in lines)
        if aligned := self.separator == " ":
            lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
        elif self.padded:
            padding = re.compile(rf'" +(?={re.escape(self.separator)}|[\r\n]|$)')
            lines = (padding.sub('"', line) for line in lines)
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=aligned or self.padded, strict=True)
        start = above
        try:
            for cells in reader:
                yield TextRow(start, above + reader.line_num, cells)
                start = above + reader.line_num
        except csv.Error as error:
            raise _stray_quote(origin, start, "does not close at the end of its cell") from error

    def batches(self, lines: Iterator[str], width: int, origin: str, above: int) -> Iterator[pa.RecordBatch]:
        """The rest of the file, in which an empty cell is null."""
        names = list(map(str, range(width)))
        while block := _block(lines):
            if (table := self._split_by_arrow("".join(block), names)) is not None:
                above += len(block)
            else:
                found, last = [], above + len(block)
                for row in self.rows(chain(block, lines), origin, above):  # A cell may run past the block.
                    found += self._checked(row, width, origin)
                    if (above := row.end) >= last:
                        break
                columns = ([cell or None for cell in found[place::width]] for place in range(width))
                table = pa.table([pa.array(column, pa.string()) for column in columns], names)
            yield from table.to_batches()

    def _split_by_arrow(self, text: str, names: list[str]) -> pa.Table | None:
        """The lines as a table, or None if they need `rows`. Arrow is faster, but would pass over a stray quote."""
        ends, aligned = rf"\x{{{ord(self.separator):x}}}\r\n", self.separator == " "
        cell = rf'("([^"\r\n]|"")*"|[^"{ends}]*)'
        if self.padded or self.backslashed or (aligned and "\t" in text):
            return None
        if '"' in text and not contents.matches(pa.scalar(text), f"({cell}[{ends}])*{cell}").as_py():
            return None
        try:
            table = arrow_csv.read_csv(
                pa.py_buffer(content := text.encode()),
                arrow_csv.ReadOptions(column_names=names, block_size=len(content) + 1, use_threads=False),
                arrow_csv.ParseOptions(delimiter=self.separator, ignore_empty_lines=len(names) > 1),
                arrow_csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()), null_values=[""], strings_can_be_null=True
                ),
            )
        except ValueError:
            return None
        return None if aligned and any(column.null_count for column in table.columns) else table

    def _checked(self, row: TextRow, width: int, origin: str) -> list[str]:
        if row.end > row.start + 1 and self._swallows_rows(row.cells, width):
            raise _stray_quote(origin, row.start, f"runs on to line {row.end}, and takes in the rows between")
        if len(row.cells) == width:
            return row.cells
        if row.is_blank:
            return []
        raise ragged(origin, row, width, self.separator)

    def _swallows_rows(self, row: list[str], width: int) -> bool:
        """Whether a cell with line breaks would, without its quotes, make two rows that are alike."""
        for place, cell in enumerate(row):
            parts = [part.split(self.separator.strip(" ") or None) for part in re.split(r"[\r\n]+", cell)]
            if len(parts) > 1:
                first, second = row[:place] + parts[0], parts[1] + (row[place + 1 :] if len(parts) == 2 else [])
                pairs = [(a, b) for a, b in zip(first, second) if not (contents.is_gap(a) or contents.is_gap(b))]
                kinds = {(contents.is_number(a), contents.is_number(b)) for a, b in pairs}
                alike = (True, True) in kinds or (width > 2 and kinds == {(False, False)})
                if len(first) == len(second) == width and alike:
                    return True
        return False


def ragged(origin: str, row: TextRow, width: int, separator: str) -> ValueError:
    return ValueError(
        f"{origin}, line {row.start + 1}: it has {len(row.cells)} cell(s), but the table has {width}. "
        f"Correct the line or, if {separator!r} does not separate the cells, pass --sep"
    )


def _stray_quote(origin: str, above: int, fault: str) -> ValueError:
    return ValueError(
        f'{origin}, line {above + 1}: a quote {fault}. Remove it or, if it is part of the text, write "a ""b"" c"'
    )


def _block(lines: Iterator[str]) -> list[str]:
    """The next few megabytes of lines."""
    block, size = [], 0
    for line in lines:
        block.append(line)
        size += len(line)
        if size > _BLOCK_CHARACTERS and (len(block) >= _BLOCK_MIN_LINES or size > 4 * MAX_LINE):
            break
    return block

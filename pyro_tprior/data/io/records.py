"""Splits lines of text into rows of cells, and refuses a line that does not fit."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from . import cells
from .text import MAX_LINE

QUOTED = r'"(?:[^"]|"")*+"'
_BLOCK_CHARACTERS, _BLOCK_MIN_LINES = 2**22, 100


class Record(NamedTuple):
    start: int  # Lines above it.
    end: int
    cells: list[str]

    @property
    def is_blank(self) -> bool:
        return not any(map(str.strip, self.cells))


class Splitter(NamedTuple):
    separator: str  # A space stands for any run of spaces and tabs.
    padded: bool = False  # Whether spaces stand outside the quotes of cells.
    backslashed: bool = False  # Whether a quote inside a cell follows a backslash, as R writes it.

    def records(self, lines: Iterable[str], origin: str, above: int = 0) -> Iterator[Record]:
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
            for row in reader:
                yield Record(start, above + reader.line_num, row)
                start = above + reader.line_num
        except csv.Error as error:
            raise _stray_quote(origin, start, "does not close at the end of its cell") from error

    def batches(self, lines: Iterator[str], width: int, origin: str, above: int) -> Iterator[pa.RecordBatch]:
        """The rest of the file, in which an empty cell is null."""
        schema = pa.schema([("", pa.string())] * width)
        while block := _block(lines):
            if (flat := self._split_plain(block, width)) is not None:
                above += len(block)
            else:
                found, last = [], above + len(block)
                for record in self.records(chain(block, lines), origin, above):  # A cell may run past the block.
                    found += self._checked(record, width, origin)
                    if (above := record.end) >= last:
                        break
                flat = pa.array(found, pa.string())
            if rows := len(flat) // width:
                order = np.arange(len(flat), dtype=np.int32).reshape(rows, width).T.ravel()
                flat = _empty_as_null(flat.take(order))
                yield pa.RecordBatch.from_arrays([flat.slice(i * rows, rows) for i in range(width)], schema=schema)

    def _split_plain(self, block: list[str], width: int) -> pa.Array | None:
        """The cells of lines that need no more than splitting, several times faster than by `records`."""
        text = pa.array(block, pa.string())
        if self.separator == " ":
            rows = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(text))
        else:
            rows = pc.split_pattern(pc.ascii_rtrim(text, "\r\n"), self.separator)
        if self.padded or self.backslashed or (pc.list_value_length(rows).to_numpy() != width).any():
            return None
        flat, quotes = rows.flatten(), "".join(block).count('"')
        if not quotes:
            return flat
        quoted = flat.filter(pc.starts_with(flat, '"'))
        is_simple = quotes == 2 * len(quoted) == 2 * cells.count(quoted, '"[^"]*"')
        return pc.ascii_trim(flat, '"') if is_simple else None

    def _checked(self, record: Record, width: int, origin: str) -> list[str]:
        if record.end > record.start + 1 and self._swallows_rows(record.cells, width):
            raise _stray_quote(origin, record.start, f"runs on to line {record.end}, and takes in the rows between")
        if len(record.cells) == width:
            return record.cells
        if record.is_blank:
            return []
        raise ragged(origin, record, width, self.separator)

    def _swallows_rows(self, row: list[str], width: int) -> bool:
        """Whether a cell with line breaks would, without its quotes, make two rows that are alike."""
        for place, cell in enumerate(row):
            parts = [part.split(self.separator.strip(" ") or None) for part in re.split(r"[\r\n]+", cell)]
            if len(parts) > 1:
                first, second = row[:place] + parts[0], parts[1] + (row[place + 1 :] if len(parts) == 2 else [])
                pairs = [(a, b) for a, b in zip(first, second) if not (cells.is_gap(a) or cells.is_gap(b))]
                kinds = {(cells.is_number(a), cells.is_number(b)) for a, b in pairs}
                alike = (True, True) in kinds or (width > 2 and kinds == {(False, False)})
                if len(first) == len(second) == width and alike:
                    return True
        return False


def ragged(origin: str, record: Record, width: int, separator: str) -> ValueError:
    return ValueError(
        f"{origin}, line {record.start + 1}: it has {len(record.cells)} cell(s), but the table has {width}. "
        f"Correct the line or, if {separator!r} does not separate the cells, pass --sep"
    )


def _stray_quote(origin: str, above: int, fault: str) -> ValueError:
    return ValueError(
        f'{origin}, line {above + 1}: a quote {fault}. Remove it or, if it is part of the text, write "a ""b"" c"'
    )


def _block(lines: Iterator[str]) -> list[str]:
    """Enough lines to be worth a slice for each column."""
    block, size = [], 0
    for line in lines:
        block.append(line)
        size += len(line)
        if size > _BLOCK_CHARACTERS and (len(block) >= _BLOCK_MIN_LINES or size > 4 * MAX_LINE):
            break
    return block


def _empty_as_null(text: pa.Array) -> pa.Array:
    filled = pc.binary_length(text).cast(pa.bool_())
    return pa.Array.from_buffers(text.type, len(text), [filled.buffers()[1], *text.buffers()[1:]])

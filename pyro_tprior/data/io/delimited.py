"""CSV, TSV and columns aligned with spaces, as tables of text."""

import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from statistics import fmean, mode

import pyarrow as pa
import pyarrow.compute as pc

from . import contents, text
from .dialect import Dialect
from .formulas import unguard
from .header import HEAD_ROWS, find_header
from .own_outputs import unless_our_output
from .splitting import QUOTED, Splitter, TextRow, ragged
from .table import Table, check_width, gather

_SEPARATORS = "\t;|, "  # In a tie the first wins: commas and spaces also stand inside cells.
_HEAD_CHARACTERS, _HEAD_MIN_LINES = 2**17, 12
_USUAL_TITLE_LINES = 3


def read_delimited(path: Path, dialect: Dialect, known: Sequence[str] = ()) -> Table:
    """The file as a table of text. `known` are the model's columns, if there is a model."""
    origin = str(path)
    with text.unpacked(path) as file:
        dialect = unless_our_output(dialect, file.peek(), known)
        lines = text.lines(file, path, dialect.encoding)
        head = _head(lines)
        splitter = _choose_splitter(head, dialect)
        rows = _head_rows(splitter, head) or [*splitter.rows(head, origin)]
        if not (rows := [row for row in rows if not row.is_blank]):
            raise ValueError(f"{path} is empty")
        width = _usual_width(rows)
        check_width(origin, width)
        names, above = _names(origin, head, rows, width, splitter, dialect.header, known)
        batches = splitter.batches(chain(head[above:], lines), width, origin, above)
        columns = gather(_without_blank_rows(batches, origin))
    return Table(origin, names or [""] * width, columns, names is not None, splitter.separator, dialect.decimal)


def _head(lines: Iterator[str]) -> list[str]:
    """The first lines, up to where no quote is open."""
    head: list[str] = []
    filled = size = quotes = 0
    for line in lines:
        head.append(line)
        filled, size, quotes = filled + bool(line.strip(' \t\r\n,;|"')), size + len(line), quotes + line.count('"')
        enough = filled >= HEAD_ROWS or (size > _HEAD_CHARACTERS and filled >= _HEAD_MIN_LINES)
        if (enough and quotes % 2 == 0) or size > text.MAX_LINE or len(head) > 100 * HEAD_ROWS:
            break
    return head


def _head_rows(splitter: Splitter, head: list[str]) -> list[TextRow]:
    """The filled rows above the first faulty one, which is reported when the whole file is read."""
    rows = []
    with suppress(ValueError):
        for row in splitter.rows(head, ""):
            rows.append(row)
    return [row for row in rows if not row.is_blank]


def _usual_width(rows: list[TextRow]) -> int:
    """The commonest number of cells in the later half of the rows, since titles may fill the first half."""
    return mode(len(row.cells) for row in rows[len(rows) // 2 :])


def _choose_splitter(head: list[str], dialect: Dialect) -> Splitter:
    content = "".join(head)
    if dialect.sep is not None:
        separator = {"\\t": "\t", "tab": "\t", "space": " ", "\\s+": " "}.get(dialect.sep, dialect.sep)
        if len(separator) != 1 or separator in '"\r\n':
            raise ValueError(f"--sep takes one character, or tab or space, not {dialect.sep!r}")
        return _splitter(separator, content)
    present = [mark for mark in _SEPARATORS if mark in content or (mark == " " and "\t" in content)]
    if dialect.decimal == "," and all(map(contents.is_number, filter(str.strip, head[1:]))):
        return Splitter(";")  # One column.
    fits = {each: _fit(each, head) for each in (_splitter(mark, content) for mark in present)}
    return max((each for each in fits if fits[each]), key=fits.__getitem__, default=Splitter(","))


def _splitter(separator: str, content: str) -> Splitter:
    mark = re.escape(separator)
    padded = rf"(?:^|{mark})(?: +{QUOTED} *|{QUOTED} +)(?={mark}|\r|$)"
    # Cells in quotes are passed over, so that nothing inside them counts.
    found = re.finditer(rf"({padded})|{QUOTED}", content, re.MULTILINE) if '"' in content and separator != " " else ()
    return Splitter(separator, any(each[1] for each in found), bool(re.search(rf'\\"[^{mark}"\r\n]', content)))


def _fit(splitter: Splitter, head: list[str]) -> tuple[float, ...]:
    """How well a separator explains the first lines: best if it puts words above numbers. Empty if not at all."""
    rows = _head_rows(splitter, head)
    if not rows or (width := _usual_width(rows)) == 1:
        return ()
    grid = [row.cells for row in rows if len(row.cells) == width]
    shares = [fmean(map(contents.is_number, cells[:: width // 20 + 1])) for cells in grid[:1] + grid[-10:]]
    numbers = fmean(shares[1:])
    if splitter.separator == " " and (not numbers or (numbers < 0.5 and re.search("[,;|]", head[rows[0].start]))):
        return ()
    return (1,) if shares[0] < numbers / 2 else (0, len(grid), numbers)


def _names(
    origin: str,
    head: list[str],
    rows: list[TextRow],
    width: int,
    splitter: Splitter,
    said: bool | None,
    known: Sequence[str],
) -> tuple[list[str] | None, int]:
    """The column names, if there are any, and the number of lines above the data."""
    table = [row for row in rows if len(row.cells) == width]
    titles = [row for row in rows if row.start < table[0].start]
    notes = [row for row in titles if not row.cells[0].startswith(("#", "%"))]
    for row in notes:
        if len(row.cells) > 1 and 2 * sum(map(contents.is_number, row.cells)) > len(row.cells) != width - 1:
            raise ragged(origin, row, width, splitter.separator)
    if len(notes) > _USUAL_TITLE_LINES:
        warnings.warn(f"skipped {len(notes)} lines above the table in {origin}", stacklevel=2)
    mark = re.escape(splitter.separator)
    lines = ["".join(head[row.start : row.end]).strip() for row in table[:2]]
    quoted = [re.fullmatch(rf"{QUOTED}({mark}{QUOTED})*", line) is not None for line in lines]
    short = notes[-1] if notes and notes[-1] is titles[-1] and said is not False else None
    grid = [row.cells for row in table]
    if short and len(short.cells) == width - 1 and (names := _completed(short, grid, lines[0], splitter)):
        return list(map(unguard, names)), short.end
    start, has_header = find_header(origin, grid, said, known, quoted == [True, False])
    if has_header:
        if notes and len(notes[-1].cells) > 1 and all(map(contents.is_number, notes[-1].cells)):
            raise ragged(origin, notes[-1], width, splitter.separator)
        return list(map(unguard, grid[start])), table[start].end
    if notes and (said is None or any(contents.is_number(row.cells[0]) for row in notes)):
        raise ValueError(
            f"{origin}, line {table[0].start + 1}: it has {width} cell(s) and no names, but line "
            f"{notes[-1].start + 1} has {len(notes[-1].cells)}. If that is a title, pass --no-header. "
            "Otherwise correct it, or pass --sep or --decimal"
        )
    return None, table[start].start


def _completed(short: TextRow, grid: list[list[str]], first_line: str, splitter: Splitter) -> list[str] | None:
    """A header that lacks one name: that of an empty last column, or of the row names that R writes."""
    numeric = [place for place, cell in enumerate(grid[-1]) if contents.is_number(cell)]
    if numeric and not any(contents.is_number(grid[0][place]) or contents.is_gap(grid[0][place]) for place in numeric):
        return None  # It is a title, above a full header.
    if not any(map(contents.is_word, short.cells)) and not first_line.startswith('"'):
        return None
    if not any(cells[-1].strip() for cells in grid):
        return [*short.cells, ""]
    # Unquoted, one cell too many may also come from a decimal comma, or from a space between thousands.
    credible = first_line.startswith('"') or (splitter.separator != "," and len(grid[0]) > 2)
    return ["", *short.cells] if credible and len({cells[0] for cells in grid}) == len(grid) else None


def _without_blank_rows(batches: Iterable[pa.RecordBatch], origin: str) -> Iterator[pa.RecordBatch]:
    skipped = 0
    for batch in batches:
        blank = pa.scalar(True)
        for place in range(batch.num_columns):
            blank = pc.and_(blank, pc.fill_null(pc.equal(pc.utf8_trim_whitespace(batch.column(place)), ""), True))
            if not blank.true_count:
                break
        skipped += blank.true_count
        yield batch.filter(pc.invert(blank)) if blank.true_count else batch
    if skipped:
        warnings.warn(f"skipped {skipped} blank row(s) in {origin}", stacklevel=2)

"""CSV and TSV files as tables of text. DuckDB finds the dialect and parses; this finds the header."""

import glob
import re
import shutil
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from itertools import pairwise
from pathlib import Path
from statistics import mode

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from . import cells
from .listing import listed
from .table import BATCH_ROWS, Table, gather

_HEAD_ROWS = 200
_SEPARATORS = "\t;|,"  # Commas come last, as they also stand inside numbers.
_OPTIONS = "header = false, all_varchar = true, comment = '', hive_partitioning = false, quote = '\"'"

Row = Sequence[str | None]


def read_delimited(path: Path, known_names: Sequence[str] = ()) -> Table:
    """`known_names` are a model's columns. They mark the header even when they look like numbers."""
    with _connect(path) as (connection, file):
        separator, skipped = _dialect(connection, file)
        columns = gather(connection.sql(_query(file, separator, skipped)).to_arrow_reader(BATCH_ROWS))
    head = list(zip(*(column[:_HEAD_ROWS].to_pylist() for column in columns)))
    rows = [row for row in head if any(cell and cell.strip() for cell in row)]
    if not rows:
        raise ValueError(f"{path} is empty")
    header = _find_header(rows, known_names)
    if header is None and skipped:
        raise ValueError(f"{path}: line {skipped + 1} has more fields than the lines above it, and no header")
    body = pa.table(columns, [""] * len(columns))[0 if header is None else head.index(rows[header]) + 1 :]
    columns = gather(map(_without_blank_rows, body.to_batches()))
    if columns and (blank := len(body) - len(columns[0])):
        warnings.warn(f"skipped {blank} blank row(s) in {path}", stacklevel=2)
    names = [""] * len(rows[0]) if header is None else [cell or "" for cell in rows[header]]
    return Table(str(path), names, columns, header is not None, comma_is_decimal=separator == ";")


def _query(file: str, separator: str, skipped: int) -> str:
    """With bound parameters, DuckDB would read the whole file into memory before it gave a row."""
    literal = file.replace("'", "''")
    return f"FROM read_csv('{literal}', delim = '{separator}', skip = {skipped}, {_OPTIONS})"


@contextmanager
def _connect(path: Path) -> Iterator[tuple[duckdb.DuckDBPyConnection, str]]:
    settings = {"autoinstall_known_extensions": False, "threads": 2}
    try:
        with _unpacked(path) as file, duckdb.connect(config=settings) as connection:  # type: ignore[arg-type]
            connection.execute("SET enable_progress_bar = false")
            yield connection, glob.escape(str(file.resolve()))
    except (duckdb.Error, OSError, EOFError) as error:
        raise ValueError(f"could not read {path} as a table: {_cause(error)}") from error


@contextmanager
def _unpacked(path: Path) -> Iterator[Path]:
    """DuckDB itself unpacks only .gz and .zst."""
    if path.suffix not in (".bz2", ".xz", ".zip"):
        yield path
        return
    import fsspec

    with tempfile.TemporaryDirectory() as folder:
        plain = Path(folder, "table.csv")
        with open(path, "rb") as packed, open(plain, "wb") as target:
            try:
                shutil.copyfileobj(fsspec.compression.compr[path.suffix[1:]](packed, mode="rb"), target)
            except Exception as error:  # Each format has its own exception.
                raise OSError(error) from error
        yield plain


def _cause(error: Exception) -> str:
    if re.search("unicode|utf-8 encoded", str(error), re.IGNORECASE):
        return "it is not UTF-8 text. Save it again as UTF-8"
    if "invalid state" in str(error):
        return "its line ends are of mixed kinds, or a quote is not closed"
    lines = [line.strip() for line in str(error).split("Possible")[0].splitlines() if line.strip()]
    return " ".join(line[:160] for line in lines[:3])


def _dialect(connection: duckdb.DuckDBPyConnection, file: str) -> tuple[str, int]:
    """The separator, and the number of title lines."""
    sniff = f"SELECT Delimiter, SkipRows, len(Columns) FROM sniff_csv(?, {_OPTIONS}"
    lines = connection.execute(
        "FROM read_csv(?, columns = {line: VARCHAR}, delim = '\x01', quote = '', escape = '', header = false, "
        f"auto_detect = false, strict_mode = false, hive_partitioning = false) LIMIT {_HEAD_ROWS}",
        [file],
    ).fetchall()
    texts = [re.sub('"[^"]*"', "", line) for (line,) in lines if line]
    common = [mark for mark in _SEPARATORS if sum(mark in text for text in texts) > len(texts) / 2]
    for separator in common:
        try:
            ((_, skipped, width),) = connection.execute(f"{sniff}, delim = ?)", [file, separator]).fetchall()
        except duckdb.InvalidInputException:
            continue
        # DuckDB takes all lines above the widest for titles, even when they are most of the file.
        widths = [text.count(separator) + 1 for text in texts]
        if width > 1 and 2 * widths.count(width) >= widths.count(mode(widths)) + 1:
            return separator, skipped
    if common:
        _name_ragged_line(connection, file, common[0], texts)
    return ",", 0


def _name_ragged_line(connection: duckdb.DuckDBPyConnection, file: str, separator: str, texts: list[str]) -> None:
    """Read with the usual number of fields imposed, so that DuckDB's error names the line that breaks it."""
    counts = [text.count(separator) + 1 for text in texts]
    width = mode(counts)
    columns = ", ".join(f"c{index}: VARCHAR" for index in range(width))
    connection.execute(
        f"SELECT count(c0) FROM read_csv(?, delim = ?, skip = {counts.index(width)}, "
        f"columns = {{{columns}}}, auto_detect = false, {_OPTIONS})",
        [file, separator],
    ).fetchall()
    raise duckdb.InvalidInputException(f"its lines do not all have {width} fields")


def _without_blank_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    def filled(column: pa.Array) -> pa.Array:
        return pc.fill_null(pc.not_equal(pc.utf8_trim_whitespace(column), ""), False)

    if pc.all(filled(batch.column(0))).as_py():
        return batch
    return batch.filter(reduce(pc.or_, map(filled, batch.columns)))


def _find_header(rows: Sequence[Row], known_names: Sequence[str]) -> int | None:
    """The header's index, past any titles that a spreadsheet padded to the table's width."""
    index = 0
    while index + 1 < len(rows) and _is_title(rows[index]):
        index += 1
    first, body = rows[index], rows[index + 1 :]
    if known_names and set(known_names) <= {cell.strip() for cell in first if cell}:
        return index
    numeric = [cells.is_numeric(pa.array(column, pa.string())) for column in zip(*body)] or [True] * len(first)
    above_numbers = [cell for cell, is_numeric in zip(first, numeric) if is_numeric and cell]
    words = [cell for cell in above_numbers if cells.is_word(cell)]
    labels = [cell for cell in above_numbers if cell not in words]
    # Above whole numbers, a short 1, 2, 3 may well be data.
    has_fractions = any(re.search(r"\d[.,]\d", cell or "") for row in body for cell in row)
    if not above_numbers:
        return index
    if _counts_up(labels) and (has_fractions or len(labels) > 5):
        if not words:
            warnings.warn(
                f"took the first row ({listed(labels)}) for column names: if it is data, add a header above it",
                stacklevel=2,
            )
        return index
    if not words:
        return None
    if 2 * len(words) >= len(above_numbers):
        return index
    raise ValueError(
        f"cannot tell whether row 1 is a header: it has {words[0]!r} in column {first.index(words[0]) + 1} "
        "among numbers. Correct that cell, or give the columns names that are not numbers"
    )


def _is_title(row: Row) -> bool:
    filled = [cell for cell in row if cell and cell.strip()]
    return len(row) > 1 and filled == [row[0]] and cells.is_word(filled[0])


def _counts_up(names: list[str]) -> bool:
    """Whether these are labels such as 0, 1, 2 (as pandas writes them) or 2019, 2020, 2021."""
    if not all(name.strip().isdecimal() for name in names):
        return False
    numbers = [int(name) for name in names]
    steps = {after - before for before, after in pairwise(numbers)}
    return numbers == [0, 1] or (len(numbers) > 2 and len(steps) == 1 and min(steps) > 0)

"""Named columns as they came, read once. A large table lies in a nameless mapped file."""

import json
import mmap
import tempfile
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from .. import dataset
from . import contents
from .numbers import Style

BATCH_ROWS = 2**16
MAX_COLUMNS = 100_000


@dataclass
class Table:
    origin: str
    names: list[str]
    columns: Sequence[pa.ChunkedArray]
    has_header: bool = True
    separator: str | None = None  # Of a text file, all of whose cells are text.
    decimal: str | None = None  # The mark that the user has named.
    style: Style = Style()  # Settled when its numbers are read.
    schema: pa.Schema | None = None  # Of a source that has types: its own names, and what pandas noted there.
    frame: Any = None  # The DataFrame that it stands for.
    # By position, where a workbook's column mixes numbers with text: which of its cells were numbers.
    number_cells: dict[int, np.ndarray] = field(default_factory=dict)
    date_order: str | None = None  # Whether the user has said that the day or the month comes first.

    def __post_init__(self) -> None:
        check_width(self.origin, len(self.names))
        blank = "unnamed" if self.has_header else "column"
        self.names = [name.strip() or f"{blank}_{index + 1}" for index, name in enumerate(self.names)]
        if len(set(self.names)) < len(self.names):
            repeated = Counter(self.names).most_common(1)[0][0]
            raise ValueError(f"{self.origin} has more than one column named {repeated!r}")
        if not (self.columns and len(self)):
            raise ValueError(f"{self.origin} has no rows of data")

    def __len__(self) -> int:
        return len(self.columns[0] if self.frame is None else self.frame)

    @property
    def is_typed(self) -> bool:
        """Whether text was chosen for a column, and is not just how a file spells its numbers."""
        return self.schema is not None or self.frame is not None

    @classmethod
    def from_arrow(cls, origin: str, schema: pa.Schema, columns: Sequence[pa.ChunkedArray]) -> "Table":
        return cls(origin, schema.names, [column.cast(_workable(column.type)) for column in columns], schema=schema)


def check_width(origin: str, width: int) -> None:
    if width > MAX_COLUMNS:
        raise ValueError(f"{origin} has {width:,} columns, and a table may have {MAX_COLUMNS:,}: pass an array")


def first_batch(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """The rows by which a column of text is judged: the first batch that has more than gaps."""
    start = 0
    while start + BATCH_ROWS < len(column) and contents.is_all_gaps(column.slice(start, BATCH_ROWS)):
        start = min(start + BATCH_ROWS, len(column) - BATCH_ROWS)
    return column if len(column) <= BATCH_ROWS else column.slice(start, BATCH_ROWS)


def index_names(schema: pa.Schema | None) -> list[str]:
    """The columns in which pandas has stored an index."""
    stored = ((schema and schema.pandas_metadata) or {}).get("index_columns", [])
    return [name for name in stored if isinstance(name, str) and name in schema.names]  # type: ignore[union-attr]


def notes_on(schema: pa.Schema, kept: set[str], same_labels: bool) -> dict[bytes, Any] | None:
    """The schema's metadata for a table that has only the `kept` columns as they were, and perhaps new ones."""
    if not (notes := schema.pandas_metadata):
        return schema.metadata
    notes["columns"] = [each for each in notes["columns"] if each.get("field_name", each["name"]) in kept]
    notes["index_columns"] = [each for each in notes["index_columns"] if not isinstance(each, str) or each in kept]
    if not same_labels:  # New names are text, whatever the others were.
        notes["column_indexes"] = []
    return schema.metadata | {b"pandas": json.dumps(notes)}


def has_new_levels(new: pa.Array | pa.ChunkedArray, old: pa.ChunkedArray) -> bool:
    """Whether a categorical that was made from `old` has gained levels."""
    if not isinstance(new, pa.DictionaryArray):
        return False
    return not set(new.dictionary.to_pylist()) <= {each for part in old.chunks for each in part.dictionary.to_pylist()}


def gather(batches: Iterable[pa.RecordBatch]) -> list[pa.ChunkedArray]:
    """The batches' columns: in memory while they are small, and otherwise in a mapped file."""
    held, size, batches = [], 0, iter(batches)
    for batch in batches:
        held.append(batch)
        size += batch.nbytes
        if size > dataset.IN_MEMORY_BYTES:
            break
    else:
        return pa.Table.from_batches(held).columns if held else []
    with tempfile.TemporaryFile() as file:
        with pa.ipc.new_stream(file, held[0].schema) as writer:
            for batch in chain(held, batches):
                writer.write_batch(batch)
        file.flush()
        return pa.ipc.open_stream(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)).read_all().columns


def _workable(kind: pa.DataType) -> pa.DataType:
    """The type with plain strings in place of string views, which few of Arrow's functions take."""
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, _workable(kind.value_type), kind.ordered)
    return pa.large_string() if pa.types.is_string_view(kind) else kind

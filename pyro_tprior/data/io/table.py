"""Named columns as they came, read once. A large table lies in a nameless mapped file."""

import mmap
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa

from .. import dataset

BATCH_ROWS = 2**16


@dataclass
class Table:
    origin: str
    names: list[str]
    columns: list[pa.Array]
    has_header: bool = True
    comma_is_decimal: bool = False  # The separator suggests that "1,234" is a little over 1.
    frame: Any = None  # The DataFrame that it stands for.

    def __post_init__(self) -> None:
        blank = "unnamed" if self.has_header else "column"
        self.names = [name.strip() or f"{blank}_{index + 1}" for index, name in enumerate(self.names)]
        if repeated := [name for name, count in Counter(self.names).items() if count > 1]:
            raise ValueError(f"{self.origin} has more than one column named {repeated[0]!r}")
        if not (self.columns and len(self)):
            raise ValueError(f"{self.origin} has no rows of data")

    def __len__(self) -> int:
        return len(self.columns[0])

    def batches(self) -> Iterator[list[pa.Array]]:
        for start in range(0, len(self), BATCH_ROWS):
            yield [column.slice(start, BATCH_ROWS) for column in self.columns]

    @classmethod
    def from_frame(cls, frame: Any) -> "Table":
        columns = [_to_arrow(column) for _, column in frame.items()]
        return cls("the DataFrame", list(map(str, frame.columns)), columns, frame=frame)

    @classmethod
    def from_parquet(cls, path: Path) -> "Table":
        from pyarrow import parquet

        try:
            with parquet.ParquetFile(path, pre_buffer=False, buffer_size=2**20) as file:
                return cls(str(path), file.schema_arrow.names, gather(file.iter_batches(BATCH_ROWS)))
        except pa.ArrowException as error:
            raise ValueError(f"{path} is not a readable Parquet file: {error}") from error


def gather(batches: Iterator[pa.RecordBatch]) -> list[pa.ChunkedArray]:
    """The batches' columns: in memory while they are small, and otherwise in a mapped file."""
    held, size = [], 0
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


def _to_arrow(column: Any) -> pa.Array:
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowException, TypeError):  # Numbers mixed with words.
        return pa.array(column.astype("string"), from_pandas=True)

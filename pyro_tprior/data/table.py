"""Named columns that can be read batch by batch, again and again."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

BATCH_ROWS = 2**16


@dataclass
class Table:
    origin: str
    names: list[str]
    batches: Callable[[], Iterator[list[pa.Array]]]
    has_header: bool = True
    comma_is_decimal: bool = False  # The separator suggests that "1,234" is a little over 1.

    def __post_init__(self) -> None:
        blank = "unnamed" if self.has_header else "column"
        self.names = [name.strip() or f"{blank}_{index + 1}" for index, name in enumerate(self.names)]
        if repeated := [name for name, count in Counter(self.names).items() if count > 1]:
            raise ValueError(f"{self.origin} has more than one column named {repeated[0]!r}")

    @classmethod
    def of_text(cls, origin: str, name: str, cells: list[str]) -> "Table":
        return cls(origin, [name], lambda: _slices([pa.array(cells)], len(cells)))

    @classmethod
    def from_frame(cls, frame: Any) -> "Table":
        columns = [_to_arrow(column) for _, column in frame.items()]
        return cls("the DataFrame", list(map(str, frame.columns)), lambda: _slices(columns, len(frame)))

    @classmethod
    def from_parquet(cls, path: Path) -> "Table":
        from pyarrow import parquet

        def batches() -> Iterator[list[pa.Array]]:
            with parquet.ParquetFile(path, pre_buffer=False, buffer_size=2**20) as file:
                yield from (batch.columns for batch in file.iter_batches(BATCH_ROWS))

        try:
            return cls(str(path), parquet.read_schema(path).names, batches)
        except pa.ArrowException as error:
            raise ValueError(f"{path} is not a readable Parquet file: {error}") from error


def _slices(columns: list[pa.Array], rows: int) -> Iterator[list[pa.Array]]:
    for start in range(0, rows, BATCH_ROWS):
        yield [column.slice(start, BATCH_ROWS) for column in columns]


def _to_arrow(column: Any) -> pa.Array:
    try:
        array = pa.array(column, from_pandas=True)
    except (pa.ArrowException, TypeError):  # Numbers mixed with words.
        array = pa.array(column.astype("string"), from_pandas=True)
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array

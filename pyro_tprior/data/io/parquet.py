"""A Parquet file, or a folder of them, as one table."""

import re
from pathlib import Path

import pyarrow as pa
from pyarrow import parquet

from .table import BATCH_ROWS, Table, check_width, gather


def read_parquet(path: Path) -> Table:
    with open(path, "rb") as stream:
        try:
            with parquet.ParquetFile(stream, pre_buffer=False, buffer_size=2**20) as file:
                check_width(str(path), len(schema := file.schema_arrow))
                return Table.from_arrow(str(path), schema, gather(file.iter_batches(BATCH_ROWS)))
        except (pa.ArrowException, OSError) as error:
            raise ValueError(f"{path} is not a readable Parquet file: {error}") from error


def read_parts(folder: Path, files: list[Path]) -> Table:
    """In the order of their numbers. A subfolder such as year=2024 gives a column."""
    from pyarrow import dataset

    def by_number(file: Path) -> list[str]:
        return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", file.as_posix())]

    paths = [file.as_posix() for file in sorted(files, key=by_number)]
    try:
        parts = dataset.dataset(paths, format="parquet", partitioning="hive", partition_base_dir=folder.as_posix())
        # By itself, Arrow would take the columns of the first file alone.
        schemas = [parts.schema, *(part.physical_schema for part in parts.get_fragments())]
        schema = pa.unify_schemas(schemas, promote_options="permissive")
        check_width(str(folder), len(schema))
        batches = parts.replace_schema(schema).to_batches(batch_readahead=1, fragment_readahead=1)
        return Table.from_arrow(str(folder), schema, gather(batches))
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"the Parquet files in {folder} do not make one readable table: {error}") from error

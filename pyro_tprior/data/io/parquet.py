"""A Parquet file, or a folder of them, as one table."""

import base64
import re
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from .table import BATCH_ROWS, Table, check_width, gather

_LOGS = {"_delta_log": "a Delta Lake", "metadata/*.metadata.json": "an Iceberg", ".hoodie": "a Hudi"}
_INTEGER = re.compile(r"0|-?[1-9]\d{0,17}|__HIVE_DEFAULT_PARTITION__")  # The last marks a gap.


def read_parquet(path: Path) -> Table:
    with open(path, "rb") as stream:
        try:
            with parquet.ParquetFile(stream, pre_buffer=False, buffer_size=2**20) as file:
                check_width(str(path), len(schema := file.schema_arrow))
                return _with_categoricals(str(path), schema, gather(file.iter_batches(BATCH_ROWS)), file.metadata)
        except (pa.ArrowException, OSError) as error:
            raise ValueError(f"{path} is not a readable Parquet file: {error}") from error


def read_parts(folder: Path, files: list[Path]) -> Table:
    """The files as one table, in the order of their numbers. A subfolder such as year=2024 gives a column."""
    from pyarrow import dataset

    def by_number(file: Path) -> list[str]:
        return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", file.as_posix())]

    paths = [file.as_posix() for file in sorted(files, key=by_number)]
    try:
        # By itself, Arrow would take the columns of the first file alone.
        schemas = [part.physical_schema for part in dataset.dataset(paths, format="parquet").get_fragments()]
        keys = _partition_keys(folder, files, schemas)
        schema = pa.unify_schemas([*schemas, keys], promote_options="permissive")
        check_width(str(folder), len(schema))
        hive = dataset.partitioning(keys, flavor="hive")
        parts = dataset.dataset(paths, schema, "parquet", partitioning=hive, partition_base_dir=folder.as_posix())
        columns = gather(parts.to_batches(batch_readahead=1, fragment_readahead=1))
        return _with_categoricals(str(folder), schema, columns, parquet.read_metadata(paths[0]))
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"the Parquet files in {folder} do not make one readable table: {error}") from error


def refuse_logged_table(folder: Path, files: list[Path]) -> None:
    """Refuse a folder that is, holds or lies in a table whose log says which of its files still count."""
    around = [folder.resolve()]
    while "=" in around[-1].name or around[-1].name == "data":
        around.append(around[-1].parent)
    for each in [*around, *sorted({folder / inner for file in files for inner in file.relative_to(folder).parents})]:
        for pattern, kind in _LOGS.items():
            if any(each.glob(pattern)):
                raise ValueError(
                    f"{each} is {kind} table, whose files may hold rows that were deleted or replaced: "
                    "read it with its own library, and pass that table or save it as one Parquet file"
                )


def _partition_keys(folder: Path, files: list[Path], schemas: list[pa.Schema]) -> pa.Schema:
    """The columns that only the subfolders' names give: integers if all are written as such, and otherwise text."""
    names = (unquote(name) for file in files for name in file.relative_to(folder).parts[:-1] if "=" in name)
    kinds: dict[str, pa.DataType] = {}
    for key, value in (name.split("=", 1) for name in dict.fromkeys(names)):
        kinds[key] = kinds.get(key, pa.int64()) if _INTEGER.fullmatch(value) else pa.string()
    return pa.schema({key: kind for key, kind in kinds.items() if not all(key in each.names for each in schemas)})


def _with_categoricals(
    origin: str, schema: pa.Schema, columns: list[pa.ChunkedArray], metadata: parquet.FileMetaData
) -> Table:
    """The table, with the categoricals that Arrow reads as plain columns: those whose levels are not text."""
    if columns and (stored := (metadata.metadata or {}).get(b"ARROW:schema")):
        saved = {field.name: field.type for field in pa.ipc.read_schema(pa.py_buffer(base64.b64decode(stored)))}
        for place, field in enumerate(list(schema)):
            if isinstance(kind := saved.get(field.name), pa.DictionaryType) and _has_plain_levels(field.type):
                columns[place] = _categorical(columns[place], kind.ordered)
                schema = schema.set(place, field.with_type(columns[place].type))
    return Table.from_arrow(origin, schema, columns)


def _has_plain_levels(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or kind in (pa.bool_(), pa.float32(), pa.float64())


def _categorical(column: pa.ChunkedArray, ordered: bool) -> pa.ChunkedArray:
    levels = pc.unique(column).drop_null().sort()
    codes = pc.index_in(column, levels)
    return pa.chunked_array([pa.DictionaryArray.from_arrays(part, levels, ordered=ordered) for part in codes.chunks])

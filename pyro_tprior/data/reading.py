"""From whatever the user hands over to a `Dataset`."""

import os
import sys
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from .dataset import Dataset
from .declared import attempt
from .io.arrays import load_array, to_array
from .io.dialect import Dialect
from .io.folders import visible_files
from .io.listing import listed
from .ovals import load_ovals
from .schema import Schema

if TYPE_CHECKING:
    from .io.table import Table

BUILT_IN = ("ovals", "omniglot")
_IMAGES = (".bmp", ".gif", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
_PARQUET = (".parquet", ".pq")
_OTHER_FORMATS = (".xls", ".xlsb", ".ods", ".json", ".jsonl", ".ndjson", ".feather", ".arrow", ".h5", ".pkl", ".pt")


def read(
    data: Any,
    schema: Schema | None = None,
    *,
    declared: Mapping[str, str] | None = None,
    categories: bool = False,
    dialect: Dialect = Dialect(),  # noqa: B008
    data_dir: str | os.PathLike | None = None,
    resuming: bool = False,
    optional: Sequence[int] = (),
) -> Dataset:
    """Read data to train on or, given a model's `schema`, data to use that model on.

    Args:
        data: A path, a built-in set's name, an array, a tensor, or a table of pandas, Polars or Arrow.
        schema: That of the model which the data is for.
        declared: Kinds by column name: number, integer, category, date, or one of `declared.CARRIED`.
        categories: Whether the model that is to be trained takes categories and dates.
        dialect: What the user has said about how a table's file is written.
        data_dir: The folder that holds `omniglot/`.
        resuming: Whether the model of `schema` will train on the data, so that a row of totals or units is an error.
        optional: Columns of `schema` that the data may lack. They are then all gaps.
    """
    source = _open(data, schema, dialect, data_dir)
    if not isinstance(source, Dataset):
        from .features import choose_features, select_features, with_gaps_for

        source.date_order = dialect.date_order
        if schema and schema.columns and schema.all_columns:
            rest = [name for index, name in enumerate(schema.columns) if index not in optional]
            if optional and not source.has_header and len(source.names) == len(rest):
                source = replace(source, names=rest, has_header=True)
            source = with_gaps_for(source, [schema.columns[index] for index in optional], schema.levels)
            return select_features(source, schema.columns, schema.all_columns, schema.levels, schema.types, resuming)
        if schema and len(source.names) == schema.features:
            return select_features(source, source.names, source.names, {}, {}, resuming)
        if not (schema and optional and len(source.names) == schema.features - len(optional)):
            return choose_features(source, declared or {}, categories)
        values = select_features(source, source.names, source.names, {}, {}, resuming).values
        source = Dataset.from_array(source.origin, values)
    for name, kind in (declared or {}).items():
        raise ValueError(f"cannot {attempt(kind)} {name!r}: {source.name} has no named columns")
    if schema and optional and source.values.shape[1] == schema.features - len(optional):
        values = np.full((len(source), schema.features), np.nan)
        values[:, np.delete(np.arange(schema.features), optional)] = source.values
        source = Dataset.from_array(source.name, values)
    if schema and not source.columns and (dates := [name for name, facts in schema.types.items() if "date" in facts]):
        raise ValueError(f"the model has dates ({listed(dates)}), so it needs a table and not {source.name}")
    if schema and schema.levels and not source.columns:
        from .io.levels import are_truths

        if words := [name for name, levels in schema.levels.items() if not are_truths(levels)]:
            raise ValueError(f"the model has categories ({listed(words)}), so it needs a table and not {source.name}")
    return source


def is_built_in(data: Any) -> bool:
    return isinstance(data, str) and data in BUILT_IN


def _is_pandas(data: Any) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(data, (pandas.DataFrame, pandas.Series))


def _is_arrow_table(data: Any) -> bool:
    return hasattr(data, "__arrow_c_stream__") and hasattr(data, "schema")


def _open(data: Any, schema: Schema | None, dialect: Dialect, data_dir: str | os.PathLike | None) -> "Dataset | Table":
    if isinstance(data, Dataset):
        return data
    if isinstance(data, str) and data == "ovals":
        return load_ovals()
    if isinstance(data, str) and data == "omniglot":
        from .omniglot import load_omniglot

        return load_omniglot(data_dir)
    if isinstance(data, (str, os.PathLike)):
        return _open_path(Path(data), schema, dialect)
    if _is_pandas(data):
        from .io.frames import to_table

        if data.ndim == 1 and schema and len(schema.columns or ()) > 1 and len(schema.inputs) != 1:
            raise ValueError("a Series is read as one column: for one row, pass frame.iloc[[i]]")
        return to_table(data.to_frame() if data.ndim == 1 else data, dialect.decimal)
    if _is_arrow_table(data):
        import pyarrow as pa

        from .io.table import Table

        table = pa.table(data.to_arrow() if hasattr(data, "to_arrow") else data)
        return Table.from_arrow("the table", table.schema, table.columns)
    if schema is None and isinstance(data, tuple) and len(data) == 2 and getattr(data[0], "ndim", 0) > 1:
        raise ValueError("this tuple looks like inputs and labels: pass the inputs alone")
    return Dataset.from_array("the tensor" if isinstance(data, torch.Tensor) else "the array", to_array(data))


def _open_path(path: Path, schema: Schema | None, dialect: Dialect) -> "Dataset | Table":
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist (the built-in data sets are {' and '.join(BUILT_IN)})")
    if path.is_dir():
        return _open_folder(path, schema)
    before = path.stat()
    if before.st_size == 0:
        raise ValueError(f"{path} is empty")
    source, after = _open_file(path, schema, dialect), path.stat()
    if before.st_ino == after.st_ino and (before.st_size, before.st_mtime_ns) != (after.st_size, after.st_mtime_ns):
        raise ValueError(f"{path} changed while it was read: try again when it is complete")
    return source


def _open_file(path: Path, schema: Schema | None, dialect: Dialect) -> "Dataset | Table":
    suffix, known = path.suffix.lower(), (schema and schema.columns) or ()
    if suffix in (".npy", ".npz"):
        return Dataset.from_array(str(path), load_array(path))
    if suffix in _OTHER_FORMATS:
        raise ValueError(f"{suffix} files such as {path} are not read: save it as .csv, .xlsx, .parquet or .npy")
    if suffix in _IMAGES:
        from .io.images import read_images

        return read_images(path, [path], schema)
    if suffix in _PARQUET:
        from .io.parquet import read_parquet

        return read_parquet(path)
    if suffix in (".xlsx", ".xlsm"):
        from .io.workbook import read_workbook

        return read_workbook(path, dialect, known)
    from .io.delimited import read_delimited

    return read_delimited(path, dialect, known)


def _open_folder(folder: Path, schema: Schema | None) -> "Dataset | Table":
    from .io.images import read_images
    from .io.parquet import read_parts, refuse_logged_table

    files = visible_files(folder)
    images = [file for file in files if file.suffix.lower() in _IMAGES]
    if not images:
        refuse_logged_table(folder, files)
        # Names such as _SUCCESS and _temporary are the notes of the program that wrote the parts.
        files = [
            f for f in files if not any(part[0] == "_" and "=" not in part for part in f.relative_to(folder).parts)
        ]
    if not (chosen := images or [file for file in files if file.suffix.lower() in _PARQUET]):
        raise ValueError(f"{folder} holds no images ({', '.join(_IMAGES)}) and no Parquet files")
    if strays := sorted(set(files) - set(chosen)):
        kind = "images" if images else "Parquet files"
        warnings.warn(f"skipped {len(strays)} file(s) that are not {kind}, such as {strays[0]}", stacklevel=2)
    return read_images(folder, images, schema) if images else read_parts(folder, chosen)

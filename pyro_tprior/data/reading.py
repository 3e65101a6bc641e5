"""From whatever the user hands over to a `Dataset`."""

import os
import sys
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from .dataset import Dataset
from .io.dialect import Dialect
from .io.listing import listed
from .ovals import load_ovals
from .schema import Schema

if TYPE_CHECKING:
    from .io.table import Table

BUILT_IN = ("ovals", "omniglot")
_SPREADSHEETS = (".xls", ".xlsx", ".ods")


def read(
    data: Any,
    schema: Schema | None = None,
    *,
    declared: Mapping[str, str] | None = None,
    categories: bool = False,
    dialect: Dialect = Dialect(),  # noqa: B008
    data_dir: str | os.PathLike | None = None,
) -> Dataset:
    """Read data to train on or, given a model's `schema`, data to use that model on.

    Args:
        data: A path, a built-in set's name, an array, a tensor or a DataFrame.
        schema: That of the model which the data is for.
        declared: Kinds by column name: number, integer, category or carry.
        categories: Whether the model that is to be trained takes categories.
        dialect: What the user has said about how a table's file is written.
        data_dir: The folder that holds `omniglot/`.
    """
    source = _open(data, schema, data_dir)
    if not isinstance(source, Dataset):
        from .features import choose_features, select_features

        if schema and schema.columns and schema.all_columns:
            return select_features(source, schema.columns, schema.all_columns, schema.levels)
        if schema and len(source.names) == schema.features:
            return select_features(source, source.names, source.names, {})
        return choose_features(source, declared or {}, categories)
    for name, kind in (declared or {}).items():
        verb = "exclude" if kind == "carry" else "set the kind of"
        raise ValueError(f"cannot {verb} {name!r}: {source.name} has no named columns")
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


def _open(data: Any, schema: Schema | None, data_dir: str | os.PathLike | None) -> "Dataset | Table":
    if isinstance(data, Dataset):
        return data
    if isinstance(data, str) and data == "ovals":
        return load_ovals()
    if isinstance(data, str) and data == "omniglot":
        from .omniglot import load_omniglot

        return load_omniglot(data_dir)
    if isinstance(data, (str, os.PathLike)):
        return _open_path(Path(data), schema)
    if _is_pandas(data):
        from .io.table import Table

        if data.ndim == 1 and schema and len(schema.columns or ()) > 1:
            raise ValueError("a Series is read as one column: for one row, pass frame.iloc[[i]]")
        return Table.from_frame(data.to_frame() if data.ndim == 1 else data)
    if isinstance(data, torch.Tensor):
        tensor = data.detach().cpu()
        return Dataset.from_array("the tensor", (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy())
    if np.ma.isMaskedArray(data):
        data = np.ma.filled(data.astype(float), np.nan)
    try:
        array = data.toarray() if hasattr(data, "toarray") else np.asarray(data)
    except ValueError:
        array = np.empty(0, object)
    if array.dtype == object and not isinstance(data, np.ndarray):
        raise ValueError(f"data must be a path, an array, a tensor or a DataFrame, not this {type(data).__name__}")
    return Dataset.from_array("the array", array)


def _open_path(path: Path, schema: Schema | None) -> "Dataset | Table":
    suffix = path.suffix.lower()
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist (the built-in data sets are {' and '.join(BUILT_IN)})")
    from .io.images import SUFFIXES, read_images

    if path.is_dir() or suffix in SUFFIXES:
        return read_images(path, schema.image_shape.channels > 1 if schema and schema.image_shape else None)
    if path.stat().st_size == 0:
        raise ValueError(f"{path} is empty")
    if suffix in _SPREADSHEETS:
        raise ValueError(f"{path} is a spreadsheet: save it as CSV")
    if suffix in (".npy", ".npz"):
        return Dataset.from_array(str(path), _load_array(path))
    if suffix in (".parquet", ".pq"):
        from .io.table import Table

        return Table.from_parquet(path)
    from .io.delimited import read_delimited

    return read_delimited(path, (schema and schema.columns) or ())


def _load_array(path: Path) -> np.ndarray:
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return np.asarray(loaded)
        with loaded:
            if "X" in loaded or len(loaded) == 1:
                return loaded["X" if "X" in loaded else loaded.files[0]]
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} is damaged, or is not a NumPy file of plain numbers") from error
    raise ValueError(f"{path} holds the arrays {', '.join(loaded.files)}: name the one to use X")

"""Writes a result to a file, a batch at a time. The file's suffix chooses the format."""

import math
import os
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
from PIL import Image

from ..dataset import spool
from ..schema import image_shape
from . import cells
from .atomic import replacing
from .result import Result

_TEXT = {".csv": ",", ".tsv": "\t", ".csv.gz": ",", ".tsv.gz": "\t"}
_SUFFIXES = (*_TEXT, ".parquet", ".npy", ".npz", ".png")
_SHEET_MAX_IMAGES = 1024


def check_target(path: Path, protected: list[Path]) -> None:
    """Refuse, before any work is done, a target that cannot be written or would destroy an input."""
    for kept in filter(Path.exists, protected):
        if (path.exists() and path.samefile(kept)) or (
            path.suffix == ".png" and kept.resolve() in path.resolve().parents
        ):
            raise ValueError(f"will not write {path}: it would change {kept}, which this run reads")
    if path.is_dir() or not path.name.lower().endswith(_SUFFIXES):
        raise ValueError(f"cannot write {path}: give a file that ends in {', '.join(_SUFFIXES)}")


def write_draws(results: Iterable[Result], path: Path) -> None:
    """One after the other: in a table, with a first column `draw` that counts from 1, and in an array, stacked."""

    def numbered(draw: int, batch: pa.Table) -> pa.Table:
        renamed = batch.rename_columns([f"{name}_input" if name == "draw" else name for name in batch.column_names])
        return renamed.add_column(0, "draw", pa.array(np.full(len(batch), draw)))

    suffix = next(suffix for suffix in _SUFFIXES if path.name.lower().endswith(suffix))
    if suffix not in (*_TEXT, ".parquet"):
        stacked = spool(result.array[None] for result in results)
        write(Result(stacked.reshape(len(stacked), -1), None, stacked.shape[1:]), path)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path, f"{os.getpid()}{suffix}") as partial:
        batches = (numbered(draw, batch) for draw, result in enumerate(results, 1) for batch in result.batches())
        _write_table(batches, partial, _TEXT.get(suffix))


def write(result: Result, path: Path) -> None:
    """The file appears whole or not at all."""
    suffix = next(suffix for suffix in _SUFFIXES if path.name.lower().endswith(suffix))
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path, f"{os.getpid()}{suffix}") as partial:
        if suffix == ".npy":
            np.save(partial, result.array)
        elif suffix == ".npz":
            np.savez(partial, X=result.array)
        elif suffix == ".png":
            _contact_sheet(result).save(partial)
        else:
            _write_table(result.batches(), partial, _TEXT.get(suffix))


def _write_table(batches: Iterator[pa.Table], path: Path, separator: str | None) -> None:
    from pyarrow import csv, parquet

    batches = batches if separator is None else map(_inert, batches)
    first = next(batches)
    with pa.output_stream(path) as stream:
        if separator is None:
            writer = parquet.ParquetWriter(stream, first.schema)
        else:
            writer = csv.CSVWriter(stream, first.schema, write_options=csv.WriteOptions(delimiter=separator))
        with writer:
            for batch in chain([first], batches):
                writer.write_table(batch)


def _inert(batch: pa.Table) -> pa.Table:
    columns = [
        cells.as_inert_text(column)
        if cells.is_text(column) or pa.types.is_dictionary(column.type) or pa.types.is_binary(column.type)
        else column
        for column in batch.columns
    ]
    return pa.table(columns, cells.as_inert_text(pa.array(batch.schema.names)).to_pylist())


def _contact_sheet(result: Result) -> Image.Image:
    from skimage.util import montage

    shape = image_shape(result.shape)
    if shape is None or result.pixel_max is None or len(result.values) > _SHEET_MAX_IMAGES:
        raise ValueError(f"a .png holds images only, and at most {_SHEET_MAX_IMAGES}: write a .npy or .csv file")
    images = np.moveaxis(result.array, 1, -1) if shape.channels_first else result.array.reshape(-1, *shape[:3])
    grid = math.ceil(len(images) / math.ceil(len(images) ** 0.5)), math.ceil(len(images) ** 0.5)
    sheet = montage(
        images / result.pixel_max, fill=[0.5] * shape.channels, grid_shape=grid, padding_width=1, channel_axis=-1
    )
    return Image.fromarray((255 * sheet.clip(0, 1)).round().astype(np.uint8).squeeze())

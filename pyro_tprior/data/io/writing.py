"""Writes a result to a file, a batch at a time. The file's suffix chooses the format."""

import math
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
from PIL import Image
from pyarrow import parquet

from ..dataset import spool
from ..schema import image_shape
from . import csv_output
from .atomic import replacing
from .parquet import read_parquet
from .result import Result, unused
from .table import BATCH_ROWS, notes_on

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
    """Write several results to one file: stacked in an array, or in a table whose column `draw` counts from 1."""

    def numbered(draw: int, batch: pa.Table) -> pa.Table:
        names = [unused(name, set(batch.column_names)) if name == "draw" else name for name in batch.column_names]
        metadata = notes_on(batch.schema, set(names), same_labels=False)
        return pa.table([np.full(len(batch), draw), *batch.columns], ["draw", *names], metadata=metadata)

    suffix = _suffix(path)
    if suffix not in (*_TEXT, ".parquet"):
        stacked = spool(result.array[None] for result in results)
        write(Result(stacked.reshape(len(stacked), -1), None, stacked.shape[1:]), path)
        return
    with _replacing(path) as partial:
        tables = (
            numbered(draw, part) for draw, each in enumerate(results, 1) for part in each.batches(suffix in _TEXT)
        )
        _write_table(tables, partial, _TEXT.get(suffix))


def write(result: Result, path: Path) -> None:
    """Write a result to a file, which appears whole or not at all."""
    suffix = _suffix(path)
    with _replacing(path) as partial:
        if suffix == ".npy":
            np.save(partial, result.array)
        elif suffix == ".npz":
            np.savez(partial, X=result.array)
        elif suffix == ".png":
            _contact_sheet(result).save(partial)
        else:
            _write_table(result.batches(suffix in _TEXT), partial, _TEXT.get(suffix))


def _suffix(path: Path) -> str:
    return next(suffix for suffix in _SUFFIXES if path.name.lower().endswith(suffix))


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path, f"{os.getpid()}-{threading.get_native_id()}{_suffix(path)}") as partial:
            yield partial
    except OSError as error:
        raise OSError(f"could not write {path}: {error.strerror or error}") from error
    except pa.ArrowException as error:
        raise ValueError(f"{path} cannot hold these columns: {error}") from error


def _write_table(batches: Iterator[pa.Table], path: Path, separator: str | None) -> None:
    first = next(batches)
    if separator is None:
        _write_parquet(chain([first], batches), path, first.schema)
        return
    with open(path, "wb") as file, pa.output_stream(file, compression="gzip" if path.suffix == ".gz" else None) as out:
        out.write(csv_output.header(first.schema, separator))
        for batch in chain([first], batches):
            for start in range(0, len(batch), BATCH_ROWS):
                out.write(csv_output.lines(batch.slice(start, BATCH_ROWS), separator))


def _write_parquet(batches: Iterator[pa.Table], path: Path, schema: pa.Schema) -> None:
    """Write the batches. If a later draw needs a wider type, the file begins again with that."""
    with open(path, "wb") as file, parquet.ParquetWriter(file, schema) as writer:
        for batch in batches:
            if (wider := pa.unify_schemas([schema, batch.schema], promote_options="permissive")).types != schema.types:
                break
            writer.write_table(batch.cast(schema))
        else:
            return
    kept = {old.name for old, new in zip(schema, wider) if old.type == new.type}
    written = pa.table(read_parquet(path).columns, schema.names).cast(schema)
    _write_parquet(chain([written, batch], batches), path, pa.schema(wider, notes_on(schema, kept, same_labels=False)))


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

"""NumPy files, tensors, sparse matrices and whatever else can be an array."""

import math
import shutil
import tempfile
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .. import dataset

_SPARSE_BLOCK_CELLS = 2**21


def to_array(data: Any) -> np.ndarray:
    if isinstance(data, torch.Tensor):
        tensor = data.detach().cpu().to_dense()
        return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()
    if hasattr(data, "tocsr"):
        return _dense(data)
    if np.ma.isMaskedArray(data):
        return np.ma.filled(data.astype(float), np.nan)
    if isinstance(data, (torch.utils.data.Dataset, list)) and _has_labels(data):
        raise ValueError(
            f"each item of this {type(data).__name__} has several parts, such as inputs and labels: "
            "pass one tensor of the inputs alone"
        )
    try:
        array = np.asarray(data)
    except ValueError:
        array = np.empty(0, object)
    if array.dtype == object and not isinstance(data, np.ndarray):
        raise ValueError(f"data must be a path, an array, a tensor or a DataFrame, not this {type(data).__name__}")
    return array


def load_array(path: Path) -> np.ndarray:
    """The array in a .npy or .npz file. A large .npy file is mapped, not read."""
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return np.asarray(loaded) if loaded.nbytes > dataset.IN_MEMORY_BYTES else np.array(loaded)
        with loaded:
            if "X" in loaded or len(loaded) == 1:
                return np.asarray(loaded["X" if "X" in loaded else loaded.files[0]])
        from scipy import sparse

        matrix = sparse.load_npz(path) if {"format", "shape", "data"} <= set(loaded.files) else None
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{path} is damaged, or is not a NumPy file of plain numbers") from error
    if matrix is None:
        raise ValueError(f"{path} holds the arrays {', '.join(loaded.files)}: name the one to use X")
    return _dense(matrix)


def _has_labels(data: Any) -> bool:
    item = data[0] if hasattr(data, "__len__") and len(data) else None
    return isinstance(item, tuple) and len(item) > 1 and any(getattr(part, "ndim", 0) for part in item)


def _dense(matrix: Any) -> np.ndarray:
    size = math.prod(matrix.shape) * matrix.dtype.itemsize
    if size <= dataset.IN_MEMORY_BYTES or matrix.ndim != 2:
        return matrix.toarray()
    if size > (free := shutil.disk_usage(tempfile.gettempdir()).free):
        raise ValueError(
            f"a sparse matrix of shape {matrix.shape} takes {size / 1e9:,.1f} GB with its zeros filled in, "
            f"but the temporary folder has {free / 1e9:,.1f} GB free: pass fewer rows, or set TMPDIR"
        )
    rows, step = matrix.tocsr(), max(1, _SPARSE_BLOCK_CELLS // matrix.shape[1])
    return dataset.spool(rows[start : start + step].toarray() for start in range(0, matrix.shape[0], step))

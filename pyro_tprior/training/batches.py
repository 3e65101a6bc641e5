"""Serves rows to the model: split, shuffled, scaled, and on its device."""

import numpy as np
import torch
from torch import Tensor

from ..data import Dataset, Schema
from ..data.schema import as_tensor
from .defaults import validation_rows
from .devices import available_memory

_SCALE_ONCE_CELLS = 2**24


def split_rows(data: Dataset, share: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Training and validation indices, in random order. Rows with no observed cell are in neither."""
    rows = np.delete(np.arange(len(data)), data.survey.empty_rows)
    np.random.default_rng(seed).shuffle(rows)
    held_out = validation_rows(len(rows), share)
    return rows[held_out:], rows[:held_out]


class Rows:
    """Small data is scaled once. Images and large data stay as they are, and are scaled batch by batch."""

    def __init__(self, data: Dataset, schema: Schema, device: torch.device) -> None:
        self.values, self.schema, self.device = data.values, schema, device
        self.scale = schema.scaler(device)
        self.resident: Tensor | None = None
        self.is_scaled = data.values.size <= _SCALE_ONCE_CELLS
        if self.is_scaled:
            self.resident = self.scale(as_tensor(data.values).to(device))
        elif device.type == "cuda" and 2 * data.values.nbytes < available_memory(device) / 2:
            self.resident = as_tensor(data.values).to(device)

    @property
    def on_gpu(self) -> bool:
        return self.resident is not None and self.resident.is_cuda

    def index(self, rows: np.ndarray) -> Tensor:
        """Row numbers, on the device from which `take` gathers."""
        return torch.from_numpy(rows).to("cpu" if self.resident is None else self.device)

    def take(self, index: Tensor) -> Tensor:
        if self.resident is not None:
            rows = self.resident.index_select(0, index)
            return rows if self.is_scaled else self.scale(rows)
        rows = as_tensor(self.values[index.numpy()], copy=False)
        if self.device.type == "cuda":
            rows = rows.pin_memory().to(self.device, non_blocking=True)
        return self.scale(rows)

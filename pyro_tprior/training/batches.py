"""Serves rows to the model: scaled, and on its device."""

import numpy as np
import torch
from torch import Tensor

from ..data import Dataset, Schema
from ..data.dataset import chunks
from ..data.schema import as_tensor
from .devices import available_memory

_SCALE_ONCE_CELLS = 2**24


class Rows:
    """Small data is scaled once. Images and large data stay as they are, and are scaled batch by batch."""

    def __init__(self, data: Dataset, schema: Schema, device: torch.device) -> None:
        self.values, self.schema, self.device = data.values, schema, device
        self.scale = schema.scaler(device)
        self.resident: Tensor | None = None
        self.is_scaled = data.values.size <= _SCALE_ONCE_CELLS
        if self.is_scaled:
            self.resident = torch.cat([self.scale(as_tensor(raw).to(device)) for _, raw in chunks(data.values)])
        elif device.type == "cuda" and len(data) * as_tensor(data.values[:1]).nbytes < available_memory(device) / 4:
            self.resident = as_tensor(data.values).to(device)

    def index(self, rows: np.ndarray) -> Tensor:
        """Row numbers, on the device from which `take` gathers."""
        return torch.from_numpy(rows).to("cpu" if self.resident is None else self.device)

    def take(self, index: Tensor) -> Tensor:
        return self.finish(self.fetch(index))

    def fetch(self, index: Tensor) -> Tensor:
        """The part of `take` that a step cannot record."""
        if self.is_scaled:
            return index
        if self.resident is not None:
            return self.scale(self.resident.index_select(0, index))
        rows = as_tensor(self.values[index.numpy()], copy=False)
        if self.device.type == "cuda":
            rows = rows.pin_memory().to(self.device, non_blocking=True)
        return self.scale(rows)

    def finish(self, fetched: Tensor) -> Tensor:
        return self.resident.index_select(0, fetched) if self.is_scaled else fetched  # type: ignore[union-attr]

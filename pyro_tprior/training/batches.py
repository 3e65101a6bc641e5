"""Serves rows to the model: scaled, and on its device."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..batch import Batch
from ..data import Dataset, Schema
from ..data.dataset import chunks
from ..data.schema import as_tensor
from ..memory import available_memory

_SCALE_ONCE_CELLS = 2**24
_SCALED_CELL_BYTES = 12  # A cell and the two sides of its interval.


class Rows:
    """Small data is scaled once. Images and large data stay as they are, and are scaled batch by batch.

    Either kind lies on the GPU if there is room, so that a step copies nothing from the host.
    """

    def __init__(self, data: Dataset, schema: Schema, device: torch.device) -> None:
        self.data, self.values, self.schema, self.device = data, data.values, schema, device
        self.scale = schema.scaler(device)
        self.scaled: Batch | None = None
        self.raw: Tensor | None = None
        room = available_memory(device) / 4 if device.type == "cuda" else 0
        fits_scaled = not schema.scales_on_device and _SCALED_CELL_BYTES * data.values.size < room
        if data.values.size <= _SCALE_ONCE_CELLS or fits_scaled:
            self.scaled = Batch.join([self._scale(as_tensor(raw)) for _, raw in chunks(data.values)])
        elif schema.scales_on_device and len(data) * as_tensor(data.values[:1]).nbytes < room:
            self.raw = as_tensor(data.values).to(device)

    def index(self, rows: np.ndarray) -> Tensor:
        """Row numbers, on the device from which `take` gathers."""
        return torch.from_numpy(rows).to("cpu" if self.scaled is None and self.raw is None else self.device)

    def take(self, index: Tensor) -> Batch:
        return self.finish(self.fetch(index))

    def fetch(self, index: Tensor) -> Any:
        """The part of `take` that a step cannot record. It gives what `finish` takes."""
        if self.scaled:
            return index
        if self.raw is not None:
            return self.scale(self.raw.index_select(0, index))
        return self._scale(as_tensor(self.values[index.numpy()], copy=False))

    def finish(self, fetched: Any) -> Batch:
        return self.scaled.map(lambda part: part.index_select(0, fetched)) if self.scaled else fetched

    def _scale(self, rows: Tensor) -> Batch:
        if self.device.type == "cuda" and self.schema.scales_on_device:
            rows = rows.pin_memory().to(self.device, non_blocking=True)
        return self.scale(rows)

"""Rows as a model sees them."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor


class Batch(NamedTuple):
    """Tensors with one row for each row of data. A part that the data has no use for is None.

    Attributes:
        cells: One number for each column, with NaN for a gap.
        below: How far the interval that a rounded number or a spike stands for goes below its cell.
        above: How far it goes above.
        shown: Under links, 1 for each cell that the decoder reads, and that is not scored.
        unlinked: Under links, a column with 1 for each row that is rebuilt from z alone.
        weight: How much each row counts in the loss.
    """

    cells: Tensor
    below: Tensor | None = None
    above: Tensor | None = None
    shown: Tensor | None = None
    unlinked: Tensor | None = None
    weight: Tensor | None = None

    @property
    def size(self) -> int:
        """The number of rows."""
        return len(self.cells)

    def map(self, function: Callable[[Tensor], Tensor]) -> "Batch":
        return Batch(*(None if part is None else function(part) for part in self))  # type: ignore[arg-type]

    def select(self, rows: Any) -> "Batch":
        return self.map(lambda part: part[rows])

    def repeated(self, times: int) -> "Batch":
        return self.map(lambda part: part.repeat(times, *[1] * (part.dim() - 1)))

    def cycled(self, start: int, stop: int) -> "Batch":
        """These rows of the batch, as if it were repeated without end."""
        return self.select(torch.arange(start, stop, device=self.cells.device) % self.size)

    def hiding(self, hidden: Tensor) -> "Batch":
        """The same rows, with gaps where `hidden` is true."""
        return self._replace(cells=self.cells.masked_fill(hidden, math.nan))

    @staticmethod
    def join(batches: "list[Batch]") -> "Batch":
        return Batch(*(None if parts[0] is None else torch.cat(parts) for parts in zip(*batches)))  # type: ignore[arg-type]

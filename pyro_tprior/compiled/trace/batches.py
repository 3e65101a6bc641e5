"""The argument of a recorded function: one tensor, or a NamedTuple whose fields are tensors or None."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

Batch = Any  # No annotation says "any NamedTuple".


def tensors_of(batch: Batch) -> list[Tensor]:
    return [batch] if isinstance(batch, Tensor) else [part for part in batch if part is not None]


def with_tensors(batch: Batch, tensors: Sequence[Tensor]) -> Batch:
    """A batch of the same type, with these tensors in place of its own."""
    if isinstance(batch, Tensor):
        return tensors[0]
    supply = iter(tensors)
    return batch._make(None if part is None else next(supply) for part in batch)


def form_of(batch: Batch) -> list:
    """Each field's shape and dtype, or None. A recording serves only batches of one form."""
    parts = [batch] if isinstance(batch, Tensor) else batch
    return [None if part is None else (part.shape, part.dtype) for part in parts]

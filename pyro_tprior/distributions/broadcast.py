"""Undoing `expand`, so that work on a shared parameter is done once and not once a row."""

from torch import Tensor


def unexpand(tensor: Tensor, event_dim: int = 0) -> Tensor:
    """Shrink the batch dimensions that only repeat one value to size 1."""
    if tensor.is_leaf and tensor.requires_grad:
        return tensor  # Each element of a leaf is owed its own gradient.
    for dim in range(tensor.dim() - event_dim):
        if tensor.stride(dim) == 0 and tensor.size(dim) > 1:
            tensor = tensor.narrow(dim, 0, 1)
    return tensor


def cast_like(value: Tensor, like: Tensor) -> Tensor:
    """`value.to(like)` in two steps. On Apple's MPS, the gradient is wrong if one call changes dtype and device."""
    return value.to(like.dtype).to(like.device)

"""Keeps glibc from giving freed memory back to the system, where each step or pass would fault its pages in anew.

The blocks here are never touched, so they take no real memory, and other allocators simply ignore them.
"""

import torch
from torch import Tensor

_LARGEST_HEAP_BLOCK = 31 * 2**20
_HELD_BLOCKS = 10


def keep_freed_memory() -> None:
    """Once a large block has been freed, smaller ones come from the heap, and twice its size stays there."""
    _block(_LARGEST_HEAP_BLOCK)


def keep_more_freed_memory() -> Tensor:
    """For as long as the result is held. The heap shrinks only from its top, so a block there keeps the room below."""
    keep_freed_memory()
    return [_block(_LARGEST_HEAP_BLOCK - 2**20) for _ in range(_HELD_BLOCKS)][-1]


def _block(size: int) -> Tensor:
    return torch.empty(size, dtype=torch.uint8, device="cpu")

"""Keeps glibc from giving freed memory back to the system, where each step or pass would fault its pages in anew.

The blocks here are never touched, so they take no real memory, and other allocators simply ignore them.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

_LARGEST_HEAP_BLOCK = 31 * 2**20
_HELD_BLOCKS = 10


def keep_freed_memory() -> None:
    """Once a large block has been freed, smaller ones come from the heap, and twice its size stays there."""
    _block(_LARGEST_HEAP_BLOCK)


@contextmanager
def keeping_more_freed_memory() -> Iterator[None]:
    """The heap shrinks only from its top, so a block that is held there keeps all the room below it."""
    keep_freed_memory()
    top = [_block(_LARGEST_HEAP_BLOCK - 2**20) for _ in range(_HELD_BLOCKS)][-1]
    yield
    del top


def _block(size: int) -> Tensor:
    return torch.empty(size, dtype=torch.uint8, device="cpu")

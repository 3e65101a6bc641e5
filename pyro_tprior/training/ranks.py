"""The processes that `torchrun` started, or this one alone."""

import atexit
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
import torch.distributed as distributed
from torch import Tensor

Value = TypeVar("Value")


def _disconnect() -> None:
    """A group that outlives Python can abort its process, and `torchrun` then kills the ranks still at work."""
    if distributed.is_initialized():
        distributed.destroy_process_group()


class Ranks:
    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.rank, self.count = 0, int(os.environ.get("WORLD_SIZE", 1)) if "RANK" in os.environ else 1
        if self.count > 1:
            if not distributed.is_initialized():
                # CPU tensors go over gloo, so that agreeing on a flag never waits for a GPU.
                distributed.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
                atexit.register(_disconnect)
            self.rank = distributed.get_rank()

    def __enter__(self) -> "Ranks":
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        if kind and issubclass(kind, Exception) and self.device.type == "cuda":
            atexit.unregister(_disconnect)  # NCCL would wait for the other ranks, which are waiting for this one.
        elif not kind and self.count > 1:
            with self._connected():
                distributed.barrier()  # A rank that ends right after sending a tensor can abort as gloo frees it.

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def share(self, index: Tensor) -> Tensor:
        """This rank's rows of each batch."""
        return index if self.count == 1 else index[..., self.rank :: self.count]

    def sum_all(self, tensors: list[Tensor]) -> None:
        """Replace each tensor by its sum over ranks. Losses are sums over rows, so this weights by rows."""
        if self.count > 1:
            flat = torch.cat([tensor.flatten() for tensor in tensors])
            with self._connected():
                distributed.all_reduce(flat)
            for tensor, total in zip(tensors, flat.split([tensor.numel() for tensor in tensors])):
                tensor.copy_(total.view_as(tensor))

    def highest(self, *numbers: int) -> list[int]:
        if self.count == 1:
            return list(numbers)
        votes = torch.tensor(numbers)
        with self._connected():
            distributed.all_reduce(votes, distributed.ReduceOp.MAX)
        return votes.tolist()

    def copy_first(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors if self.count > 1 else ():
            with self._connected():
                distributed.broadcast(tensor.detach(), 0)

    def from_first(self, function: Callable[[], Value]) -> Value:
        """Call a function on the first rank alone. Every rank gets its result, or its error."""
        if self.count == 1:
            return function()
        outcome: list[Any] = [None, None]
        if self.is_first:
            try:
                outcome[0] = function()
            except (OSError, ValueError) as error:
                outcome[1] = error
        with self._connected():
            distributed.broadcast_object_list(outcome, 0, device=torch.device("cpu"))
        if outcome[1]:
            raise outcome[1]
        return outcome[0]

    @contextmanager
    def _connected(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            cause = str(error).strip().partition("\n")[0]
            raise ConnectionError(f"rank {self.rank} lost another rank ({cause}): start again with --resume") from error

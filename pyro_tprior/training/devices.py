"""Which device to compute on, and with how many threads."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch
from threadpoolctl import ThreadpoolController

from .._internals import mkl_threads


def choose_device(name: str) -> torch.device:
    if name == "cpu":
        return torch.device("cpu")
    try:
        return _gpu()
    except (RuntimeError, AssertionError) as error:
        if name == "cuda":
            raise ValueError(f"--device cuda was asked for, but {str(error).splitlines()[0]}") from error
        return torch.device("cpu")


def _gpu() -> torch.device:
    if not torch.cuda.is_available():
        raise RuntimeError("torch finds no CUDA device")
    if (ranks := int(os.environ.get("LOCAL_WORLD_SIZE", 1))) > torch.cuda.device_count():
        raise RuntimeError(f"this machine has {torch.cuda.device_count()} GPU(s) for {ranks} ranks")
    if "LOCAL_RANK" in os.environ:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    device = torch.device("cuda", torch.cuda.current_device())
    torch.ones(1, device=device).exp().item()  # Fails on a GPU for which this build of torch has no kernels.
    return device


@contextmanager
def threads(count: int) -> Iterator[None]:
    """Limit torch's threads for the calling thread alone, where `torch.set_num_threads` would for the process."""
    torch.get_num_threads()  # torch sets a thread's count on first use, which would undo the limit.
    with _pools().limit(limits=count, user_api="openmp"), mkl_threads(count):
        yield


@cache
def _pools() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")

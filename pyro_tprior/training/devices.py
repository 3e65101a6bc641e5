"""Which device to compute on, and how much memory it has free."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
import torch

_CGROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")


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
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def available_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    limit = _CGROUP_LIMIT.read_text().strip() if _CGROUP_LIMIT.exists() else ""
    available = psutil.virtual_memory().available
    return min(available, int(limit)) if limit.isdigit() else available

"""Which device to compute on, and how much memory it has free."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
import torch
from threadpoolctl import threadpool_limits

# psutil sees the whole machine, and not a container's limit under either version of cgroups.
_CGROUP_LIMITS = Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")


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
        with threadpool_limits(count, "blas"):  # NumPy's and SciPy's own threads.
            yield
    finally:
        torch.set_num_threads(before)


def available_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    limits = [file.read_bytes().strip() for file in _CGROUP_LIMITS if file.exists()]
    return min([psutil.virtual_memory().available, *(int(limit) for limit in limits if limit.isdigit())])

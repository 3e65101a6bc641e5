"""asinh at NumPy's speed. On the CPU torch's takes thirty times as long."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._internals import is_intercepted

_MIN_ELEMENTS = 2**12


def asinh(value: Tensor) -> Tensor:
    is_ordinary = value.is_cpu and value.dtype in (torch.float32, torch.float64) and not is_intercepted()
    return _Asinh.apply(value) if is_ordinary and value.numel() >= _MIN_ELEMENTS else value.asinh()


class _Asinh(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, value: Tensor) -> Tensor:
        ctx.save_for_backward(value)
        return torch.from_numpy(np.arcsinh(value.detach().numpy()))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:  # type: ignore[override]
        (value,) = ctx.saved_tensors
        return gradient * (value * value + 1).rsqrt()

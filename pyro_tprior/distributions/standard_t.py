"""Density and entropy of t(df, 0, I). Their gamma terms cancel badly, so they are taken in float64."""

import math

import torch
from torch import Tensor

from .broadcast import cast_like, unexpand

# Past this df/2, a difference of two lgammas loses digits that a float64 caller would miss.
_STIRLING_FROM = 1e3


def in_float64(tensor: Tensor) -> Tensor:
    """Apple's GPUs have no float64, so their tensors go to the CPU."""
    return (tensor.cpu() if tensor.is_mps else tensor).double()


def log_normaliser(df: Tensor, dim: int) -> Tensor:
    """The log density at the origin, in float64."""
    x, h = in_float64(df) / 2, dim / 2
    ratio = torch.lgamma(x + h) - torch.lgamma(x) - h * x.log()
    if df.dtype == torch.float64:
        stirling = (x + h - 0.5) * torch.log1p(h / x) - h - h / (12 * x * (x + h))
        stirling = stirling + (x**-3 - (x + h) ** -3) / 360
        ratio = torch.where(x > _STIRLING_FROM, stirling, ratio)
    return ratio - h * math.log(2 * math.pi)


def entropy(df: Tensor, dim: int) -> Tensor:
    """The entropy, in float64."""
    x, h = in_float64(df) / 2, dim / 2
    gap = torch.digamma(x + h) - torch.digamma(x)
    if df.dtype == torch.float64:
        stirling = torch.log1p(h / x) + h / (2 * x * (x + h)) + (x**-2 - (x + h) ** -2) / 12
        gap = torch.where(x > _STIRLING_FROM, stirling, gap)
    return (x + h) * gap - log_normaliser(df, dim)


def log_density(squared_norm: Tensor, df: Tensor, dim: int, log_det: Tensor) -> Tensor:
    """The log density at a whitened point; `log_det` is that of the map that whitened it."""
    df = unexpand(df)
    constant = cast_like(log_normaliser(df, dim), squared_norm) - log_det
    return constant - (df + dim) / 2 * torch.log1p(squared_norm / df)

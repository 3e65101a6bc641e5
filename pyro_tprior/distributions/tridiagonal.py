"""The full-covariance KL's terms from a tridiagonal form of Σ, for a step that is being compiled (docs/kl.md).

LAPACK decomposes one row's Σ at a time. Here the rows are the last dimension, and all take the same steps, so a
compiler fills its vectors with them. Uncompiled, these hundreds of small operators are slower than `eigh`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

from .._internals import in_memory
from .quadrature import Resolvent, refuse_second_derivative

# The code grows with the dimension, and a product of this many `_MIN_RATIO`s still fits in float64.
_MAX_DIM, _MIN_RATIO = 32, 1e-8
# Past this s·tr Σ, the terms no longer change the integrand.
_MAX_STRETCH = 1e18
# They keep the tridiagonal matrix positive definite after rounding.
_RELATIVE_JITTER, _JITTER = 1e-6, 1e-12

_is_compiling = ContextVar("is_compiling", default=False)


@contextmanager
def for_a_compiler() -> Iterator[None]:
    """The KLs in this block are being recorded to be compiled."""
    token = _is_compiling.set(True)
    try:
        yield
    finally:
        _is_compiling.reset(token)


def pays(loc: Tensor, dtype: torch.dtype) -> bool:
    return _is_compiling.get() and loc.is_cpu and dtype == torch.float32 and 2 < loc.size(-1) <= _MAX_DIM


def tridiagonal_resolvent(loc: Tensor, scale_tril: Tensor) -> Resolvent:
    def resolvent(s: Tensor, ratio: Tensor, shrink: Tensor) -> tuple[Tensor, Tensor]:
        batch, dim = s.shape[:-1], loc.size(-1)
        locs = loc.expand(*batch, dim).reshape(-1, dim)
        roots = (scale_tril * ratio.sqrt().unsqueeze(-1)).expand(*batch, dim, dim).reshape(-1, dim, dim)
        log_det, quadratic = _Terms.apply(*(each.movedim(0, -1) for each in (locs, roots, s.reshape(len(locs), -1))))
        return log_det.t().reshape(s.shape), quadratic.t().reshape(s.shape) * shrink

    return resolvent


class _Terms(torch.autograd.Function):
    """log det C and μᵀC⁻¹μ at each node s, where C = I + s L Lᵀ. The nodes are constants."""

    @staticmethod
    def forward(ctx: Any, loc: Tensor, root: Tensor, s: Tensor) -> tuple[Tensor, Tensor]:
        size = root.square().sum((0, 1)).clamp(min=1e-30).sqrt()
        s = in_memory((s * size.square()).clamp(max=_MAX_STRETCH).contiguous())
        root, axes = _reflected(loc, root / size)
        length = (axes[0] * loc).sum(0)
        diagonal = root.square().sum(1) * (1 + _RELATIVE_JITTER) + _JITTER
        beside = (root[1:] * root[:-1]).sum(1)
        # The pivots of C, from the last one up. Each is 1 + `excess`, and their product is 1 + `total`.
        total = s * diagonal[-1]
        inverses = [(1 + total).reciprocal()]
        for index in reversed(range(len(beside))):
            excess = (s * (diagonal[index] - s * inverses[0] * beside[index].square())).clamp(min=0)
            inverses.insert(0, (1 + excess).reciprocal())
            total = total * (1 + excess) + excess
        ctx.save_for_backward(s, size, root, axes, length, beside, *inverses)
        return total.log1p(), length.square() * inverses[0]

    @staticmethod
    def backward(ctx: Any, of_log_det: Tensor, of_quadratic: Tensor) -> tuple[Tensor, Tensor, None]:  # type: ignore[override]
        """Σ's gradient is a sum over the nodes of multiples of C⁻¹ and of uuᵀ, where u = C⁻¹μ.

        On and below the diagonal, a node's term is the outer product of `left` and `right`.
        """
        refuse_second_derivative()
        s, size, root, axes, length, beside, *inverses = ctx.saved_tensors
        weight, first = in_memory((of_log_det * s).contiguous()), length * inverses[0]
        pull = in_memory((of_quadratic * first).contiguous())
        left = [torch.ones_like(s, dtype=torch.float64)]
        right = [(weight * inverses[0] - pull * (s * first)).double()]
        for index, inverse in enumerate(inverses[1:]):
            ratio = -s * inverse * beside[index]
            ratio = ratio.masked_fill(ratio.abs() < _MIN_RATIO, _MIN_RATIO).double()
            left.append(left[-1] * ratio)
            right.append(right[-1] * ratio + (weight * inverse).double() / left[-1])
        lefts = torch.stack(left)
        lower = (lefts[:, None] * torch.stack(right)).sum(2).to(root)
        is_lower = torch.ones_like(root[..., :1], dtype=torch.bool).movedim(-1, 0).tril().movedim(0, -1)
        of_sigma = in_memory(torch.where(is_lower, lower, lower.transpose(0, 1)).contiguous())
        of_root = (axes[:, :, None] * (of_sigma[:, :, None] * root).sum(1)[:, None]).sum(0)
        of_loc = (axes * (lefts * pull).sum(1, keepdim=True).to(root)).sum(0)
        return 2 * of_loc, of_root * (2 / size), None


def _reflected(loc: Tensor, root: Tensor) -> tuple[Tensor, ...]:
    """QᵀL and Qᵀ, for an orthogonal Q whose first column lies along μ, and which makes QᵀLLᵀQ tridiagonal.

    Each Householder reflection turns one column of that matrix onto an axis, and so finishes one row.
    """
    dim = len(loc)
    identity = torch.eye(dim, dtype=root.dtype, device=root.device).unsqueeze(-1).expand_as(root)
    rest, column, rows = in_memory(torch.cat([root, identity], 1)), in_memory(loc.contiguous()), []
    while len(rest) > 1:
        tail = column[1:].square().sum(0)
        # The small term gives a column of zeros a reflection too.
        head = column[0] + ((column[0].square() + tail).sqrt() + 1e-15).copysign(column[0])
        shift = ((column[1:, None] * rest[1:]).sum(0) + head * rest[0]) * (2 / (head.square() + tail))
        rows.append(rest[0] - head * shift)
        rest = in_memory(rest[1:] - column[1:, None] * shift)
        column = (rest[:, :dim] * rows[-1][:dim]).sum(1)
    return torch.stack([*rows, rest[0]]).split(dim, 1)

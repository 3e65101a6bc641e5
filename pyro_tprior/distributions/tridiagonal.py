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

from .._internals import laid_out
from .quadrature import Resolvent, refuse_second_derivative

_LANES = 16  # The rows in a group: enough to fill a vector, and few enough for their matrices to stay in the cache.
# The code grows with the dimension, and a product of this many `_MIN_RATIO`s still fits in float64.
DIMS, _MIN_RATIO = range(3, 33), 1e-8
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
    return _is_compiling.get() and loc.is_cpu and dtype == torch.float32 and loc.size(-1) in DIMS


def tridiagonal_resolvent(loc: Tensor, scale_tril: Tensor) -> Resolvent:
    def resolvent(s: Tensor, ratio: Tensor, shrink: Tensor) -> tuple[Tensor, Tensor]:
        batch, dim = s.shape[:-1], loc.size(-1)
        lanes = batch.numel() if batch.numel() % _LANES else _LANES
        parts = [(loc, (dim,)), (scale_tril * ratio.sqrt().unsqueeze(-1), (dim, dim)), (s, s.shape[-1:])]
        groups = (part.expand(*batch, *event).reshape(-1, lanes, *event).movedim(1, -1) for part, event in parts)
        log_det, quadratic = (term.mT.reshape(s.shape) for term in _Terms.apply(*groups))
        return log_det, quadratic * shrink

    return resolvent


class _Terms(torch.autograd.Function):
    """log det C and μᵀC⁻¹μ at each node s, where C = I + s L Lᵀ. The nodes are constants.

    In every tensor, the first dimension numbers the groups of rows, and the last the rows of a group.
    """

    @staticmethod
    def forward(ctx: Any, loc: Tensor, root: Tensor, s: Tensor) -> tuple[Tensor, Tensor]:
        loc, root = laid_out(loc), laid_out(root)
        trace = root.square().sum((1, 2)).clamp(min=1e-30)[:, None]
        s, shrink = laid_out((s * trace).clamp(max=_MAX_STRETCH)), trace.rsqrt()[:, None]
        root, axes = _reflected(loc, root * shrink)
        length = (axes[:, 0] * loc).sum(1, keepdim=True)
        diagonal = (root.square().sum(2) * (1 + _RELATIVE_JITTER) + _JITTER).split(1, 1)
        beside = (root[:, 1:] * root[:, :-1]).sum(2)
        # The pivots of C, from the last one up. Each is 1 + `excess`, and their product is 1 + `total`.
        total = s * diagonal[-1]
        inverses = [(1 + total).reciprocal()]
        for on, off in reversed([*zip(diagonal, beside.split(1, 1))]):
            excess = (s * (on - s * inverses[0] * off.square())).clamp(min=0)
            inverses.insert(0, (1 + excess).reciprocal())
            total = total * (1 + excess) + excess
        ctx.save_for_backward(s, shrink, root, axes, length, beside, *inverses)
        return total.log1p(), length.square() * inverses[0]

    @staticmethod
    def backward(ctx: Any, of_log_det: Tensor, of_quadratic: Tensor) -> tuple[Tensor, Tensor, None]:  # type: ignore[override]
        """Σ's gradient is a sum over the nodes of multiples of C⁻¹ and of uuᵀ, where u = C⁻¹μ.

        On and below the diagonal, a node's term is the outer product of `left` and `right`.
        """
        refuse_second_derivative()
        s, shrink, root, axes, length, beside, *inverses = ctx.saved_tensors
        first = length * inverses[0]
        weight, pull = laid_out(of_log_det) * s, laid_out(of_quadratic) * first
        left = [torch.ones_like(s, dtype=torch.float64)]
        right = [(weight * inverses[0] - pull * (s * first)).double()]
        for off, inverse in zip(beside.split(1, 1), inverses[1:]):
            ratio = -s * inverse * off
            ratio = ratio.masked_fill(ratio.abs() < _MIN_RATIO, _MIN_RATIO).double()
            left.append(left[-1] * ratio)
            right.append(right[-1] * ratio + (weight * inverse).double() / left[-1])
        lefts, index = torch.stack(left, 1), torch.arange(len(left), device=s.device)
        lower = (lefts[:, :, None] * torch.stack(right, 1)[:, None]).sum(3).to(s)
        of_sigma = laid_out(torch.where((index[:, None] >= index)[..., None], lower, lower.transpose(1, 2)))
        of_root = _product(axes.transpose(1, 2), _product(of_sigma, root))
        of_loc = (axes * (lefts * pull[:, None]).sum(2, keepdim=True).to(s)).sum(1)
        return 2 * of_loc, 2 * shrink * of_root, None


def _reflected(loc: Tensor, root: Tensor) -> tuple[Tensor, ...]:
    """QᵀL and Qᵀ, for an orthogonal Q whose first column lies along μ, and which makes QᵀLLᵀQ tridiagonal.

    Each Householder reflection turns one column of that matrix onto an axis, and so finishes one row.
    """
    dim = loc.size(1)
    identity = torch.eye(dim, dtype=root.dtype, device=root.device)[..., None].expand_as(root)
    rest, column, rows = laid_out(torch.cat([root, identity], 2)), loc[:, :, None], []
    for _ in range(dim - 1):
        (lead, tail), (top, below) = (column[:, :1], column[:, 1:]), (rest[:, :1], rest[:, 1:])
        squares = tail.square().sum(1, keepdim=True)
        # The small term gives a column of zeros a reflection too.
        lead = lead + ((lead.square() + squares).sqrt() + 1e-15).copysign(lead)
        shift = ((tail * below).sum(1, keepdim=True) + lead * top) * (2 / (lead.square() + squares))
        rows.append(top - lead * shift)
        rest = laid_out(below - tail * shift)
        column = (rest[:, :, :dim] * rows[-1][:, :, :dim]).sum(2, keepdim=True)
    return torch.cat([*rows, rest], 1).split(dim, 2)


def _product(left: Tensor, right: Tensor) -> Tensor:
    return laid_out((left[:, :, :, None] * right[:, None]).sum(2))

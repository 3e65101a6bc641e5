"""E log(1 + |z|²/b) for z ~ t(a, μ, Σ): the one integral behind every KL between t's (docs/kl.md)."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

# Maps nodes τ, stacked in front of the batch, to log det(I + τΣ) and μᵀ(I + τΣ)⁻¹μ.
Resolvent = Callable[[Tensor], tuple[Tensor, Tensor]]


class Rule(NamedTuple):
    """The node count is fixed, so a traced step never has to look at a value."""

    nodes: int
    tail: float
    dtype: torch.dtype


def choose_rule(dtype: torch.dtype, dim: int) -> Rule:
    if dtype == torch.float64:
        return Rule(256, 1e-15, torch.float64)
    # The KL is a difference of terms that grow with dim: float32 is enough for one variable only.
    return Rule(32, 1e-6, torch.float32) if dim == 1 else Rule(48, 1e-8, torch.float64)


def expected_log1p(a: Tensor, b: Tensor, spread: Tensor, resolvent: Resolvent, rule: Rule) -> Tensor:
    """Integrate (1+s)^(−a/2) (1 − e^(−D(s))) ds/s, where `spread` is tr Σ + |μ|²."""
    s, weights = _nodes(a.detach(), b.detach(), spread.detach(), rule)
    log_det, quadratic = resolvent(s * (a / b))
    half_a = a / 2
    decay = 0.5 * log_det + half_a * torch.log1p(quadratic * (s / (1 + s)) / b)
    integrand = torch.exp(-half_a * torch.log1p(s)) * torch.expm1(-decay)
    # What lies past the last node decays as s^(−a/2); it matters only when a is far below 1.
    return -(weights * integrand).sum(0) - integrand[-1] / half_a


def _nodes(a: Tensor, b: Tensor, spread: Tensor, rule: Rule) -> tuple[Tensor, Tensor]:
    """The trapezoid rule in t, where log s = centre + 6 sinh t: dense in the bulk, sparse in the tails."""
    digits, width = -math.log(rule.tail), 6.0
    fall = torch.log(2 / a)
    rise = fall - torch.log1p(spread / b)
    top = 2 * (digits + torch.log1p(b / a)) / a
    last = (top + torch.log(-torch.expm1(-top))).clamp(max=0.7 * math.log(torch.finfo(rule.dtype).max))
    centre = (rise + fall) / 2 + 2
    start, stop = torch.asinh((rise - digits - centre) / width), torch.asinh((last - centre) / width)
    step = (stop - start) / (rule.nodes - 1)
    index = torch.arange(rule.nodes, dtype=a.dtype, device=a.device).view(-1, *[1] * step.dim())
    growth = torch.exp(start + step * index)
    shrink = growth.reciprocal()
    halve_last = (rule.nodes - 0.5 - index).clamp(max=1)
    s = torch.exp(centre + width / 2 * (growth - shrink))
    return s, (growth + shrink) * (width / 2 * step) * halve_last


def diagonal_resolvent(loc: Tensor, scale: Tensor) -> Resolvent:
    def resolvent(tau: Tensor) -> tuple[Tensor, Tensor]:
        stretch = tau.unsqueeze(-1) * scale.square()
        return torch.log1p(stretch).sum(-1), (loc.square() / (1 + stretch)).sum(-1)

    return resolvent


def eigen_resolvent(loc: Tensor, scale_tril: Tensor) -> Resolvent:
    """Works in Σ's eigenbasis, held constant: autograd through `eigh` is NaN at repeated eigenvalues.

    In that basis Σ's off-diagonal is zero but its gradient is not, so it enters to first order.
    """
    finite = scale_tril.detach().nan_to_num(0.0, 0.0, 0.0)
    basis = torch.linalg.eigh(finite @ finite.mT).eigenvectors
    root = basis.mT @ scale_tril
    rotated = root @ root.mT
    eigenvalues = rotated.diagonal(dim1=-2, dim2=-1)
    off_diagonal = _ZeroWithGradient.apply(rotated - torch.diag_embed(eigenvalues))
    loc = (loc.unsqueeze(-2) @ basis).squeeze(-2)

    def resolvent(tau: Tensor) -> tuple[Tensor, Tensor]:
        stretch = tau.unsqueeze(-1) * eigenvalues
        solved = loc / (1 + stretch)
        by_row = solved.detach().movedim(0, -2)
        coupling = ((by_row @ off_diagonal) * by_row).sum(-1).movedim(-1, 0)
        return torch.log1p(stretch).sum(-1), (solved * loc).sum(-1) - tau.detach() * coupling

    return resolvent


def cholesky_resolvent(loc: Tensor, scale_tril: Tensor) -> Resolvent:
    """One factorisation a node. It does more arithmetic than `eigh`, but does not make a GPU wait."""

    def resolvent(tau: Tensor) -> tuple[Tensor, Tensor]:
        sigma = scale_tril @ scale_tril.mT
        # The jitter keeps a nearly singular Σ positive definite after rounding.
        sigma = sigma + 1e-13 * torch.diag_embed(sigma.diagonal(dim1=-2, dim2=-1))
        identity = torch.eye(loc.size(-1), dtype=loc.dtype, device=loc.device)
        factor = torch.linalg.cholesky_ex(identity + tau[..., None, None] * sigma).L
        solved = torch.linalg.solve_triangular(factor, loc.unsqueeze(-1), upper=False)
        return 2 * factor.diagonal(dim1=-2, dim2=-1).log().sum(-1), solved.square().sum((-2, -1))

    return resolvent


class _ZeroWithGradient(torch.autograd.Function):
    """Zero, with the identity's gradient. A second derivative would be wrong, so asking for one raises."""

    @staticmethod
    def forward(ctx: Any, value: Tensor) -> Tensor:
        return torch.zeros_like(value)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:  # type: ignore[override]
        if torch.is_grad_enabled():
            raise RuntimeError("the KL of a full-covariance t has first derivatives only")
        return gradient

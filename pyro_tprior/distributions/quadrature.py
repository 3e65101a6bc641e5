"""E log(1 + |z|²/b) for z ~ t(a, μ, Σ): the one integral behind every KL between t's (docs/kl.md)."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

# Maps nodes s (along the last dimension), a/b and 1/b to log det C and μᵀC⁻¹μ/b, where C = I + s (a/b) Σ.
Resolvent = Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]

_WIDTH = 6.0
_MERGED = 64  # Enough nodes to reach where the integrand is below rounding.


class Rule(NamedTuple):
    """The node count is fixed, so a traced step never has to look at a value."""

    nodes: int
    tail: float
    dtype: torch.dtype


class Window(NamedTuple):
    """The range of t, where log s = centre + 6 sinh t: dense in the bulk, sparse in the tails."""

    centre: Tensor
    start: Tensor
    stop: Tensor
    reach: Tensor  # 2/a.


def choose_rule(dtype: torch.dtype, dim: int) -> Rule:
    if dtype == torch.float64:
        return Rule(256, 1e-15, torch.float64)
    if dim == 1:
        return Rule(32, 1e-6, torch.float32)
    # The KL is a difference of terms that grow with dim, so float32 serves only small ones.
    return Rule(48, 1e-8, torch.float32 if dim <= 32 else torch.float64)


def expected_log1p(a: Tensor, b: Tensor, spread: Tensor, resolvent: Resolvent, rule: Rule) -> Tensor:
    """Integrate (1+s)^(−a/2) (1 − e^(−D(s))) ds/s, where `spread` is tr Σ + |μ|²."""
    a, b = a.unsqueeze(-1), b.unsqueeze(-1)
    window = choose_window(a.detach(), b.detach(), (spread.unsqueeze(-1) / b).detach(), rule)
    s, weights = nodes(window, torch.arange(rule.nodes, dtype=a.dtype, device=a.device), rule.nodes)
    log_det, quadratic = resolvent(s, a / b, b.reciprocal())
    exponent, grown = a * -0.5, 1 + s
    minus_decay = torch.add(exponent * torch.log1p(quadratic * (s / grown)), log_det, alpha=-0.5)
    terms = torch.exp(exponent * torch.log1p(s)) * torch.expm1(minus_decay)
    return -(weights * terms).sum(-1)


def choose_window(a: Tensor, b: Tensor, spread: Tensor, rule: Rule) -> Window:
    """`spread` is (tr Σ + |μ|²)/b."""
    digits, reach = -math.log(rule.tail), 2 / a
    top = reach * (digits + torch.log1p(b / a))
    # In log s, the integrand is a plateau that ends near log(2/a), with a tail on either side.
    right = (top + torch.log(-torch.expm1(-top))).clamp(max=0.7 * math.log(torch.finfo(rule.dtype).max))
    half_plateau = torch.log1p(spread) / 2
    centre = reach.log() + 2 - half_plateau
    return Window(centre, _asinh((half_plateau + (digits + 2)) / -_WIDTH), _asinh((right - centre) / _WIDTH), reach)


def nodes(window: Window, index: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """s and the weight at each `index`, of the trapezoid rule with `count` nodes."""
    step = (window.stop - window.start) / (count - 1)
    growth = torch.exp(torch.addcmul(window.start + math.log(_WIDTH / 2), step, index))
    shrink = (_WIDTH / 2) ** 2 / growth
    weights = (growth + shrink) * step
    # Past the last node the integrand decays as s^(−a/2). That remainder matters only when a is far below 1.
    last = index == count - 1
    return torch.exp(window.centre + growth - shrink), torch.where(last, weights / 2 + window.reach, weights)


def narrowed(window: Window, share: Tensor) -> Window:
    """The window from where s is this share of its value at the plateau's left end."""
    return window._replace(start=_asinh((share.log() - 2 - _half_plateau(window)) / _WIDTH))


def merged_nodes(window: Window, count: int) -> tuple[Tensor, Tensor]:
    """All the nodes of one narrowed window. The first stands for those to its left too, exactly up to terms in s²."""
    index = torch.arange(1 - _MERGED, count, dtype=window.start.dtype, device=window.start.device)
    s, weights = nodes(window, index, count)
    ratios = s[:_MERGED] / s[_MERGED - 1]
    first, second = (weights[:_MERGED] * ratios).sum(), (weights[:_MERGED] * ratios.square()).sum()
    merged = s[_MERGED - 1] * second / first, first.square() / second
    return torch.cat([merged[0][None], s[_MERGED:]]), torch.cat([merged[1][None], weights[_MERGED:]])


def span(window: Window) -> Tensor:
    """The count of nodes that puts them 1 apart in log s at the plateau's ends."""
    return (window.stop - window.start) * torch.sqrt(_WIDTH**2 + _half_plateau(window).square())


def _half_plateau(window: Window) -> Tensor:
    return window.reach.log() + 2 - window.centre


def _asinh(value: Tensor) -> Tensor:
    """torch's own is not vectorised."""
    return torch.log(value + torch.sqrt(value * value + 1))


def diagonal_resolvent(loc: Tensor, scale: Tensor) -> Resolvent:
    def resolvent(s: Tensor, ratio: Tensor, shrink: Tensor) -> tuple[Tensor, Tensor]:
        stretch = (scale.square() * ratio).unsqueeze(-1) * s.unsqueeze(-2)
        return _total(torch.log1p(stretch)), _total((loc.square() * shrink).unsqueeze(-1) / (1 + stretch))

    return resolvent


def eigen_resolvent(loc: Tensor, scale_tril: Tensor) -> Resolvent:
    """Works in Σ's eigenbasis, held constant: autograd through `eigh` is NaN at repeated eigenvalues.

    In that basis Σ's off-diagonal is zero but its gradient is not, so it enters to first order.
    """
    basis = _principal_axes(scale_tril.detach().nan_to_num(0.0, 0.0, 0.0))
    root = basis.mT @ scale_tril
    eigenvalues = root.square().sum(-1)
    loc = basis.mT @ loc.unsqueeze(-1)

    def resolvent(s: Tensor, ratio: Tensor, shrink: Tensor) -> tuple[Tensor, Tensor]:
        stretch = (eigenvalues * ratio).unsqueeze(-1) * s.unsqueeze(-2)
        solved = loc / (1 + stretch)
        coupling = _OffDiagonalForm.apply(root, solved.detach()) * (s * ratio.detach())
        return _total(torch.log1p(stretch)), (_total(solved * loc) - coupling) * shrink

    return resolvent


def _principal_axes(root: Tensor) -> Tensor:
    """Columns that are the eigenvectors of `root @ root.mT`. In two dimensions they are one rotation, by Jacobi."""
    if root.size(-1) != 2:
        return torch.linalg.eigh(root @ root.mT).eigenvectors
    (a, b), (c, d) = (row.unbind(-1) for row in root.unbind(-2))
    slope = (c * c + d * d - a * a - b * b) / (2 * (a * c + b * d))
    tangent = (slope + (1 + slope * slope).sqrt().copysign(slope)).reciprocal().nan_to_num(0.0)
    cos = (1 + tangent * tangent).rsqrt()
    return torch.stack([cos, cos * tangent, -cos * tangent, cos], -1).unflatten(-1, (2, 2))


def cholesky_resolvent(loc: Tensor, scale_tril: Tensor) -> Resolvent:
    """One factorisation a node. It does more arithmetic than `eigh`, but does not make a GPU wait."""

    def resolvent(s: Tensor, ratio: Tensor, shrink: Tensor) -> tuple[Tensor, Tensor]:
        sigma = scale_tril.double() @ scale_tril.double().mT  # I + sΣ loses a small sΣ in float32.
        # The jitter keeps a nearly singular Σ positive definite after rounding.
        sigma = sigma + 1e-13 * torch.diag_embed(sigma.diagonal(dim1=-2, dim2=-1))
        identity = torch.eye(loc.size(-1), dtype=loc.dtype, device=loc.device)
        factor = torch.linalg.cholesky_ex(identity + (s * ratio)[..., None, None] * sigma.unsqueeze(-3)).L
        solved = torch.linalg.solve_triangular(factor, loc.double()[..., None, :, None], upper=False)
        return 2 * factor.diagonal(dim1=-2, dim2=-1).log().sum(-1), solved.square().sum((-2, -1)) * shrink

    return resolvent


def refuse_second_derivative() -> None:
    """Call it from a backward pass that holds a basis constant."""
    if torch.is_grad_enabled():
        raise RuntimeError("the KL of a full-covariance t has first derivatives only")


def _total(by_coordinate: Tensor) -> Tensor:
    return by_coordinate.squeeze(-2) if by_coordinate.size(-2) == 1 else by_coordinate.sum(-2)


class _OffDiagonalForm(torch.autograd.Function):
    """uᵀMu for each column u, where M is the off-diagonal of `root @ root.mT`. It is zero, but its gradient is not.

    A second derivative would be wrong, so asking for one raises.
    """

    @staticmethod
    def forward(ctx: Any, root: Tensor, columns: Tensor) -> Tensor:
        ctx.save_for_backward(root, columns)
        return columns.new_zeros(*columns.shape[:-2], columns.size(-1))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:  # type: ignore[override]
        refuse_second_derivative()
        root, columns = ctx.saved_tensors
        outer = (columns * (2 * gradient).unsqueeze(-2)) @ columns.mT
        diagonal = torch.eye(root.size(-1), dtype=torch.bool, device=root.device)
        return outer.masked_fill(diagonal, 0.0) @ root, None

"""Exact KL divergences, registered with torch: one function a pair of types."""

import inspect
import math
from collections.abc import Callable

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Independent, Normal, StudentT, register_kl

from .. import _internals as internals
from . import elementwise, quadrature, standard_t, tridiagonal
from .broadcast import cast_like, unexpand
from .full_covariance import MultivariateNormal, log_det, whiten
from .student_t import DiagMultivariateStudentT

# Up to this size a GPU factorises every node sooner than it waits for one `eigh`.
CHOLESKY_MAX_DIM = 32
_CHOLESKY_MAX_ELEMENTS = 2**19
# An infinite df is computed as this one, whose t is a normal to within rounding.
_NORMAL_DF_FLOAT64, _NORMAL_DF = 1e15, 1e8
# Just above 2, the KL to a normal is so steep in df that one step would wreck an optimiser's state.
_STEEP_BELOW_DF = 2.25
# Past this many elements of Σ, one eigendecomposition a row would slow a program with a normal guide badly.
_DENSE_NORMAL_MAX_ELEMENTS = 2**12


@register_kl(StudentT, StudentT)
def _kl_univariate(q: StudentT, p: StudentT) -> Tensor:
    return _kl_diagonal(q.df, p.df, *_whitened_elements(q, p), q.loc)


@register_kl(Normal, StudentT)
def _kl_normal_univariate(q: Normal, p: StudentT) -> Tensor:
    return _kl_diagonal(None, p.df, *_whitened_elements(q, p), q.loc)


@register_kl(StudentT, Normal)
def _kl_univariate_normal(q: StudentT, p: Normal) -> Tensor:
    loc, scale = _whitened_elements(q, p)
    return _kl_to_standard_normal(q.df, loc, scale, scale)


@register_kl(DiagMultivariateStudentT, DiagMultivariateStudentT)
def _kl_diag_diag(q: DiagMultivariateStudentT, p: DiagMultivariateStudentT) -> Tensor:
    _check_sizes(q, p)
    return _kl_diagonal(q.df, p.df, (q.loc - p.loc) / p.scale, q.scale / p.scale, q.loc)


@register_kl(dist.MultivariateStudentT, DiagMultivariateStudentT)
def _kl_dense_diag(q: dist.MultivariateStudentT, p: DiagMultivariateStudentT) -> Tensor:
    _check_sizes(q, p)
    return _kl_dense(q.df, p.df, (q.loc - p.loc) / p.scale, q.scale_tril / p.scale.unsqueeze(-1), q.loc)


@register_kl(dist.MultivariateStudentT, dist.MultivariateStudentT)
@register_kl(DiagMultivariateStudentT, dist.MultivariateStudentT)
def _kl_dense_dense(q: dist.Distribution, p: dist.MultivariateStudentT) -> Tensor:
    return _kl_dense(q.df, p.df, *_whitened_dense(q, p), q.loc)


@register_kl(Independent, DiagMultivariateStudentT)
def _kl_normals_diag(q: Independent, p: DiagMultivariateStudentT) -> Tensor:
    normal = _normals(q, p)
    return _kl_diagonal(None, p.df, (normal.loc - p.loc) / p.scale, normal.scale / p.scale, normal.loc)


@register_kl(Independent, dist.MultivariateStudentT)
@register_kl(torch.distributions.MultivariateNormal, dist.MultivariateStudentT)
@register_kl(torch.distributions.MultivariateNormal, DiagMultivariateStudentT)
def _kl_normal_dense(q: dist.Distribution, p: dist.Distribution) -> Tensor:
    elements = (q.batch_shape + q.event_shape + q.event_shape).numel()
    if elements > _DENSE_NORMAL_MAX_ELEMENTS and _elbo_can_sample():
        raise NotImplementedError
    return _kl_dense(None, p.df, *_whitened_dense(q, p), p.loc)


@register_kl(DiagMultivariateStudentT, Independent)
def _kl_diag_normals(q: DiagMultivariateStudentT, p: Independent) -> Tensor:
    normal = _normals(p, q)
    scale = q.scale / normal.scale
    return _kl_to_standard_normal(q.df, (q.loc - normal.loc) / normal.scale, scale, scale)


@register_kl(dist.MultivariateStudentT, Independent)
@register_kl(dist.MultivariateStudentT, torch.distributions.MultivariateNormal)
@register_kl(DiagMultivariateStudentT, torch.distributions.MultivariateNormal)
def _kl_t_dense_normal(q: dist.Distribution, p: dist.Distribution) -> Tensor:
    loc, root = _whitened_dense(q, p)
    return cast_like(_kl_to_standard_normal(q.df, loc, root.norm(dim=-1), root.diagonal(dim1=-2, dim2=-1)), q.loc)


@register_kl(MultivariateNormal, Independent)
def _kl_dense_normal(q: MultivariateNormal, p: Independent) -> Tensor:
    _normals(p, q)
    loc = (q.loc - p.base_dist.loc) / p.base_dist.scale
    scale_tril = q.scale_tril / p.base_dist.scale.unsqueeze(-1)
    return (scale_tril.square().sum(-1) + loc.square() - 1).sum(-1) / 2 - log_det(scale_tril)


def _kl_diagonal(a: Tensor | None, b: Tensor, loc: Tensor, scale: Tensor, like: Tensor) -> Tensor:
    return _kl_to_standard(a, b, loc, scale, scale, quadrature.diagonal_resolvent, like)


def _kl_dense(a: Tensor | None, b: Tensor, loc: Tensor, scale_tril: Tensor, like: Tensor) -> Tensor:
    small = loc.size(-1) <= CHOLESKY_MAX_DIM and scale_tril.numel() <= _CHOLESKY_MAX_ELEMENTS
    factorise = loc.is_cuda and small and like.dtype != torch.float64 and loc.size(-1) > 1
    resolvent = quadrature.cholesky_resolvent if factorise else quadrature.eigen_resolvent
    if tridiagonal.pays(loc, like.dtype):
        resolvent = tridiagonal.tridiagonal_resolvent
    return _kl_to_standard(a, b, loc, scale_tril, scale_tril.diagonal(dim1=-2, dim2=-1), resolvent, like)


def _kl_to_standard(
    a: Tensor | None,
    b: Tensor,
    loc: Tensor,
    scale: Tensor,
    diagonal: Tensor,
    make_resolvent: Callable[[Tensor, Tensor], quadrature.Resolvent],
    like: Tensor,
) -> Tensor:
    """KL(t(a, loc, Σ) ‖ t(b, 0, I)), where `scale` is a root of Σ, as a vector or a triangle. No `a` means a normal."""
    dim = loc.size(-1)
    rule = quadrature.choose_rule(like.dtype, dim)
    device = "cpu" if like.is_mps else like.device
    is_normal, to_normal = a is None, unexpand(b).isinf().to(device)
    a, b = _finite(like.new_full((), math.inf) if a is None else unexpand(a)), _finite(unexpand(b))
    constant = -standard_t.log_normaliser(b, dim) - _entropy(a, dim)
    a, b, loc, scale, diagonal, constant = (t.to(device).to(rule.dtype) for t in (a, b, loc, scale, diagonal, constant))
    offset, trace = _sum(loc.square()), _sum(scale.square().flatten(diagonal.dim() - 1))
    if dim == 1 and loc.numel() >= elementwise.MIN_ELEMENTS:
        expectation = elementwise.expected_log1p(a, offset, trace, b, rule, is_normal)
    else:
        expectation = quadrature.expected_log1p(a, b, offset + trace, make_resolvent(loc, scale), rule)
    cross = (b + dim) / 2 * expectation
    if not (dim == 1 and elementwise.may_read(cross)) or to_normal.any():
        # A large b is no stand-in for infinity here: the nearer a is to 2, the slower the KL converges.
        cross = torch.where(to_normal, _half_second_moment(a, offset, trace), cross)
    return cast_like((constant - _sum(diagonal.log()) + cross).clamp(min=0), like)


def _entropy(df: Tensor, dim: int) -> Tensor:
    is_many = dim == 1 and df.numel() >= elementwise.SHARED_FROM
    return elementwise.entropy(df) if is_many else standard_t.entropy(df, dim)


def _sum(coordinates: Tensor) -> Tensor:
    return coordinates.squeeze(-1) if coordinates.size(-1) == 1 else coordinates.sum(-1)  # A sum of one is a copy.


def _kl_to_standard_normal(df: Tensor, loc: Tensor, marginal_scale: Tensor, diagonal: Tensor) -> Tensor:
    """KL(t(df, loc, Σ) ‖ N(0, I)), given the roots of Σ's diagonal, and the diagonal of Σ's triangular root."""
    df, dim = _finite(unexpand(df)), loc.size(-1)
    if _elbo_can_sample() and (df <= (_STEEP_BELOW_DF if df.requires_grad else 2)).any():
        raise NotImplementedError
    constant = cast_like(dim / 2 * math.log(2 * math.pi) - standard_t.entropy(df, dim), loc)
    moment = _half_second_moment(cast_like(df, loc), loc.square().sum(-1), marginal_scale.square().sum(-1))
    return (constant - diagonal.log().sum(-1) + moment).clamp(min=0)


def _half_second_moment(df: Tensor, offset: Tensor, trace: Tensor) -> Tensor:
    """E|z|²/2 for a t with |μ|² = `offset` and tr Σ = `trace`. Where it is infinite, its gradient is still finite."""
    exists = df > 2
    inflation = 1 + 2 / torch.where(exists, df - 2, 1)
    return torch.addcmul(offset, trace, inflation) / 2 + torch.where(exists, 0, math.inf).to(df)


def _finite(df: Tensor) -> Tensor:
    return df.masked_fill(df == math.inf, _NORMAL_DF_FLOAT64 if df.dtype == torch.float64 else _NORMAL_DF)


def _elbo_can_sample() -> bool:
    """Whether the caller is an ELBO that answers `NotImplementedError` by sampling the KL."""
    frame = inspect.currentframe()
    while frame is not None and not internals.samples_missing_kls(frame.f_code):
        frame = frame.f_back
    return frame is not None


def _whitened_elements(q: dist.Distribution, p: dist.Distribution) -> tuple[Tensor, Tensor]:
    return ((q.loc - p.loc) / p.scale).unsqueeze(-1), (q.scale / p.scale).unsqueeze(-1)


def _whitened_dense(q: dist.Distribution, p: dist.Distribution) -> tuple[Tensor, Tensor]:
    """q's location and triangular scale, in float64, where p's are 0 and I."""
    parts = [*_loc_and_root(q, p), *_loc_and_root(p, q)]
    _check_sizes(q, p)
    q_loc, q_tril, p_loc, p_tril = map(standard_t.in_float64, parts)
    return whiten(p_tril, q_loc - p_loc), torch.linalg.solve_triangular(p_tril, q_tril, upper=False)


def _loc_and_root(own: dist.Distribution, other: dist.Distribution) -> tuple[Tensor, Tensor]:
    own = _normals(own, other) if isinstance(own, Independent) else own
    return own.loc, own.scale_tril if hasattr(own, "scale_tril") else torch.diag_embed(own.scale)


def _normals(independent: Independent, other: dist.Distribution) -> Normal:
    if not isinstance(independent.base_dist, Normal):
        raise NotImplementedError
    _check_sizes(independent, other)
    return independent.base_dist


def _check_sizes(q: dist.Distribution, p: dist.Distribution) -> None:
    if q.event_shape != p.event_shape:
        raise ValueError(f"a KL needs equal event shapes, not {tuple(q.event_shape)} and {tuple(p.event_shape)}")

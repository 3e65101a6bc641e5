"""Exact KL divergences, registered with torch: one function a pair of types."""

from collections.abc import Callable

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Independent, Normal, StudentT, register_kl

from . import quadrature, standard_t
from .broadcast import unexpand
from .full_covariance import MultivariateNormal, log_det, whiten
from .student_t import DiagMultivariateStudentT

# Up to this size a GPU factorises every node sooner than it waits for one `eigh`.
CHOLESKY_MAX_DIM = 32
_CHOLESKY_MAX_ELEMENTS = 2**19


@register_kl(StudentT, StudentT)
def _kl_univariate(q: StudentT, p: StudentT) -> Tensor:
    loc, scale = (q.loc - p.loc) / p.scale, q.scale / p.scale
    return _kl_diagonal(q.df, p.df, loc.unsqueeze(-1), scale.unsqueeze(-1), q.loc)


@register_kl(DiagMultivariateStudentT, DiagMultivariateStudentT)
def _kl_diag_diag(q: DiagMultivariateStudentT, p: DiagMultivariateStudentT) -> Tensor:
    _check_sizes(q, p)
    return _kl_diagonal(q.df, p.df, (q.loc - p.loc) / p.scale, q.scale / p.scale, q.loc)


@register_kl(dist.MultivariateStudentT, DiagMultivariateStudentT)
def _kl_dense_diag(q: dist.MultivariateStudentT, p: DiagMultivariateStudentT) -> Tensor:
    _check_sizes(q, p)
    return _kl_dense(q.df, p.df, (q.loc - p.loc) / p.scale, q.scale_tril / p.scale.unsqueeze(-1), q.loc)


@register_kl(dist.MultivariateStudentT, dist.MultivariateStudentT)
def _kl_dense_dense(q: dist.MultivariateStudentT, p: dist.MultivariateStudentT) -> Tensor:
    _check_sizes(q, p)
    q_loc, q_tril, p_loc, p_tril = map(standard_t.in_float64, (q.loc, q.scale_tril, p.loc, p.scale_tril))
    scale_tril = torch.linalg.solve_triangular(p_tril, q_tril, upper=False)
    return _kl_dense(q.df, p.df, whiten(p_tril, q_loc - p_loc), scale_tril, q.loc)


@register_kl(DiagMultivariateStudentT, dist.MultivariateStudentT)
def _kl_diag_dense(q: DiagMultivariateStudentT, p: dist.MultivariateStudentT) -> Tensor:
    return _kl_dense_dense(dist.MultivariateStudentT(q.df, q.loc, torch.diag_embed(q.scale)), p)


@register_kl(MultivariateNormal, Independent)
def _kl_dense_normal(q: MultivariateNormal, p: Independent) -> Tensor:
    if not isinstance(p.base_dist, Normal):
        raise NotImplementedError
    _check_sizes(q, p)
    loc = (q.loc - p.base_dist.loc) / p.base_dist.scale
    scale_tril = q.scale_tril / p.base_dist.scale.unsqueeze(-1)
    return (scale_tril.square().sum(-1) + loc.square() - 1).sum(-1) / 2 - log_det(scale_tril)


def _kl_diagonal(a: Tensor, b: Tensor, loc: Tensor, scale: Tensor, like: Tensor) -> Tensor:
    return _kl_to_standard(a, b, loc, scale, scale, quadrature.diagonal_resolvent, like)


def _kl_dense(a: Tensor, b: Tensor, loc: Tensor, scale_tril: Tensor, like: Tensor) -> Tensor:
    small = loc.size(-1) <= CHOLESKY_MAX_DIM and scale_tril.numel() <= _CHOLESKY_MAX_ELEMENTS
    factorise = loc.is_cuda and small and like.dtype != torch.float64 and loc.size(-1) > 1
    resolvent = quadrature.cholesky_resolvent if factorise else quadrature.eigen_resolvent
    return _kl_to_standard(a, b, loc, scale_tril, scale_tril.diagonal(dim1=-2, dim2=-1), resolvent, like)


def _kl_to_standard(
    a: Tensor,
    b: Tensor,
    loc: Tensor,
    scale: Tensor,
    diagonal: Tensor,
    make_resolvent: Callable[[Tensor, Tensor], quadrature.Resolvent],
    like: Tensor,
) -> Tensor:
    """KL(t(a, loc, Σ) ‖ t(b, 0, I)), where `scale` is a root of Σ, as a vector or a triangle."""
    dim = loc.size(-1)
    rule = quadrature.choose_rule(like.dtype, dim)
    device = "cpu" if like.is_mps else like.device
    a, b = unexpand(a), unexpand(b)
    constant = -standard_t.entropy(a, dim) - standard_t.log_normaliser(b, dim)
    a, b, loc, scale, diagonal, constant = (t.to(device).to(rule.dtype) for t in (a, b, loc, scale, diagonal, constant))
    spread = loc.square().sum(-1) + scale.square().flatten(loc.dim() - 1).sum(-1)
    expectation = quadrature.expected_log1p(a, b, spread, make_resolvent(loc, scale), rule)
    kl = constant - diagonal.log().sum(-1) + (b + dim) / 2 * expectation
    return kl.clamp(min=0).to(like)


def _check_sizes(q: dist.Distribution, p: dist.Distribution) -> None:
    if q.event_shape != p.event_shape:
        raise ValueError(f"a KL needs equal event shapes, not {tuple(q.event_shape)} and {tuple(p.event_shape)}")

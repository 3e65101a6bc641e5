import math

import mpmath
import numpy as np
import pyro.distributions as dist
import pytest
import torch
from scipy import stats
from torch.distributions import kl_divergence

from pyro_tprior import DiagMultivariateStudentT as DiagT
from pyro_tprior.distributions import MultivariateNormal, quadrature

TOLERANCES = [(torch.float64, 1e-9), (torch.float32, 1e-4)]
A = np.array([[1, 0.6, 0.2], [0.6, 1, 0.3], [0.2, 0.3, 1]])
B = np.array([[1, 0.3, 0.1], [0.3, 1, 0.4], [0.1, 0.4, 1]])


def tensors(*values, dtype=torch.float64, grad=False):
    return [torch.tensor(value, dtype=dtype, requires_grad=grad) for value in values]


def dense(df, loc, sigma, dtype=torch.float64):
    return dist.MultivariateStudentT(*tensors(df, loc, np.linalg.cholesky(sigma), dtype=dtype))


def assert_kl(q, p, expected, tolerance):
    assert abs(kl_divergence(q, p).item() - expected) <= tolerance * max(1, expected)


def mp_log_density(squared_norm, df, dim):
    df = mpmath.mpf(df)
    normaliser = mpmath.loggamma((df + dim) / 2) - mpmath.loggamma(df / 2) - dim * mpmath.log(df * mpmath.pi) / 2
    return normaliser - (df + dim) / 2 * mpmath.log1p(squared_norm / df)


@mpmath.workdps(25)
def univariate_reference(a, b, loc, scale):
    """The definition of the KL, integrated over z = loc + scale sinh(u)."""

    def integrand(u):
        log_q = mp_log_density(mpmath.sinh(u) ** 2, a, 1)
        log_p = mp_log_density((loc + scale * mpmath.sinh(u)) ** 2, b, 1)
        return mpmath.exp(log_q) * (log_q - mpmath.log(scale) - log_p) * mpmath.cosh(u)

    knots = sorted({-400, -50, -10, -3, 0, 3, 10, 50, 400, math.asinh(-loc / scale)})
    return float(mpmath.quad(integrand, knots))


@mpmath.workdps(25)
def radial_reference(a, b, dim, scale):
    """The definition again, for two centred isotropic t's, over the log of the squared radius."""

    def integrand(u):
        log_q = mp_log_density(mpmath.exp(u), a, dim)
        shell = dim * (u + mpmath.log(mpmath.pi)) / 2 - mpmath.loggamma(mpmath.mpf(dim) / 2)
        log_p = mp_log_density(mpmath.exp(u) * scale**2, b, dim)
        return mpmath.exp(log_q + shell) * (log_q - dim * mpmath.log(scale) - log_p)

    return float(mpmath.quad(integrand, [math.log(dim) + u for u in (-60, -8, -2, -0.5, 0, 0.5, 2, 8, 30, 200)]))


@pytest.mark.parametrize("dtype, tolerance", TOLERANCES)
def test_published_values_of_multvardiv(dtype, tolerance):
    zeros = np.zeros(3)
    q, p = (dist.StudentT(*tensors(df, 0, scale, dtype=dtype)) for df, scale in ((2, 0.5**0.5), (1, 1)))
    assert_kl(q, p, 0.1447298858494002, tolerance)
    q, p = (DiagT(*tensors(df, zeros, scale, dtype=dtype)) for df, scale in ((2, 0.5**0.5), (1, 1)))
    assert_kl(q, p, 0.2168616606242311, tolerance)
    assert_kl(dense(2, zeros, 2 * A, dtype), dense(4, zeros, B, dtype), 0.3979439491689158, tolerance)


@pytest.mark.parametrize("dtype, tolerance", TOLERANCES)
def test_cauchy_closed_form(dtype, tolerance):
    loc, scale = 10 ** torch.empty(2, 500).uniform_(-3, 3).double()
    expected = torch.log(((scale + 1) ** 2 + loc**2) / (4 * scale))
    one = torch.ones((), dtype=dtype)
    actual = kl_divergence(dist.StudentT(one, loc.to(dtype), scale.to(dtype)), dist.StudentT(one, 0 * one, one))
    assert ((actual - expected).abs() <= tolerance * expected.clamp(min=1)).all()


@pytest.mark.parametrize(
    "a, b, loc, scale",
    [
        (3, 3, 0.5, 0.25),
        (0.5, 7, -2, 3),
        (40, 1.5, 8, 0.03125),
        (2.5, 5000, 1, 1),
        (1e6, 1e6, 0.5, 0.75),
        (5, 5, 200, 200),
    ],
)
def test_univariate_against_mpmath(a, b, loc, scale):
    expected = univariate_reference(a, b, loc, scale)
    for dtype, tolerance in TOLERANCES:
        q, p = (
            dist.StudentT(*tensors(a, 1 + 2 * loc, 2 * scale, dtype=dtype)),
            dist.StudentT(*tensors(b, 1, 2, dtype=dtype)),
        )
        assert_kl(q, p, expected, tolerance)


@pytest.mark.parametrize(
    "a, b, dim, scale", [(2.125, 2.125, 512, 0.875), (1, 30, 25, 2), (1e6, 1e6, 128, 1.0625), (9, 2, 2, 0.125)]
)
def test_many_dimensions_against_mpmath(a, b, dim, scale):
    expected = radial_reference(a, b, dim, scale)
    for dtype, tolerance in TOLERANCES:
        q, p = (DiagT(*tensors(df, np.zeros(dim), s, dtype=dtype)) for df, s in ((a, scale), (b, 1)))
        assert_kl(q, p, expected, tolerance)


def test_dense_against_scipy_monte_carlo():
    q, p = stats.multivariate_t([1, -1, 0.5], 2 * A, 5, seed=0), stats.multivariate_t([0, 0.3, 0], B, 3)
    z = q.rvs(400_000)
    terms = q.logpdf(z) - p.logpdf(z)
    actual = kl_divergence(dense(5, q.loc, 2 * A), dense(3, p.loc, B)).item()
    assert abs(actual - terms.mean()) < 4 * stats.sem(terms)


def test_large_df_gives_the_gaussian_kl():
    q, p = dense(1e9, [1, 2, 0], A), dense(1e9, [0, 0, 1], B)
    normals = (dist.MultivariateNormal(t.loc, scale_tril=t.scale_tril) for t in (q, p))
    assert_kl(q, p, kl_divergence(*normals).item(), 1e-6)


@pytest.mark.parametrize("seed", range(5))
def test_all_forms_agree_and_an_affine_map_changes_nothing(seed):
    torch.manual_seed(seed)
    q, p = (DiagT(1 + 9 * torch.rand(()), torch.randn(4).double(), torch.randn(4).double().exp()) for _ in "qp")
    shear = torch.randn(4, 4).double().tril(-1) + torch.eye(4)
    as_dense = lambda t, m: dist.MultivariateStudentT(t.df, m @ t.loc, m * t.scale)  # noqa: E731
    eye, expected = torch.eye(4).double(), kl_divergence(q, p).item()
    for pair in [(as_dense(q, eye), p), (q, as_dense(p, eye)), (as_dense(q, shear), as_dense(p, shear))]:
        assert_kl(*pair, expected, 1e-10)


def univariate_kl(a, b, loc, root, p_loc, p_root):
    return kl_divergence(dist.StudentT(a, loc, root.diagonal()), dist.StudentT(b, p_loc, p_root.diagonal()))


def diagonal_kl(a, b, loc, root, p_loc, p_root):
    return kl_divergence(DiagT(a, loc, root.diagonal()), DiagT(b, p_loc, p_root.diagonal()))


def dense_kl(a, b, loc, root, p_loc, p_root):
    return kl_divergence(
        dist.MultivariateStudentT(a, loc, root.tril()), dist.MultivariateStudentT(b, p_loc, p_root.tril())
    )


@pytest.mark.parametrize("kl", [univariate_kl, diagonal_kl, dense_kl])
@pytest.mark.parametrize(
    "a, b, sigma, p_sigma", [(3, 7, A, B), (4, 4, np.eye(3), np.eye(3)), (2500, 1.5, A, np.eye(3))]
)
def test_gradients(kl, a, b, sigma, p_sigma):
    roots = np.linalg.cholesky(sigma), np.linalg.cholesky(p_sigma)
    assert torch.autograd.gradcheck(kl, tensors(a, b, [0.5, -1, 2], roots[0], [0, 0.1, 0], roots[1], grad=True))


def test_a_second_derivative_of_the_dense_kl_is_refused():
    inputs = tensors(3, 3, [1, 0, 0], np.eye(3), [0, 0, 0], np.eye(3), grad=True)
    with pytest.raises(RuntimeError, match="first derivatives only"):
        torch.autograd.grad(dense_kl(*inputs), inputs, create_graph=True)


@pytest.mark.parametrize("dtype, tolerance", TOLERANCES)
def test_the_gpus_cholesky_path_equals_the_eigen_path(monkeypatch, dtype, tolerance):
    roots = np.linalg.cholesky(A), np.linalg.cholesky(B)
    inputs = tensors([3, 9], 5, [0.5, -1, 2], roots[0], [0, 0.1, 0], roots[1], dtype=dtype, grad=True)

    def value_and_gradients():
        kl = dense_kl(*inputs)
        return kl, torch.autograd.grad(kl.sum(), inputs)

    expected = value_and_gradients()
    monkeypatch.setattr(quadrature, "eigen_resolvent", quadrature.cholesky_resolvent)
    torch.testing.assert_close(value_and_gradients(), expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("dim", [1, 2, 25, 512])
def test_finite_and_zero_only_at_the_prior(dim):
    df = torch.tensor([1, 2.1, 30, 1e3, 1e6])
    p = DiagT(df, torch.zeros(dim), 1.0)
    assert kl_divergence(p, p).max() < 1e-4
    kl = kl_divergence(DiagT(df, torch.randn(7, 1, dim) + 0.5, torch.randn(dim).exp()), p)
    assert kl.shape == (7, 5) and kl.isfinite().all() and (kl > 0).all()


def test_df_gradient_is_accurate_in_float32():
    def gradient(dtype):
        (df,) = tensors([2.5, 10, 100, 1000], dtype=dtype, grad=True)
        q, p = (dist.StudentT(df, *tensors(*each, dtype=dtype)) for each in ((1.5, 0.25), (0, 1)))
        return torch.autograd.grad(kl_divergence(q, p).sum(), df)[0].double()

    torch.testing.assert_close(gradient(torch.float32), gradient(torch.float64), rtol=1e-3, atol=1e-7)


def test_dense_normal_against_torch():
    loc, root, p_loc, p_scale = tensors([1, 2, 0], np.linalg.cholesky(A), [0, 1, 0], [1, 2, 0.5])
    expected = kl_divergence(
        dist.MultivariateNormal(loc, scale_tril=root), dist.MultivariateNormal(p_loc, scale_tril=p_scale.diag())
    )
    assert_kl(MultivariateNormal(loc, scale_tril=root), dist.Normal(p_loc, p_scale).to_event(1), expected.item(), 1e-12)


def test_unequal_sizes_are_refused():
    with pytest.raises(ValueError, match="equal event shapes"):
        kl_divergence(DiagT(3.0, torch.zeros(1), 1.0), DiagT(3.0, torch.zeros(2), 1.0))

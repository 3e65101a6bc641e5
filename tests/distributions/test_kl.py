import math

import mpmath
import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.infer import SVI, Trace_ELBO, TraceMeanField_ELBO
from scipy import stats
from torch.distributions import kl_divergence

from pyro_tprior import DiagMultivariateStudentT as DiagT
from pyro_tprior.distributions import MultivariateNormal, elementwise, quadrature, standard_t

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


def test_two_dimensions_take_one_rotation_in_place_of_eigh(monkeypatch):
    roots = (torch.randn(200, 2, 2, dtype=torch.float64) * (3 * torch.randn(200, 2, 2)).exp()).tril()
    roots.diagonal(dim1=1, dim2=2).abs_()
    roots[:3] = torch.tensor([[[1, 0], [0, 1]], [[2, 0], [0, 1]], [[5, 0], [3, 4]]])  # Equal or uncorrelated variances.
    loc, prior = torch.randn(200, 2, dtype=torch.float64), DiagT(4.0, roots.new_zeros(2), 1.0)

    def kl_and_gradient():
        kl = kl_divergence(dist.MultivariateStudentT(roots.new_tensor(6.0), loc, roots.requires_grad_()), prior)
        return kl, *torch.autograd.grad(kl.sum(), roots)

    rotated = kl_and_gradient()
    monkeypatch.setattr(quadrature, "_principal_axes", lambda root: torch.linalg.eigh(root @ root.mT).eigenvectors)
    torch.testing.assert_close(rotated, kl_and_gradient(), rtol=1e-5, atol=1e-7)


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


def scipy_kl(q, p):
    return q.expect(lambda z: q.logpdf(z) - p.logpdf(z), epsabs=1e-12, epsrel=1e-12, limit=200)


@pytest.mark.parametrize("df, loc, scale", [(3.5, 0.5, 0.25), (8, -3, 2), (200, 0, 1)])
@pytest.mark.parametrize("dtype, tolerance", [(torch.float64, 1e-8), (torch.float32, 1e-4)])
def test_a_t_and_a_normal_both_ways_and_as_an_infinite_df(df, loc, scale, dtype, tolerance):
    t, exact_t, exact_normal = (
        dist.StudentT(*tensors(df, loc, scale, dtype=dtype)),
        stats.t(df, loc, scale),
        stats.norm(1, 2),
    )
    to_normal, from_normal = scipy_kl(exact_t, exact_normal), scipy_kl(exact_normal, exact_t)
    infinite = dist.StudentT(*tensors(math.inf, 1, 2, dtype=dtype))
    for normal in (dist.Normal(*tensors(1, 2, dtype=dtype)), infinite):
        assert_kl(t, normal, to_normal, tolerance)
        assert_kl(normal, t, from_normal, tolerance)
    limit = dist.StudentT(*tensors(math.inf, loc, scale, dtype=dtype))
    assert_kl(limit, infinite, scipy_kl(stats.norm(loc, scale), exact_normal), tolerance)


@pytest.mark.parametrize("t_is_dense", [False, True])
@pytest.mark.parametrize("normal_is_dense", [False, True])
def test_multivariate_ts_and_normals_against_scipy_monte_carlo(t_is_dense, normal_is_dense):
    loc, zeros, scales = [1, -1, 0.5], np.zeros(3), np.array([1, 2, 0.7])
    exact_t = stats.multivariate_t(loc, A if t_is_dense else np.diag(scales**2), 7, seed=0)
    exact_normal = stats.multivariate_normal(zeros, B if normal_is_dense else np.diag(scales), seed=0)
    t = dense(7, loc, A) if t_is_dense else DiagT(*tensors(7, loc, scales))
    normal = dist.MultivariateNormal(*tensors(zeros, B))
    normal = normal if normal_is_dense else dist.Normal(*tensors(zeros, scales**0.5)).to_event(1)
    for q, p, exact_q, exact_p in (t, normal, exact_t, exact_normal), (normal, t, exact_normal, exact_t):
        z = exact_q.rvs(200_000)
        terms = exact_q.logpdf(z) - exact_p.logpdf(z)
        assert abs(kl_divergence(q, p).item() - terms.mean()) < 4 * stats.sem(terms)
    assert_kl(t, dense(math.inf, zeros, exact_normal.cov), kl_divergence(t, normal).item(), 1e-9)


def test_to_a_normal_it_is_infinite_up_to_df_two_and_spoils_no_other_gradient():
    df, scale = tensors([1, 2, 5, math.inf], 1.5, grad=True)
    for p in dist.Normal(0.0, 1.0), dist.StudentT(*tensors(math.inf, 0, 1)):
        kl = kl_divergence(dist.StudentT(df, 0.0, scale), p)
        assert kl.isinf().tolist() == [True, True, False, False]
        by_df, by_scale = torch.autograd.grad(kl[2:].sum(), [df, scale])
        assert by_df.isfinite().all() and by_scale.item() == pytest.approx(1.5 * (5 / 3 + 1) - 2 / 1.5)


@pytest.mark.parametrize("df, learned", [(1.5, False), (2.0, False), (1.8, True)])
def test_a_guide_without_a_variance_still_trains_under_a_normal_prior(df, learned):
    def guide():
        own = pyro.param("df", torch.tensor(df), constraint=dist.constraints.positive) if learned else df
        pyro.sample("z", dist.StudentT(own, pyro.param("loc", torch.zeros(())), 0.05))

    def model():
        pyro.sample("z", dist.Normal(3.0, 1.0))

    losses = []
    for elbo in (TraceMeanField_ELBO(), Trace_ELBO()):
        pyro.clear_param_store()
        pyro.set_rng_seed(0)
        svi = SVI(model, guide, pyro.optim.Adam({"lr": 0.005}), elbo)
        losses.append([svi.step() for _ in range(30)])
    np.testing.assert_allclose(*losses, rtol=1e-4, equal_nan=False)
    assert pyro.param("loc") > 0.1


def test_the_elbo_takes_the_exact_kl_to_a_normal_where_there_is_one():
    q, p = dist.StudentT(5.0, 1.0, 2.0), dist.Normal(0.0, 1.0)
    loss = TraceMeanField_ELBO().loss(lambda: pyro.sample("z", p), lambda: pyro.sample("z", q))
    assert loss == pytest.approx(scipy_kl(stats.t(5, 1, 2), stats.norm()), rel=1e-5)


def log_uniform(low, high, *shape):
    return (10 ** torch.empty(shape).uniform_(low, high)).double()


@pytest.mark.parametrize("size", [elementwise.MIN_ELEMENTS, elementwise.SHARED_FROM])
@pytest.mark.parametrize("dtype, tolerance", [(torch.float64, 1e-8), (torch.float32, 1e-4)])
@pytest.mark.parametrize("df_shape", [None, (), (8,), "each"])
@pytest.mark.parametrize("decades", [0.5, 3])
def test_many_elements_at_once_equal_a_few_at_a_time(size, dtype, tolerance, df_shape, decades):
    shape = (size // 8, 8)
    a = log_uniform(0, decades + 0.5, *(shape if df_shape == "each" else df_shape or ()))
    inputs = [
        log_uniform(0, decades, 8),
        log_uniform(-decades, decades, *shape),
        log_uniform(-decades, decades, *shape),
    ]

    def first_rows(rows, dtype):
        b, loc, scale, df = leaves = [each.to(dtype, copy=True).requires_grad_() for each in (*inputs, a)]
        q = dist.StudentT(df[:rows] if df_shape == "each" else df, loc[:rows], scale[:rows])
        q = dist.Normal(q.loc, q.scale) if df_shape is None else q
        kl = kl_divergence(q, dist.StudentT(b, 0.0, 1.0))[:16]
        grads = torch.autograd.grad(kl.sum(), leaves, materialize_grads=True)
        return kl.double(), *((grad * leaf).double() for grad, leaf in zip(grads, leaves))

    (value, *grads), (expected, *expected_grads) = first_rows(size, dtype), first_rows(16, torch.float64)
    room = tolerance * expected.clamp(min=1)
    assert ((value - expected).abs() <= room).all()
    for grad, wanted in zip(grads, expected_grads):
        error = (grad - wanted).abs()
        assert (error[:16] <= 30 * room if error.dim() == 2 else error <= 30 * room.sum()).all()


@pytest.mark.parametrize("a, b", [(1.0, 3000.0), (3000.0, 1.0), (4.0, math.inf)])
def test_shared_nodes_keep_their_accuracy_between_distant_dfs(a, b):
    loc, scale = log_uniform(-3, 3, 2, elementwise.SHARED_FROM)
    a, b = tensors(a, b)
    value, expected = (
        kl_divergence(dist.StudentT(a, loc[:rows], scale[:rows]), dist.StudentT(b, 0.0, 1.0))[:200]
        for rows in (None, 200)
    )
    assert ((value - expected).abs() <= 1e-8 * expected.clamp(min=1)).all()


def test_the_entropy_of_many_elements_has_autograds_derivatives():
    df = log_uniform(-0.3, 5, 200).requires_grad_()

    def derivatives(entropy):
        (slope,) = torch.autograd.grad(entropy.sum(), df, create_graph=True)
        return slope * df, torch.autograd.grad(slope.sum(), df)[0] * df**2

    expected = derivatives(standard_t.entropy(df, 1))
    torch.testing.assert_close(derivatives(elementwise.entropy(df)), expected, rtol=1e-6, atol=1e-7)


def test_many_elements_have_second_derivatives_and_keep_a_nan_to_itself():
    def curvature(size):
        df, scale = tensors(4, 0.5, grad=True)
        kl = kl_divergence(dist.StudentT(df, torch.ones(size).double(), scale), dist.StudentT(df, 0.0, 1.0)).mean()
        return torch.autograd.grad(sum(torch.autograd.grad(kl, [df, scale], create_graph=True)), [df, scale])

    torch.testing.assert_close(curvature(elementwise.MIN_ELEMENTS), curvature(1))
    loc = torch.ones(elementwise.SHARED_FROM).index_fill(0, torch.tensor(0), math.nan)
    kl = kl_divergence(dist.StudentT(1.0, loc, 1.0, validate_args=False), dist.StudentT(1.0, 0.0, 1.0))
    assert kl[0].isnan() and ((kl[1:] - math.log(5 / 4)).abs() < 1e-4).all()

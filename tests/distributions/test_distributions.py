import numpy as np
import pytest
import torch
from scipy import stats

from pyro_tprior.distributions import DiagMultivariateStudentT, MultivariateNormal, MultivariateStudentT, StudentT
from pyro_tprior.distributions.asinh import asinh

LOC, ROOT = torch.tensor([1.0, -2.0, 0.0]), torch.tensor([[1.0, 0, 0], [0.5, 2, 0], [-1, 0.3, 0.5]])


def diagonal(df):
    return DiagMultivariateStudentT(df, LOC, ROOT.diagonal()), ROOT.diagonal().diag()


def dense(df):
    return MultivariateStudentT(df, LOC, ROOT), ROOT


@pytest.mark.parametrize("make", [diagonal, dense])
def test_draws_have_the_radius_of_one_shared_chi_square(make):
    t, root = make(torch.tensor(3.0))
    radius = torch.linalg.solve(root, (t.sample((20_000,)) - LOC).T).square().mean(0)
    assert stats.kstest(radius, stats.f(3, 3).cdf).pvalue > 1e-3


@pytest.mark.parametrize("make", [diagonal, dense])
@pytest.mark.parametrize("df", [1.0, 6.0, 1e7])
def test_entropy_equals_scipys(make, df):
    t, root = make(torch.tensor(df))
    assert t.entropy().item() == pytest.approx(stats.multivariate_t(LOC, root @ root.T, df).entropy(), abs=1e-4)


@pytest.mark.parametrize("make", [diagonal, dense])
def test_the_sampler_carries_dfs_gradient(make):
    df = torch.full((200_000,), 12.0, requires_grad=True)
    (gradients,) = torch.autograd.grad((make(df)[0].rsample()[:, 0] - 1).square().sum(), df)
    assert abs(gradients.mean() + 2 / (12 - 2) ** 2) < 4 * stats.sem(gradients)  # d/dν of ν/(ν−2)


@pytest.mark.parametrize("grad", [False, True])
@pytest.mark.parametrize("df", [5.0, None])
def test_an_ill_conditioned_scale_scores_its_own_draws(df, grad):
    root, loc = torch.randn(25, 25).tril(-1) + 1e-3 * torch.eye(25), torch.zeros(25)
    q = MultivariateStudentT(df, loc, root) if df else MultivariateNormal(loc, scale_tril=root)
    with torch.set_grad_enabled(grad):
        log_probs = q.log_prob(q.rsample((2000,)))
    assert abs(log_probs.mean() + q.entropy()) < 4 * stats.sem(log_probs)


def test_a_detached_draws_density_has_the_score_as_its_gradient():
    loc = torch.zeros(3, requires_grad=True)
    q = MultivariateNormal(loc, scale_tril=torch.eye(3))
    draw = q.sample()
    torch.testing.assert_close(torch.autograd.grad(q.log_prob(draw), loc)[0], draw)


def test_log_probs_df_gradient_survives_float32():
    df = torch.tensor(1000.0, requires_grad=True)
    (gradient,) = torch.autograd.grad(StudentT(df, 0.0, 1.0).log_prob(torch.tensor(3.0)), df)
    assert gradient.item() == pytest.approx((stats.t(1001).logpdf(3) - stats.t(999).logpdf(3)) / 2, rel=1e-2)


@pytest.mark.parametrize("df_shape, loc_shape", [((), (3,)), ((3,), (3, 3)), ((5, 1), (4, 3)), ((2,), (3,))])
def test_shapes(df_shape, loc_shape):
    t = DiagMultivariateStudentT(torch.full(df_shape, 4.0), torch.zeros(loc_shape), torch.ones(3))
    batch = np.broadcast_shapes(df_shape, loc_shape[:-1])
    wide = t.expand((6, *batch))
    assert wide.rsample((7,)).shape == (7, 6, *batch, 3)
    assert wide.log_prob(t.sample()).shape == wide.entropy().shape == (6, *batch)
    assert torch.equal(t.variance, torch.full((*batch, 3), 2.0))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_quick_asinh_and_its_derivatives_are_torchs(dtype):
    values = torch.randn(50, 200, dtype=dtype).t() * torch.logspace(-9, 9, 50, dtype=dtype)
    results = []
    for function in (asinh, torch.asinh):
        result = function(x := values.clone().requires_grad_())
        (slope,) = torch.autograd.grad(result.sum(), x, create_graph=True)
        results.append([result, slope, *torch.autograd.grad(slope.sum(), x)])
    torch.testing.assert_close(*results)

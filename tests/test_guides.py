import pickle

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from compiled.parity import assert_replayed
from pyro import poutine
from pyro.infer import Predictive, Trace_ELBO, TraceMeanField_ELBO, autoguide
from pyro.infer.reparam import NeuTraReparam
from scipy import stats

import pyro_tprior as tp
from pyro_tprior.distributions.light_tails import LightTails

GUIDES = [tp.AutoStudentT, tp.AutoMultivariateStudentT]
X = torch.linspace(-1, 2, 6)


def constrained(x=X):
    spread = pyro.sample("outer.spread", dist.LogNormal(0.0, 0.5))
    shares = pyro.sample("shares", dist.Dirichlet(torch.ones(3)))
    with pyro.plate("rows", len(x)):
        z = pyro.sample("z", dist.Normal(shares[..., :2], 1.0).to_event(1))
        pyro.sample("x", dist.Normal(z.sum(-1), spread), obs=x)


def fit(model, guide, steps, particles=256):
    elbo = Trace_ELBO(num_particles=particles, vectorize_particles=True, max_plate_nesting=1)
    svi = tp.CompiledSVI(model, guide, pyro.optim.ClippedAdam({"lr": 0.1, "lrd": 0.03 ** (1 / steps)}), elbo)
    for _ in range(steps):
        svi.step()


def test_each_element_learns_its_own_tail():
    df, loc = torch.tensor([3.0, 100.0]), torch.tensor([1.0, -2.0])

    def model():
        pyro.sample("z", dist.StudentT(df, loc, 0.5).to_event(1))

    fit(model, guide := tp.AutoStudentT(model), 600)
    expected = stats.t.ppf([[0.01], [0.5], [0.99]], df, loc, 0.5)
    np.testing.assert_allclose(guide.quantiles([0.01, 0.5, 0.99])["z"], expected, atol=0.15)
    assert guide.dfs.z[0].item() == pytest.approx(3, abs=0.3) and guide.dfs.z[1] > 20


def test_the_multivariate_guide_recovers_a_multivariate_t():
    target = dist.MultivariateStudentT(4.0, torch.tensor([1.0, 0.0]), torch.tensor([[1.0, 0.0], [0.8, 0.5]]))

    def model():
        pyro.sample("z", target)

    fit(model, guide := tp.AutoMultivariateStudentT(model), 600)
    assert torch.distributions.kl_divergence(guide.get_posterior(), target) < 2e-3
    assert guide.df.item() == pytest.approx(4, abs=0.4)


@pytest.mark.parametrize("kind", GUIDES)
def test_quantiles_and_the_median_are_those_of_the_draws(kind):
    guide = kind(constrained, init_df=3.0, init_scale=0.5)
    fit(constrained, guide, 3, particles=2)
    draws = Predictive(guide, num_samples=20_000, parallel=True)()
    levels, median = torch.tensor([0.01, 0.5, 0.9]), guide.median()
    quantiles = guide.quantiles(levels.tolist())
    for name in ("outer.spread", "z"):
        below = (draws[name].reshape(-1, 1, median[name].numel()) < quantiles[name].reshape(3, -1)).float().mean(0)
        assert ((below.T - levels).abs() < 4.5 * (levels * (1 - levels) / 20_000).sqrt()).all()
        torch.testing.assert_close(median[name], quantiles[name][1])
    assert dist.constraints.simplex.check(draws["shares"]).all() and quantiles["shares"].shape == (3, 3)


@pytest.mark.parametrize("kind", GUIDES)
def test_a_skewed_posterior_is_fitted_in_any_unit(kind):
    def model():
        pyro.sample("rate", dist.Gamma(2.0, torch.tensor([1e-3, 1e3])).to_event(1))

    fit(model, guide := kind(model), 600)
    expected = stats.gamma.ppf([[0.05], [0.5], [0.99]], 2, scale=[1e3, 1e-3])
    np.testing.assert_allclose(guide.quantiles([0.05, 0.5, 0.99])["rate"], expected, rtol=0.08)
    np.testing.assert_allclose(guide.median()["rate"], expected[1], rtol=0.03)
    # The prior is normalised, so the loss is the KL divergence, unless a Jacobian is wrong. A normal's is 0.08.
    assert (
        0 < Trace_ELBO(num_particles=100_000, vectorize_particles=True, max_plate_nesting=0).loss(model, guide) < 0.03
    )


@pytest.mark.parametrize("kind", GUIDES)
@pytest.mark.parametrize("support", ["positive", "above", "below", "interval", "ordered"])
def test_the_distance_to_a_bound_and_its_reciprocal_have_means(kind, support):
    constraint, distance = {
        "positive": (dist.constraints.positive, lambda value: value),
        "above": (dist.constraints.greater_than(2.0), lambda value: value - 2),
        "below": (dist.constraints.less_than(-1.0), lambda value: -1 - value),
        "interval": (dist.constraints.unit_interval, lambda value: value / (1 - value)),
        "ordered": (dist.constraints.ordered_vector, lambda value: value.diff()),
    }[support]

    def model():
        pyro.sample("z", dist.ImproperUniform(constraint, (), (2,)))

    start = autoguide.init_to_value(values={"z": torch.distributions.biject_to(constraint)(torch.zeros(2))})
    guide = kind(model, init_loc_fn=start, init_df=2.5, init_scale=0.5)
    guide()
    with pyro.plate("draws", 100_000):
        distances = distance(guide()["z"])
    mean = stats.t(2.5).expect(lambda t: np.cosh(0.5 * np.sqrt(2.5 * np.log1p(t * t / 2.5))))
    for values in (distances, 1 / distances):
        np.testing.assert_allclose(values.detach().reshape(5, -1).mean(1), mean, rtol=0.02)


def test_light_tails_has_an_inverse_and_the_jacobian_that_autograd_finds():
    df, skew = 2.1 + 50 * torch.rand(200).double() ** 4, 1.9 * torch.rand(200).double() - 0.95
    loc, scale, where = torch.randn(200).double(), torch.randn(200).double().exp(), torch.rand(200) < 0.7
    x = (loc + scale * torch.randn(200) * torch.arange(200) / 10).requires_grad_()
    transform = LightTails(df, loc, scale, skew, where)
    y = transform(x)
    (slope,) = torch.autograd.grad(y.sum(), x)
    torch.testing.assert_close(transform.log_abs_det_jacobian(x, y), slope.log())
    torch.testing.assert_close(transform.inv(y.clone()), x)
    assert torch.equal(y[~where], x[~where])


def test_a_real_site_keeps_its_t_beside_a_constrained_one():
    guide = tp.AutoMultivariateStudentT(constrained, init_df=3.0)
    guide()
    reach = guide.quantiles([0.999])["z"] - guide.median()["z"]
    np.testing.assert_allclose(reach, stats.t.ppf(0.999, 3, scale=0.1), rtol=1e-3)
    assert guide.get_posterior().log_prob(guide.loc + 50).isfinite()


@pytest.mark.parametrize("own_plates", [False, True])
def test_a_subsample_trains_only_its_own_rows(own_plates):
    def plate():
        return pyro.plate("rows", 6, subsample_size=2)

    def model():
        with plate() as index:
            pyro.sample("x", dist.Normal(pyro.sample("z", dist.Normal(0.0, 1.0)), 1.0), obs=X[index])

    guide = tp.AutoStudentT(model, create_plates=plate if own_plates else None)
    Trace_ELBO().loss_and_grads(model, guide)
    df, loc = (pyro.param(f"AutoStudentT.{part}.z").unconstrained().grad != 0 for part in ("dfs", "locs"))
    assert df.sum() == 2 and df.shape == (6,) and torch.equal(df, loc)


def test_a_subsample_trains_only_its_own_skews():
    def model():
        with pyro.plate("rows", 6, subsample_size=2):
            pyro.sample("rate", dist.Exponential(1.0))

    Trace_ELBO().loss_and_grads(model, tp.AutoStudentT(model))
    skew, loc = (pyro.param(f"AutoStudentT.{part}.rate").unconstrained().grad != 0 for part in ("skews", "locs"))
    assert skew.sum() == 2 and skew.shape == (6,) and torch.equal(skew, loc)


@pytest.mark.parametrize("kind", GUIDES)
def test_initialisers_pickling_and_bad_options(kind):
    guide = kind(constrained, init_loc_fn=autoguide.init_to_value(values={"outer.spread": torch.tensor(7.0)}))
    guide()
    assert guide.median()["outer.spread"].item() == pytest.approx(7)
    torch.testing.assert_close(pickle.loads(pickle.dumps(guide)).quantiles([0.1]), guide.quantiles([0.1]))
    with pytest.raises(ValueError, match="df_min < init_df"):
        kind(constrained, init_df=2.0)


def in_a_list(model):
    guide = autoguide.AutoGuideList(model)
    guide.append(tp.AutoMultivariateStudentT(poutine.block(model, hide=["z"])))
    guide.append(tp.AutoStudentT(poutine.block(model, expose=["z"])))
    return guide


@pytest.mark.parametrize("kind", [*GUIDES, in_a_list])
@pytest.mark.parametrize("elbo", [Trace_ELBO, TraceMeanField_ELBO])
def test_replayed(kind, elbo):
    assert_replayed(lambda: {"model": constrained, "guide": kind(constrained), "loss": elbo()}, steps=4)


def test_the_base_distribution_and_the_transform_make_the_posterior():
    guide = tp.AutoMultivariateStudentT(constrained)
    fit(constrained, guide, 3, particles=2)
    posterior, built = guide.get_posterior(), dist.TransformedDistribution(guide.get_base_dist(), guide.get_transform())
    point = built.sample((5,))
    torch.testing.assert_close(built.log_prob(point), posterior.log_prob(point), atol=1e-3, rtol=1e-4)
    assert poutine.trace(NeuTraReparam(guide).reparam(constrained)).get_trace().log_prob_sum().isfinite()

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


def test_the_density_has_the_constraint_s_jacobian():
    def model():
        pyro.sample("rate", dist.Exponential(1.0))

    trace = poutine.trace(tp.AutoStudentT(model, init_df=4.0, init_scale=0.7)).get_trace()
    log_rate = trace.nodes["rate"]["value"].log().item()
    assert trace.log_prob_sum().item() == pytest.approx(stats.t(4, 0, 0.7).logpdf(log_rate) - log_rate, abs=1e-4)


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

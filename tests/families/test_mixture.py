"""Mixture priors, the posterior's extra df and the importance-weighted bound, in a plain Pyro program."""

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.infer import SVI, RenyiELBO, Trace_ELBO
from scipy import special, stats

import pyro_tprior as tp
from pyro_tprior.families import get_family


def test_a_mixtures_density_and_draws_are_scipys(prior):
    family = get_family(prior)("z", 2, prior_scale=1.5, **({} if "mvn" in prior else {"df": 3.0}))
    latent = tp.Mixture(family, 3).requires_grad_(False)
    for weight in (latent.logits, latent.locs, latent.log_shapes):
        weight.normal_(0, 0.7)
    mixture, one = latent.prior(), stats.norm() if "mvn" in prior else stats.t(3)
    shares, locs, scales = (
        mixture.logits.softmax(0).numpy(),
        mixture.locs.numpy(),
        1.5 * mixture.log_scales.exp().numpy(),
    )
    assert np.ptp(scales.prod(1)) < 1e-5
    z = mixture.sample((20_000,))
    standard = (z[:50, None].numpy() - locs) / scales
    parts = stats.multivariate_t([0, 0], df=3).logpdf(standard) if "mvt" in prior else one.logpdf(standard).sum(-1)
    np.testing.assert_allclose(
        mixture.log_prob(z[:50]), special.logsumexp(parts, 1, shares / scales.prod(1)), atol=1e-4
    )
    assert stats.kstest(z[:, 0], lambda x: one.cdf((x[:, None] - locs[:, 0]) / scales[:, 0]) @ shares).pvalue > 1e-3


@pytest.mark.parametrize("engine", [SVI, tp.CompiledSVI])
def test_a_mixture_learns_two_clusters_in_the_readmes_pattern(engine):
    latent, encoder = tp.Mixture(tp.MVTDiag("z", 1, extra_df="learned"), 2), torch.nn.Linear(1, 2)
    x = torch.cat([torch.randn(150, 1) * 0.5 - 2, torch.randn(50, 1) * 0.5 + 2])

    def model(x):
        with pyro.plate("data", len(x)):
            pyro.sample("x", dist.Normal(pyro.sample("z", latent.prior()), 0.2).to_event(1), obs=x)

    def guide(x):
        with pyro.plate("data", len(x)):
            pyro.sample("z", latent.posterior(tp.module("encoder", encoder)(x)))

    svi = engine(model, guide, pyro.optim.Adam({"lr": 0.05}), tp.ImportanceELBO(4))
    for _ in range(250):
        svi.step(x)
    locs, order = latent.locs.detach()[:, 0].sort()
    assert locs.tolist() == pytest.approx([-2, 2], abs=0.25)
    assert latent.logits.softmax(0)[order].tolist() == pytest.approx([0.75, 0.25], abs=0.06)
    assert {"z.df", "z.extra_df"} <= set(pyro.get_param_store())


def test_a_familys_own_weights_have_one_name_each():
    latent = tp.Mixture(tp.MVTDiag("z", 2), 3)
    vae = tp.VAE(latent, torch.nn.Linear(3, 4), torch.nn.Linear(2, 3), tp.NormalLikelihood(3))
    Trace_ELBO().loss(vae.model, vae.guide, torch.randn(5, 3))
    assert len(list(pyro.get_param_store())) == len(list(vae.parameters()))


@pytest.mark.parametrize("name", ["mvt-diag", "mvt-full", "batch-st"])
def test_the_posterior_adds_to_the_shared_df(name):
    latent = get_family(name)("z", 1, df=3.0, extra_df=4.0)
    q = latent.posterior(torch.tensor([0.5, 0.3]))
    exact = stats.t(7, 0.5, np.log1p(np.exp(0.3)) + 1e-4)
    expected = exact.expect(lambda z: exact.logpdf(z) - stats.t(3).logpdf(z))
    assert torch.distributions.kl_divergence(q, latent.prior()).item() == pytest.approx(expected, abs=1e-4)
    with pytest.raises(ValueError, match="extra_df"):
        get_family(name)("z", 1, extra_df=-1)


def program(subsample=None):
    def model(x):
        with pyro.plate("rows", len(x), subsample=subsample) as rows:
            pyro.sample("x", dist.Normal(pyro.sample("z", dist.Normal(0.0, 1.0)), 1.0), obs=x[rows])

    def guide(x):
        with pyro.plate("rows", len(x), subsample=subsample):
            pyro.sample("z", dist.Normal(pyro.param("loc", torch.zeros(())), 1.2))

    return model, guide


def test_the_bound_is_pyros_and_rises_to_the_evidence():
    x, losses = torch.linspace(-2, 2, 400), []
    for count in (2, 8, 1000):
        pair = []
        for elbo in (tp.ImportanceELBO(count), RenyiELBO(0, count, vectorize_particles=True)):
            elbo.loss(*program(), x)  # The first call also guesses the plates' depth.
            pyro.set_rng_seed(0)
            pair.append(elbo.loss(*program(), x))
        assert pair[0] == pytest.approx(pair[1], rel=1e-5)
        losses.append(pair[0])
    assert tp.ImportanceELBO(1).loss(*program(), x) > losses[0] > losses[1] > losses[2]
    assert losses[2] == pytest.approx(-stats.norm(0, 2**0.5).logpdf(x).sum(), rel=0.005)


def test_a_subsample_scales_each_rows_bound():
    x = torch.tensor([1.0, -0.5] * 50)
    loss = tp.ImportanceELBO(20_000).loss(*program(torch.arange(2)), x)
    assert loss == pytest.approx(-stats.norm(0, 2**0.5).logpdf(x).sum(), rel=0.01)


def test_a_discrete_guide_is_refused():
    def coin():
        pyro.sample("coin", dist.Bernoulli(0.5))

    with pytest.raises(ValueError, match="'coin' is not"):
        tp.ImportanceELBO().loss(coin, coin)

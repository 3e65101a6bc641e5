"""Every family works with the rest of Pyro."""

import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from pyro.infer import MCMC, NUTS, SVI, Predictive, RenyiELBO, Trace_ELBO, TraceEnum_ELBO, TraceMeanField_ELBO
from pyro.infer.autoguide import AutoMultivariateNormal, AutoNormal
from pyro.nn import PyroModule
from torch import nn
from torch.distributions import kl_divergence
from torch.utils.data import DataLoader

import pyro_tprior as tp
from pyro_tprior.families import get_family

X = torch.linspace(-2, 2, 24).view(8, 3)


@pytest.fixture
def latent(prior):
    return get_family(prior)("z", 2)


@pytest.fixture
def vae(latent):
    return tp.VAE(latent, nn.Linear(3, latent.num_inputs), nn.Linear(2, 3), tp.NormalLikelihood(3))


def assert_learns(model, guide, elbo, *weights, optim=None, svi=SVI):
    svi = svi(model, guide, optim or pyro.optim.Adam({"lr": 0.05}), elbo)
    before = [weight.detach().clone() for weight in weights]
    losses = torch.tensor([svi.step(X) for _ in range(30)])
    assert losses[-10:].median() < losses[:5].median()
    assert all((weight != old).all() for weight, old in zip(weights, before))


def test_two_latents_in_nested_plates_with_subsampling_scale_and_mask(latent, prior):
    group = get_family(prior)("group", 3)
    group_inputs, row_inputs = torch.randn(2, group.num_inputs), torch.randn(4, 2, latent.num_inputs)
    index, mask = torch.tensor([0, 2, 3]), torch.tensor([[True], [False], [True]])

    def program(groups, rows):
        with pyro.plate("groups", 2, dim=-1):
            pyro.sample("group", groups)
            with pyro.plate("rows", 4, subsample=index, dim=-2), poutine.scale(scale=0.5), poutine.mask(mask=mask):
                pyro.sample("z", rows)

    def model():
        program(group.prior(), latent.prior())

    def guide():
        program(group.posterior(group_inputs), latent.posterior(row_inputs[index]))

    expected = kl_divergence(group.posterior(group_inputs), group.prior()).sum()
    expected += 0.5 * 4 / 3 * kl_divergence(latent.posterior(row_inputs[[0, 3]]), latent.prior()).sum()
    assert TraceMeanField_ELBO().loss(model, guide) == pytest.approx(expected.item(), rel=1e-5)
    sampled = Trace_ELBO(num_particles=20_000, vectorize_particles=True).loss(model, guide)
    assert sampled == pytest.approx(expected.item(), rel=0.03)


def test_enumeration_beside_a_discrete_latent(vae):
    def model(x):
        with vae.rows(x):
            flip = pyro.sample("flip", dist.Bernoulli(0.3), infer={"enumerate": "parallel"})
            vae.observe(vae.decoder(pyro.sample("z", vae.prior())) + flip[..., None], x)

    assert_learns(model, vae.guide, TraceEnum_ELBO(max_plate_nesting=1), *vae.parameters())


def test_renyi_is_a_tighter_bound(vae):
    particles = {"num_particles": 200, "vectorize_particles": True, "max_plate_nesting": 1}
    assert RenyiELBO(**particles).loss(vae.model, vae.guide, X) < Trace_ELBO(**particles).loss(vae.model, vae.guide, X)
    assert_learns(vae.model, vae.guide, RenyiELBO(), *vae.parameters())


@pytest.mark.parametrize("parallel", [False, True])
def test_predictive(vae, parallel):
    draws = Predictive(
        poutine.uncondition(vae.model), guide=vae.guide, num_samples=5, return_sites=["z", "x"], parallel=parallel
    )(X)
    assert draws["z"].shape == (5, 8, 2) and draws["x"].shape == (5, 8, 3) and draws["x"].std(0).min() > 0


@pytest.mark.parametrize("autoguide", [AutoNormal, AutoMultivariateNormal])
def test_autoguides(vae, autoguide):
    assert_learns(vae.model, autoguide(vae.model), Trace_ELBO(), *vae.decoder.parameters(), *vae.latent.parameters())


def test_nuts_finds_the_posterior_that_quadrature_does(latent):
    def model():
        pyro.sample("x", dist.Normal(pyro.sample("z", latent.prior()), 1.0).to_event(1), obs=observed)

    observed = torch.tensor([4.0, 0.0])
    mcmc = MCMC(NUTS(model), num_samples=200, warmup_steps=60, disable_progbar=True)
    mcmc.run()
    grid = torch.cartesian_prod(*[torch.linspace(-6, 10, 100)] * 2)
    weights = (latent.prior().log_prob(grid) - (grid - observed).square().sum(-1) / 2).softmax(0)
    torch.testing.assert_close(mcmc.get_samples()["z"].mean(0), weights @ grid, atol=0.35, rtol=0)


def test_render_model(vae, prior):
    source = pyro.render_model(vae.model, (X,), render_params=True, render_distributions=True).source
    assert "z -> x" in source and ('"z.df" -> z' in source) == (not prior.startswith("mvn"))


@pytest.mark.parametrize("svi", [SVI, tp.CompiledSVI])
def test_clipped_adam(vae, svi):
    assert_learns(
        vae.model,
        vae.guide,
        TraceMeanField_ELBO(),
        *vae.parameters(),
        optim=pyro.optim.ClippedAdam({"lr": 0.05}),
        svi=svi,
    )


def test_a_plain_torch_loop(vae):
    adam, before = torch.optim.Adam(vae.parameters(), 0.05), [weight.detach().clone() for weight in vae.parameters()]
    for batch in DataLoader(X, batch_size=3):
        adam.zero_grad()
        TraceMeanField_ELBO().differentiable_loss(vae.model, vae.guide, batch).backward()
        adam.step()
    assert all((weight != old).all() for weight, old in zip(vae.parameters(), before))


@pytest.mark.parametrize("svi", [SVI, tp.CompiledSVI])
def test_inside_a_pyro_module(latent, svi):
    class Mine(PyroModule):
        def __init__(self):
            super().__init__()
            self.latent = latent
            self.encoder, self.decoder = PyroModule[nn.Linear](3, latent.num_inputs), PyroModule[nn.Linear](2, 3)

        def forward(self, x):
            with pyro.plate("data", len(x)):
                z = pyro.sample("z", self.latent.prior())
                pyro.sample("x", dist.Normal(self.decoder(z), 0.3).to_event(1), obs=x)

        @pyro.nn.pyro_method
        def guide(self, x):
            with pyro.plate("data", len(x)):
                pyro.sample("z", self.latent.posterior(self.encoder(x)))

    mine = Mine()
    assert_learns(mine, mine.guide, TraceMeanField_ELBO(), *mine.parameters(), svi=svi)

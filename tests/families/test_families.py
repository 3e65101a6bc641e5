"""The contract that every family keeps."""

import pickle

import numpy as np
import pyro
import pytest
import torch
from conftest import PRIORS
from pyro import poutine
from pyro.infer import SVI, Trace_ELBO, TraceMeanField_ELBO
from scipy import stats
from torch import nn
from torch.distributions import kl_divergence

import pyro_tprior as tp
from pyro_tprior import _internals as internals
from pyro_tprior.families import get_family

CASES = [(name, {}) for name in PRIORS] + [(name, {"df": df}) for name in PRIORS[2:] for df in (5.0, "amortized")]


@pytest.fixture(params=CASES, ids=lambda case: f"{case[0]}{case[1] or ''}")
def case(request):
    return request.param


@pytest.fixture
def vae(case):
    latent = get_family(case[0])("z", 3, **case[1])
    return tp.VAE(latent, nn.Linear(4, latent.num_inputs), nn.Linear(3, 4), tp.StudentTLikelihood(4))


def prior_for(latent, inputs):
    return latent.prior(latent.df_from(inputs)) if latent.amortized else latent.prior()


def test_encoder_outputs_are_counted_as_in_the_paper():
    assert [get_family(name)("z", 25).num_inputs for name in PRIORS] == [50, 350, 50, 350, 50]
    assert [get_family(name)("z", 25, df="amortized").num_inputs for name in PRIORS[2:]] == [51, 351, 75]


@pytest.mark.parametrize("rows", [1, 3, 5])
def test_shapes_under_plates_and_particles(vae, rows):
    x = torch.randn(rows, 4)
    with pyro.plate("particles", 3, dim=-2):
        guide = poutine.trace(vae.guide).get_trace(x)
        model = poutine.trace(poutine.replay(vae.model, guide)).get_trace(x)
    q, p = guide.nodes["z"], model.nodes["z"]
    assert q["value"].shape == (3, rows, 3)
    assert q["fn"].log_prob(q["value"]).shape == p["fn"].log_prob(q["value"]).shape == (3, rows)
    assert kl_divergence(q["fn"], p["fn"]).shape == (3, rows)


def test_densities_equal_scipys(vae, case):
    latent, name = vae.latent.double(), case[0]
    inputs = torch.randn(latent.num_inputs, dtype=torch.float64)
    loc, root = inputs[:3].numpy(), np.diag(np.log1p(np.exp(inputs[3:6].numpy())) + 1e-4)
    if name.endswith("full"):
        root[np.tril_indices(3, -1)] = 0.1 * inputs[6:9].numpy()

    def scipy_log_density(z, loc, root):
        if name.startswith("mvn"):
            return stats.multivariate_normal(loc, root @ root.T).logpdf(z)
        df = latent.df_from(inputs).detach().numpy()
        if name == "batch-st":
            return stats.t(df, loc, root.diagonal()).logpdf(z).sum(-1)
        return stats.multivariate_t(loc, root @ root.T, float(df)).logpdf(z)

    q, p = latent.posterior(inputs.requires_grad_()), prior_for(latent, inputs)
    for z in (q.rsample((6,)), 3 * torch.randn(6, 3).double()):
        points = z.detach().numpy()
        np.testing.assert_allclose(q.log_prob(z).detach(), scipy_log_density(points, loc, root), rtol=1e-9)
        np.testing.assert_allclose(p.log_prob(z).detach(), scipy_log_density(points, np.zeros(3), np.eye(3)), rtol=1e-9)


def test_the_exact_kl_is_used(vae):
    nn.init.zeros_(vae.decoder.weight)  # Now only a sampled KL could make the loss random.
    x = torch.randn(5, 4)
    exact, sampled = (
        {elbo.loss(vae.model, vae.guide, x) for _ in range(3)} for elbo in (TraceMeanField_ELBO(), Trace_ELBO())
    )
    assert len(exact) == 1 and len(sampled) == 3


def test_both_elbos_agree_in_expectation(vae):
    vae.likelihood = tp.StudentTLikelihood(4, scale=2.0)  # Wide, so that its noise does not hide a wrong KL.
    x, weights = torch.randn(2, 4), [*vae.latent.parameters(), vae.encoder.bias]
    with torch.no_grad():
        vae.encoder.bias[:3] += 2  # Far from the prior, df matters.

    def estimates(elbo_class):
        elbo = elbo_class(num_particles=2000, vectorize_particles=True, max_plate_nesting=1)
        for _ in range(12):
            loss = elbo.differentiable_loss(vae.model, vae.guide, x)
            yield torch.cat([loss[None].detach(), *map(torch.flatten, torch.autograd.grad(loss, weights))]).numpy()

    exact, sampled = np.array(list(estimates(TraceMeanField_ELBO))), np.array(list(estimates(Trace_ELBO)))
    error = np.hypot(stats.sem(exact), stats.sem(sampled))
    assert (np.abs(exact.mean(0) - sampled.mean(0)) < 5 * error).all()
    assert (error < 0.05).all()


@pytest.mark.parametrize("elbo", [Trace_ELBO, TraceMeanField_ELBO])
def test_every_parameter_learns(vae, elbo):
    before = [weight.detach().clone() for weight in vae.parameters()]
    SVI(vae.model, vae.guide, pyro.optim.Adam({"lr": 0.01}), elbo()).step(torch.randn(8, 4))
    assert all((weight != old).all() for weight, old in zip(vae.parameters(), before))


@pytest.mark.parametrize("elbo", [Trace_ELBO, TraceMeanField_ELBO])
@pytest.mark.parametrize("raw_df", [-200.0, 200.0])
def test_extreme_encoder_outputs_stay_finite(case, elbo, raw_df):
    latent = get_family(case[0])("z", 25, **case[1])
    for weight in latent.parameters():
        nn.init.constant_(weight, raw_df)
    vae = tp.VAE(latent, nn.Identity(), nn.Linear(25, latent.num_inputs), tp.NormalLikelihood(latent.num_inputs))
    x = (200 * torch.randn(8, latent.num_inputs).sign()).requires_grad_()
    loss = elbo().differentiable_loss(vae.model, vae.guide, x)
    assert all(tensor.isfinite().all() for tensor in (loss, *torch.autograd.grad(loss, [x, *vae.parameters()])))


def test_save_load_and_pickle(case, rows):
    run = tp.train(rows, prior=case[0], **case[1], epochs=1, hidden=8)
    run.save("saved")
    for copy in (tp.load("saved"), pickle.loads(pickle.dumps(run))):
        torch.testing.assert_close(copy.vae.state_dict(), run.vae.state_dict(), rtol=0, atol=0)
        np.testing.assert_array_equal(copy.sample(5), run.sample(5))
        np.testing.assert_array_equal(copy.anomaly_score(rows[:5]), run.anomaly_score(rows[:5]))


class OneDevice(internals.OperatorMode):
    """Lets `meta` stand in for a GPU, by refusing any operator that mixes it with the CPU."""

    def call(self, op, args, kwargs):
        aten = torch.ops.aten
        leaves = [leaf for leaf in internals.flatten((args, kwargs))[0] if isinstance(leaf, torch.Tensor)]
        devices = {leaf.device.type for leaf in leaves if leaf.dim() or leaf.is_meta}
        if len(devices) > 1 and op is not aten.copy_.default:
            raise AssertionError(f"{op} mixes devices")
        if op is aten._local_scalar_dense.default and args[0].is_meta:
            return 0
        no_meta_kernel = op in (aten._standard_gamma.default, aten._standard_gamma_grad.default)
        return torch.empty_like(args[0]) if no_meta_kernel else op(*args, **kwargs)


def step_on_meta(vae, elbo):
    with pyro.validation_enabled(False), OneDevice():
        elbo().differentiable_loss(vae.model, vae.guide, torch.empty(5, 4, device="meta")).backward()


@pytest.mark.parametrize("elbo", [Trace_ELBO, TraceMeanField_ELBO])
def test_no_tensor_is_left_on_the_wrong_device(vae, elbo):
    step_on_meta(vae.to("meta"), elbo)
    assert all(weight.grad.is_meta for weight in vae.parameters())


def test_the_device_check_can_fail(vae):
    vae.to("meta").latent.prior_loc = torch.zeros(3)
    with pytest.raises((AssertionError, RuntimeError), match=r"device|meta tensor"):
        step_on_meta(vae, Trace_ELBO)


@pytest.mark.parametrize("options", [{"df": 0}, {"df": "learnt"}, {"df_min": -1}, {"prior_scale": 0}])
def test_bad_arguments_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        tp.BatchStudentT("z", 2, **options)

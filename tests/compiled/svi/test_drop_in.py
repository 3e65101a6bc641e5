"""Every fast path against plain SVI, with the same noise."""

import copy
import math

import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from pyro.infer import SVI, Trace_ELBO, TraceMeanField_ELBO
from torch import nn

import pyro_tprior as tp
from pyro_tprior.compiled.backends import replay
from pyro_tprior.families import get_family

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:.*requires_grad=False")


def batches(steps=9, features=4):
    return [(torch.rand(3 if step % 3 == 2 else 8, features),) for step in range(steps)]


def compare(
    make, calls, optim=lambda: pyro.optim.Adam({"lr": 0.01}), elbo=TraceMeanField_ELBO, between=None, **options
):
    """Train `make()`'s program both ways, and require the same losses, parameters and buffers."""
    outcomes = []
    for svi_class, extra in ((SVI, {}), (tp.CompiledSVI, options)):
        pyro.clear_param_store()
        pyro.set_rng_seed(1)
        program = make()
        svi, losses = svi_class(program.model, program.guide, optim(), elbo(), **extra), []
        for step, args in enumerate(calls):
            if between:
                between(program, svi, step)
            losses.append(svi.step(*args))
        outcomes.append((losses, dict(pyro.get_param_store().named_parameters()), program.state_dict()))
    torch.testing.assert_close(outcomes[1], outcomes[0], rtol=2e-4, atol=2e-5)
    return svi


def our_vae(prior="batch-st", features=4, hidden=6, **options):
    latent = get_family(prior)("z", 3, **options)
    encoder = nn.Sequential(nn.Linear(features, hidden), nn.Tanh(), nn.Linear(hidden, latent.num_inputs))
    return tp.VAE(latent, encoder, nn.Linear(3, features), tp.BernoulliLikelihood(features))


class PlainVAE(nn.Module):
    """Ordinary Pyro, with nothing of ours. `tweak` changes the posterior's location."""

    def __init__(self, tweak=lambda self, loc, *args: loc, middle=nn.Identity):
        super().__init__()
        self.encoder, self.decoder = (
            nn.Sequential(nn.Linear(4, 6, bias=False), middle(), nn.Linear(6, 2)),
            nn.Linear(2, 4),
        )
        self.tweak, self.shift = tweak, torch.zeros(2)

    def model(self, x, weight=1.0):
        pyro.module("vae", self)
        with pyro.plate("data", len(x)):
            with poutine.scale(scale=weight):
                z = pyro.sample("z", dist.Normal(torch.tensor([0.0, 0.0]), 1.0).to_event(1))
            pyro.sample("x", dist.Normal(self.decoder(z), 1.0).to_event(1), obs=x)

    def guide(self, x, weight=1.0):
        scale = pyro.param("scale", torch.rand(2) + 0.5, constraint=dist.constraints.positive)
        with pyro.plate("data", len(x)), poutine.scale(scale=weight):
            pyro.sample("z", dist.Normal(self.tweak(self, self.encoder(x), weight), scale).to_event(1))


def sgd():
    """Unlike Adam, it shows a gradient that is wrong by a factor."""
    return pyro.optim.SGD({"lr": 0.01})


@pytest.mark.parametrize("elbo", [Trace_ELBO, TraceMeanField_ELBO])
def test_every_family_with_a_short_last_batch(prior, elbo):
    assert compare(lambda: our_vae(prior), batches(), sgd, elbo).replayed_steps == 7


def test_amortized_df_and_particles():
    for vectorize in (False, True):
        elbo = lambda v=vectorize: TraceMeanField_ELBO(num_particles=3, vectorize_particles=v)  # noqa: E731
        assert compare(lambda: our_vae(df="amortized"), batches(4), sgd, elbo).replayed_steps == 2


def test_a_fused_step_that_is_wrong_is_not_used(monkeypatch):
    def wrong(recording):
        right = replay.traced(recording)
        return lambda arguments: [1.1 * output for output in right(arguments)]

    monkeypatch.setattr(replay, "fused", wrong)
    with pytest.warns(UserWarning, match="could not be fused"):
        compare(our_vae, batches(2) * 2, sgd, fuse_after=0)


def test_a_program_that_keeps_branching_is_not_fused(monkeypatch):
    def model(x):
        loc = pyro.param("loc", torch.zeros(()))
        pyro.sample("x", dist.Normal(loc if x > 0 else -loc, 1.0), obs=x)

    monkeypatch.setattr(replay, "fused", lambda recording: pytest.fail("it was fused"))
    svi = tp.CompiledSVI(model, lambda x: None, sgd(), Trace_ELBO(), fuse_after=5)
    for step in range(40):
        svi.step(torch.tensor((-1.0) ** step))
    assert svi.replayed_steps == 38


def test_large_products():
    compare(lambda: our_vae("mvn-diag", 2048, hidden=256), batches(2, 2048) * 2, lambda: pyro.optim.SGD({"lr": 1e-4}))


@pytest.mark.parametrize(
    "optim",
    [
        lambda: pyro.optim.Adam(lambda name: {"lr": 0.1 if name == "scale" else 0.01, "weight_decay": 0.1}),
        lambda: pyro.optim.AdamW({"lr": 0.01, "betas": [0.8, 0.9], "weight_decay": 0.5}),
        lambda: pyro.optim.Adam({"lr": 0.01, "amsgrad": True}),
        lambda: pyro.optim.Adam({"lr": 0.01}, {"clip_norm": 0.1}),
        lambda: pyro.optim.ClippedAdam({"lr": 0.01, "lrd": 0.9, "clip_norm": 1}),
        lambda: pyro.optim.ClippedAdam({"lr": 0.01, "eps": 0.5, "weight_decay": 2.0}),
        lambda: pyro.optim.ClippedAdam({"lr": 0.01, "centered_variance": True}),
        lambda: pyro.optim.RMSprop({"lr": 0.01}),
    ],
)
def test_pyros_optimisers(optim):
    assert compare(PlainVAE, batches(), optim).replayed_steps == 7


@pytest.mark.parametrize(
    "optim",
    [
        lambda: pyro.optim.Adam({"lr": 0.01, "weight_decay": 0.1, "maximize": True}),
        lambda: pyro.optim.AdamW({"lr": 0.01, "betas": [0.3, 0.9], "weight_decay": 0.5}),
        lambda: pyro.optim.ClippedAdam({"lr": 0.01, "lrd": 0.9, "clip_norm": 1, "weight_decay": 2.0}),
    ],
)
def test_in_float64_adam_gives_svis_bits(optim):
    def model(x):
        pyro.factor("fit", (pyro.param("weights", lambda: torch.zeros_like(x)) * x).sin().sum())

    ends = []
    for engine in (SVI, tp.CompiledSVI):
        pyro.clear_param_store()
        pyro.set_rng_seed(0)
        svi = engine(model, lambda x: None, optim(), Trace_ELBO())
        for _ in range(9):
            svi.step(torch.randn(100, dtype=torch.float64))
        ends.append(pyro.param("weights"))
    assert torch.equal(*ends) and svi.replayed_steps == 8


def test_a_scheduler():
    def optim():
        return pyro.optim.ExponentialLR({"optimizer": torch.optim.Adam, "optim_args": {"lr": 0.1}, "gamma": 0.5})

    compare(PlainVAE, batches(), optim, between=lambda program, svi, step: svi.optim.step())


def test_an_annealed_weight_is_followed_by_one_graph():
    calls = [(torch.rand(8, 4), 0.1 * step) for step in range(1, 10)]
    assert compare(PlainVAE, calls, sgd).replayed_steps == 8


@pytest.mark.parametrize(
    "tweak", [lambda self, loc, w: loc * math.exp(w), lambda self, loc, w: loc * (2 if isinstance(w, float) else 1)]
)
def test_a_float_that_python_must_see_is_followed_by_value(tweak):
    calls = [(torch.rand(8, 4), weight) for weight in [0.5] * 5 + [0.7] * 3 + [0.5, 0.9]]
    assert compare(lambda: PlainVAE(tweak), calls, sgd).replayed_steps >= 4


@pytest.mark.parametrize("middle", [lambda: nn.Dropout(0.5), lambda: nn.BatchNorm1d(6)])
@pytest.mark.parametrize("recheck", [True, False])
def test_train_and_eval_mode_are_followed(middle, recheck):
    switch = lambda program, svi, step: program.train(step % 5 < 3)  # noqa: E731
    svi = compare(lambda: PlainVAE(middle=middle), batches(2) * 6, sgd, between=switch, recheck=recheck)
    assert svi.replayed_steps == 11


def test_tensors_changed_in_place_frozen_or_replaced_in_the_store_are_followed():
    def meddle(program, svi, step):
        program.shift.fill_(step)
        program.decoder.bias.requires_grad_(step not in (3, 4, 5))
        program.decoder.bias.grad = None
        if step == 9:
            pyro.get_param_store()["scale"] = torch.tensor([2.0, 3.0])

    compare(
        lambda: PlainVAE(lambda self, loc, w: loc + self.shift),
        batches(2) * 7,
        lambda: pyro.optim.SGD({"lr": 1e-3}),
        between=meddle,
    )


def test_a_fused_step_follows_numbers_and_keeps_its_guards():
    svi = compare(PlainVAE, [(torch.rand(8, 4), 0.1 * step) for step in range(1, 8)], sgd, fuse_after=2)
    assert svi.replayed_steps == 6
    with pytest.raises(ValueError, match="scale"):
        svi.step(torch.rand(8, 4), -1.0)
    with pytest.raises(ValueError, match="loc"):
        svi.step(torch.full((8, 4), math.nan), 1.0)


def test_without_rechecks_a_replay_looks_at_no_state_and_reads_no_value(monkeypatch):
    monkeypatch.setattr("pyro_tprior.compiled.svi.drop_in.Snapshot", None)
    svi = compare(our_vae, batches(1) * 4, sgd, recheck=False, plain_steps=0)
    assert svi.replayed_steps == 4
    assert svi.step_without_sync(torch.full((8, 4), math.inf)).isnan()


def test_a_step_gives_the_same_bits_whether_or_not_it_is_the_one_recorded():
    ends = []
    for restart in (False, True):
        pyro.set_rng_seed(0)
        vae, optim, svi = our_vae(), sgd(), None
        for call in batches(1) * 4:
            if svi is None or restart:
                svi = tp.CompiledSVI(vae.model, vae.guide, optim, TraceMeanField_ELBO(), plain_steps=0)
            svi.step(*call)
        ends.append(vae.state_dict())
    torch.testing.assert_close(*ends, rtol=0, atol=0)


def test_an_autoguide_with_subsampling():
    class Regression(nn.Module):
        def __init__(self):
            super().__init__()
            self.__dict__["guide"] = pyro.infer.autoguide.AutoNormal(self.model)

        def model(self, x):
            weight = pyro.sample("weight", dist.StudentT(3.0, torch.zeros(3), 1.0).to_event(1))
            with pyro.plate("data", len(x), subsample_size=5) as index:
                pyro.sample("y", dist.Normal(x[index, 1:] @ weight, 1.0), obs=x[index, 0])

    assert compare(Regression, batches(1) * 6, elbo=Trace_ELBO).replayed_steps == 5


def test_an_argument_is_not_confused_with_the_tensor_it_first_was():
    first = torch.rand(8, 4)
    calls = [(first,), (first,), *batches(2)]
    compare(lambda: PlainVAE(lambda self, loc, w: loc + first[:, :2]), copy.copy(calls), sgd)

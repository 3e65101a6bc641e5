"""The benchmark's dozen programs, and each of Pyro's autoguides and losses."""

import runpy
from functools import partial
from pathlib import Path

import pyro
import pyro.distributions as dist
import pytest
import torch
from compiled.parity import assert_replayed, both_ways, program
from pyro import infer, poutine
from pyro.infer import autoguide, reparam

PROGRAMS = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks" / "programs.py"))["PROGRAMS"]


@pytest.mark.parametrize("make", PROGRAMS, ids=lambda make: make.__name__)
def test_a_hundred_steps_end_at_svis_weights(make):
    def build():
        made = make(width=16)
        return made._asdict() | {"step": lambda svi, index: svi.step(*made.arguments(index))}

    assert_replayed(build, steps=100, plain=10)


def grouped(x):
    spread = pyro.sample("spread", dist.HalfNormal(1.0))
    shares = pyro.sample("shares", dist.Dirichlet(torch.ones(3)))
    with pyro.plate("rows", len(x)):
        z = pyro.sample("z", dist.Normal(shares[..., 0], spread))
        pyro.sample("x", dist.Normal(z, 1.0), obs=x)


def in_parts(model):
    guide = autoguide.AutoGuideList(model)
    guide.append(autoguide.AutoDelta(poutine.block(model, expose=["spread"])))
    guide.append(autoguide.AutoNormal(poutine.block(model, hide=["spread"])))
    return guide


NAMED = "Delta Normal DiagonalNormal MultivariateNormal LowRankMultivariateNormal IAFNormal LaplaceApproximation"
NAMED += " Structured NormalMessenger HierarchicalNormalMessenger RegressiveMessenger"
GUIDES = {name: getattr(autoguide, f"Auto{name}") for name in NAMED.split()} | {
    "List": in_parts,
    "Gaussian": partial(autoguide.AutoGaussian, backend="dense"),
    "Spline": lambda model: autoguide.AutoNormalizingFlow(model, dist.transforms.spline_coupling),
    "Planar": lambda model: autoguide.AutoNormalizingFlow(model, dist.transforms.planar),
    "Block": lambda model: autoguide.AutoNormalizingFlow(model, dist.transforms.block_autoregressive),
}


@pytest.mark.parametrize("name", GUIDES)
def test_autoguides(name):
    assert_replayed(lambda: {"model": grouped, "guide": GUIDES[name](grouped)}, steps=5)


def test_a_discrete_autoguide():
    def model(x):
        with pyro.plate("rows", len(x)):
            on = pyro.sample("on", dist.Bernoulli(0.3))
            pyro.sample("x", dist.Normal(on, 1.0), obs=x)

    loss = infer.TraceEnum_ELBO
    assert_replayed(lambda: {"model": model, "guide": autoguide.AutoDiscreteParallel(model), "loss": loss()}, steps=5)


@pytest.mark.parametrize(
    "strategy", [reparam.AutoReparam, lambda: poutine.reparam(config={"z": reparam.LocScaleReparam()})]
)
def test_reparameterised_models(strategy):
    def build():
        model = strategy()(grouped)
        return {"model": model, "guide": autoguide.AutoNormal(model)}

    assert_replayed(build, steps=5)


class Reported(infer.Trace_ELBO):
    def loss_and_grads(self, model, guide, *args):
        loss = self.differentiable_loss(model, guide, *args)
        (3 * loss).backward()
        return loss.item() / 10


def hand_written(model, guide, *args):
    guide_trace = poutine.trace(guide).get_trace(*args)
    model_trace = poutine.trace(poutine.replay(model, guide_trace)).get_trace(*args)
    return guide_trace.log_prob_sum() - model_trace.log_prob_sum() + pyro.param("slope").abs()


LOSSES = {
    "particles": partial(infer.Trace_ELBO, num_particles=3),
    "vectorised": partial(infer.TraceMeanField_ELBO, num_particles=3, vectorize_particles=True),
    "graph": infer.TraceGraph_ELBO,
    "renyi": partial(infer.RenyiELBO, alpha=0.5),
    "tmc": partial(infer.TraceTMC_ELBO, max_plate_nesting=1, strict_enumeration_warning=False),
    "jit": infer.JitTrace_ELBO,
    "jit graph": infer.JitTraceGraph_ELBO,
    "method": lambda: infer.Trace_ELBO().differentiable_loss,
    "function": lambda: hand_written,
    "subclass": Reported,
}


@pytest.mark.parametrize("name", LOSSES)
def test_losses(name):
    assert_replayed(lambda: program(loss=LOSSES[name]()), steps=6)


def test_the_jit_mean_field_loss_runs_plainly():
    assert "own Python state" in both_ways(lambda: program(loss=infer.JitTraceMeanField_ELBO()), steps=4).reasons[0]


def test_enumeration_with_probabilities_that_underflow():
    def model(x):
        with pyro.plate("rows", len(x)):
            pyro.sample("x", dist.Normal(pyro.sample("k", dist.Categorical(torch.ones(3))).double(), 1.0), obs=x)

    @infer.config_enumerate
    def guide(x):
        with pyro.plate("rows", len(x)):
            pyro.sample("k", dist.Categorical(logits=400 * x[:, None] * pyro.param("w", torch.arange(3.0))))

    loss, step = partial(infer.TraceEnum_ELBO, max_plate_nesting=1), lambda svi, _: svi.step(2 * torch.randn(20))
    assert_replayed(lambda: {"model": model, "guide": guide, "loss": loss(), "step": step})

"""Runs a program under `SVI` and under `CompiledSVI`, in float64, and requires the same outcome."""

import warnings
from types import SimpleNamespace

import pyro
import pyro.distributions as dist
import torch
from pyro.infer import SVI, Trace_ELBO

import pyro_tprior as tp


def rows(count=6):
    return torch.linspace(-1, 2, count)


def program(shift=lambda *args: 0.0, **parts):
    """One latent a row. `shift` gets the step's arguments, and moves the prior's mean."""

    def model(x, *args):
        centre = pyro.param("centre", torch.tensor(0.5)) + shift(x, *args)
        with pyro.plate("rows", len(x)):
            pyro.sample("x", dist.Normal(pyro.sample("z", dist.Normal(centre, 1.0)), 0.5), obs=x)

    def guide(x, *args):
        with pyro.plate("rows", len(x)):
            pyro.sample("z", dist.Normal(x * pyro.param("slope", torch.tensor(0.2)), 0.4))

    return {"model": model, "guide": guide} | parts


def both_ways(build, steps=24):
    """`build` gives a dict of `model` and `guide`, and perhaps `loss`, `optim`, `step` and `seen`.

    `step(svi, index)` takes a step. `seen` is a list in which the program leaves anything else to compare.
    """
    outcomes, dtype = [], torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        for engine in (SVI, tp.CompiledSVI):
            pyro.clear_param_store()
            pyro.set_rng_seed(3)
            defaults = {"loss": Trace_ELBO(), "optim": pyro.optim.Adam({"lr": 0.03, "eps": 0.1}), "seen": []}
            parts = SimpleNamespace(**defaults | {"step": lambda svi, index: svi.step(rows())} | build())
            svi = engine(parts.model, parts.guide, parts.optim, parts.loss)
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                losses = [parts.step(svi, index) for index in range(steps)]
            weights = {name: value.detach() for name, value in pyro.get_param_store().named_parameters()}
            outcomes.append((weights, losses, parts.seen, torch.rand(())))
    finally:
        torch.set_default_dtype(dtype)
    torch.testing.assert_close(outcomes[1], outcomes[0], rtol=1e-6, atol=1e-6, equal_nan=True)
    reasons = [str(each.message) for each in caught if "CompiledSVI" in str(each.message)]
    return SimpleNamespace(replayed=svi.replayed_steps, reasons=reasons, svi=svi)


def assert_replayed(build, steps=24, plain=1):
    outcome = both_ways(build, steps)
    assert outcome.reasons == [] and outcome.replayed >= steps - plain, (outcome.reasons, outcome.replayed)

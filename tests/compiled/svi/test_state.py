"""Python state and side effects: a change from outside is followed, and a program that makes one runs plainly."""

import argparse
import collections
import contextlib
import contextvars
import cProfile
import ctypes
import datetime
import functools
import itertools
import logging
import os
import random
import re
import time
import types
import warnings

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from compiled.parity import assert_replayed, both_ways, program, rows
from pyro import poutine
from torch import nn

import pyro_tprior as tp

LEVEL = 0.0


class Holder:
    shared = 0.0

    def __init__(self):
        self.own, self.history = 0.0, []

    @property
    def total(self):
        return self.own + self.shared


class Slotted:
    __slots__ = ("value",)


def in_a_closure():
    value = 0.0

    def write(new):
        nonlocal value
        value = new

    return lambda: value, write


def in_a_global():
    return lambda: LEVEL, lambda new: globals().update(LEVEL=new)


def in_a_class():
    holder, kind = Holder(), Holder
    return lambda: holder.total, lambda new: setattr(kind, "shared", new)


def in_an_attribute(holder, name="value", read=lambda holder: holder.value, wrap=float):
    return lambda: read(holder), lambda new: setattr(holder, name, wrap(new))


def in_an_item(container, key):
    return lambda: container[key], lambda new: container.__setitem__(key, new)


def note_in_store(new):
    pyro.param(f"note{new}", torch.zeros(()))


def in_a_hook():
    layer = nn.Identity()
    return lambda: layer(torch.zeros(())), lambda new: layer.register_forward_hook(lambda _, __, out: out + new)


def in_a_prior():
    priors = {}
    return lambda: priors["shift"].mean, lambda new: priors.update(shift=dist.Normal(new, 1.0))


def in_the_environment():
    return lambda: float(os.environ["SHIFT"]), lambda new: os.environ.update(SHIFT=str(new))


def in_a_date():
    return in_an_attribute(Holder(), read=lambda own: own.value.day, wrap=lambda new: datetime.date(2000, 1, int(new)))


def in_the_strides():
    matrix = torch.tensor([[0.0, 1.0], [2.0, 3.0]])
    return lambda: matrix[0, 1], lambda new: matrix.t_()


PLACES = {
    "closure": in_a_closure,
    "global": in_a_global,
    "class": in_a_class,
    "property": lambda: in_an_attribute(Holder(), "own", lambda holder: holder.total),
    "slot": lambda: in_an_attribute(Slotted()),
    "module": lambda: in_an_attribute(types.ModuleType("settings")),
    "namespace": lambda: in_an_attribute(argparse.Namespace()),
    "getattr": lambda: in_an_attribute(Holder(), "ab", lambda holder: getattr(holder, "ba"[::-1])),
    "layer": lambda: in_an_attribute(nn.LeakyReLU(), "negative_slope", lambda layer: layer(-torch.ones(()))),
    "tensor": lambda: in_an_attribute(Holder(), wrap=torch.tensor),
    "function": lambda: in_an_attribute(Holder(), read=lambda holder: holder.value(), wrap=lambda new: lambda: new),
    "dict": lambda: in_an_item({}, "key"),
    "list": lambda: in_an_item([0], 0),
    "deque": lambda: in_an_item(collections.deque([0]), 0),
    "array": lambda: in_an_item(np.zeros(3), 1),
    "on a tensor": lambda: in_an_attribute(torch.zeros(())),
    "shape": lambda: in_an_attribute(torch.zeros(1), "data", len, lambda new: torch.zeros(int(new))),
    "optimiser": lambda: in_an_attribute(pyro.optim.SGD({}), "pt_optim_args", lambda own: own.pt_optim_args),
    "context": lambda: ((variable := contextvars.ContextVar("shift")).get, variable.set),
    "store": lambda: (lambda: sum("note" in name for name in pyro.get_param_store()), note_in_store),
    "hook": in_a_hook,
    "prior": in_a_prior,
    "environment": in_the_environment,
    "date": in_a_date,
    "strides": in_the_strides,
}


@pytest.mark.parametrize("place", PLACES)
def test_a_change_from_outside_is_followed_at_once(place, monkeypatch):
    monkeypatch.setenv("SHIFT", "0")

    def build():
        read, write = PLACES[place]()

        def step(svi, index):
            if index in (0, 7):
                write(1.0 + index)
            return svi.step(rows())

        return program(lambda x: read(), step=step)

    assert_replayed(build, steps=11)


@pytest.mark.parametrize("kind", [float, str])
def test_a_data_frame_is_followed(kind):
    def build():
        frame = pd.DataFrame({"level": [kind(0)]})

        def step(svi, index):
            if index == 7:
                frame.loc[0, "level"] = kind(3)
            return svi.step(rows())

        return program(lambda x: float(frame["level"].to_numpy()[0]), step=step)

    assert_replayed(build, steps=12, plain=2)


def test_state_that_the_program_does_not_name_may_change_freely():
    def build():
        holder = Holder()

        def step(svi, index):
            holder.history.append(svi.step(rows()))
            holder.own, holder.index = float("0.5"), index

        return program(lambda x: holder.total, step=step, seen=holder.history)

    assert_replayed(build, steps=40)


@pytest.mark.parametrize("place", ["closure", "global", "property", "namespace", "tensor", "dict", "prior"])
def test_a_number_or_a_tensor_that_changes_at_every_step(place):
    def build():
        read, write = PLACES[place]()
        return program(lambda x: read(), step=lambda svi, index: write(index / 9) or svi.step(rows()))

    outcome = both_ways(build)
    if place == "prior":  # A whole new object each time needs a new recording each time.
        assert len(outcome.reasons) == 1 and "priors['shift']" in outcome.reasons[0]
    else:
        assert outcome.replayed == 23 and not outcome.reasons


def test_a_followed_number_that_the_program_starts_to_change():
    def build():
        holder = Holder()

        def shift(x):
            if holder.own > 8:
                holder.own += 1
            return holder.own / 9

        def step(svi, index):
            holder.own += 1.0
            return svi.step(rows()), holder.own

        return program(shift, step=step)

    assert both_ways(build).replayed == 7


def counting(seen):
    holder = Holder()

    def shift(x):
        holder.own += 1
        return 5.0 * (holder.own > 15)

    return shift


def iterating(seen):
    counter = itertools.count()
    return lambda x: 5.0 * (next(counter) > 15)


def with_generator(generator, draw):
    return lambda seen: functools.partial(lambda own, x: draw(own), generator())


EFFECTS = {
    "holder.own": counting,
    "iterator": iterating,
    r"state \(seen": lambda seen: lambda x: seen.append(pyro.param("slope").item()) or 0.0,
    "NumPy or the random": lambda seen: lambda x: 5.0 * (np.random.rand() < 0.2),
    "random module": lambda seen: lambda x: random.random(),
    "own Python state": with_generator(lambda: np.random.default_rng(0), lambda own: own.normal()),
    "torch.Generator": with_generator(torch.Generator, lambda own: torch.rand((), generator=own)),
    r"warn\(\)": lambda seen: lambda x: warnings.warn("step", stacklevel=1) or 0.0,
    "random seed": lambda seen: lambda x: torch.manual_seed(4) and 0.0,
    r"time\(\)": lambda seen: lambda x: 0.0 * (time.time() > 0),
}


@pytest.mark.parametrize("reason", EFFECTS)
def test_a_program_with_a_side_effect_runs_plainly_and_says_why_once(reason):
    def build():
        seen = []
        return program(EFFECTS[reason](seen), seen=seen)

    outcome = both_ways(build)
    assert outcome.replayed == 0 and len(outcome.reasons) == 1 and re.search(reason, outcome.reasons[0])


def test_printing_goes_on(capsys):
    outcome = both_ways(lambda: program(lambda x: print("step") or 0.0), steps=10)
    assert capsys.readouterr().out == "step\n" * 20 and "print() (" in outcome.reasons[0]


def test_printing_on_some_steps_leaves_the_others_replayed(capsys):
    def shift(x, epoch):
        return print(epoch) or 0.0 if epoch % 20 == 10 else 0.0

    outcome = both_ways(lambda: program(shift, step=lambda svi, index: svi.step(rows(), index)), steps=60)
    assert capsys.readouterr().out.split() == ["10", "30", "50"] * 2 and outcome.replayed >= 55


def test_logging_starts_when_its_level_is_lowered(caplog):
    log = logging.getLogger("tests.state")

    def step(svi, index):
        log.setLevel(logging.DEBUG if index >= 8 else logging.ERROR)
        return svi.step(rows())

    outcome = both_ways(lambda: program(lambda x: log.debug("step") or 0.0, step=step), steps=12)
    assert caplog.messages == ["step"] * 8 and outcome.replayed == 7


def test_a_list_among_the_arguments_gets_every_entry():
    def build():
        seen = []
        return program(lambda x, log: log.append(1) or 0.0, step=lambda svi, _: svi.step(rows(), seen), seen=seen)

    both_ways(build)


def test_an_argument_that_the_program_keeps_is_the_real_one():
    def build():
        holder, seen = Holder(), []

        def shift(x, epoch):
            holder.own = epoch
            return 0.0

        def step(svi, index):
            svi.step(rows(), index // 4)
            seen.append([type(holder.own) is int, holder.own])

        return program(shift, step=step, seen=seen)

    both_ways(build)


def test_a_gradient_hook_that_is_added_later_runs():
    def build():
        seen = []

        def step(svi, index):
            if index == 6:
                pyro.param("slope").register_hook(lambda grad: seen.append(grad.item()))
            return svi.step(rows())

        return program(step=step, seen=seen)

    assert both_ways(build).replayed == 5


def test_a_handler_s_setting_and_the_loss_s_are_followed():
    def build():
        scale, loss = poutine.scale(scale=2.0), pyro.infer.Trace_ELBO()

        def step(svi, index):
            scale.scale, loss.num_particles = 2.0 + (index > 4), 1 + (index > 20)
            return svi.step(rows())

        return program(model=scale(program()["model"]), loss=loss, step=step)

    assert_replayed(build, steps=24)


def test_a_context_manager_as_a_decorator():
    @contextlib.contextmanager
    def halved():
        with poutine.scale(scale=0.5):
            yield

    assert_replayed(lambda: program(model=halved()(program()["model"])))


def test_a_generator_that_the_program_starts_late():
    def build():
        levels = (float(level) for level in range(99))
        return program(lambda x, i: next(levels) if i > 5 else 0.0, step=lambda svi, i: svi.step(rows(), i))

    assert both_ways(build, steps=12).replayed == 5


def test_a_cleared_store_starts_again():
    def step(svi, index):
        return pyro.clear_param_store() if index == 10 else svi.step(rows())

    assert_replayed(lambda: program(step=step), plain=3)


def with_a_decaying_baseline(particles=1, also=dict):
    def model(x):
        with pyro.plate("rows", len(x)):
            pyro.sample("x", dist.Normal(pyro.sample("on", dist.Bernoulli(0.5)), 1.0), obs=x)

    def guide(x):
        with pyro.plate("rows", len(x)):
            on = dist.Bernoulli(logits=pyro.param("logit", torch.zeros(())))
            pyro.sample("on", on, infer={"baseline": {"use_decaying_avg_baseline": True} | also()})

    return {"model": model, "guide": guide, "loss": pyro.infer.TraceGraph_ELBO(particles)}


@pytest.mark.parametrize("particles", [1, 2])
def test_a_decaying_baseline(particles):
    assert_replayed(lambda: with_a_decaying_baseline(particles))


def test_a_decaying_baseline_that_gets_a_gradient_runs_plainly():
    learned = lambda: {"baseline_value": pyro.param("level", torch.zeros(6))}  # noqa: E731
    assert "param store" in both_ways(lambda: with_a_decaying_baseline(also=learned)).reasons[0]


def test_state_that_python_does_not_expose_is_caught_by_a_recheck():
    hidden, parts = ctypes.c_double(0.0), program(lambda x: hidden.value)
    svi = tp.CompiledSVI(parts["model"], parts["guide"], pyro.optim.Adam({}), pyro.infer.Trace_ELBO())
    for _ in range(5):
        svi.step(rows())
    hidden.value = 3.0
    with pytest.raises(tp.HiddenStateError, match="cannot see"):
        for _ in range(16):
            svi.step(rows())


def test_a_profiler_outlives_a_recording():
    with cProfile.Profile() as profile:
        assert_replayed(program, steps=3)
        in_a_closure()
    assert any(entry.code is in_a_closure.__code__ for entry in profile.getstats())

"""Arguments, values that Python reads, bad data, and gradients from outside the step."""

import argparse
import collections
import copy
import dataclasses
import functools
import math

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from compiled.parity import assert_replayed, both_ways, program, rows
from pyro.infer import Trace_ELBO
from torch import nn

from pyro_tprior._internals import read_scalar
from pyro_tprior.compiled.backends import checks, emit, replay
from pyro_tprior.compiled.trace import simplify
from pyro_tprior.compiled.trace.guards import expect

Pair = collections.namedtuple("Pair", "weight offset")


@dataclasses.dataclass
class Options:
    weight: float
    offset: torch.Tensor


class Batch:
    def __init__(self, weight, offset):
        self.weight, self.offset = weight, offset


@pytest.mark.parametrize("kind", [argparse.Namespace, dict, Pair, Options, Batch])
def test_numbers_and_tensors_inside_an_argument_are_followed(kind):
    def shift(x, options):
        weight, offset = options.values() if kind is dict else (options.weight, options.offset)
        return weight * offset

    def step(svi, index):
        return svi.step(rows(), kind(weight=index / 7, offset=torch.randn(())))

    assert_replayed(lambda: program(shift, step=step))


@pytest.mark.parametrize(
    "use",
    [
        lambda epoch: 0.0,
        lambda epoch: min(1.0, (epoch + 1) / 10),
        lambda epoch: 0.9**epoch - epoch // 5 + abs(-epoch) % 3,
        lambda epoch: dist.Normal(epoch, 1.0).mean / 10,
        lambda epoch: 2.0 if isinstance(epoch, int) and epoch % 2 else -1.0,
        lambda epoch: [1.0, 2.0][epoch % 2],
        lambda epoch: np.float64(0.1) * epoch,
    ],
)
def test_the_number_of_the_epoch(use):
    def build():
        return program(lambda x, epoch: use(epoch), step=lambda svi, index: svi.step(rows(), index))

    assert_replayed(build, steps=40, plain=2)


@pytest.mark.parametrize(
    "use", [math.sin, np.sin, lambda value: torch.ones(()).clamp(max=value), lambda v: float(f"{v}")]
)
def test_a_number_that_python_must_see_runs_plainly_and_says_so(use):
    outcome = both_ways(lambda: program(lambda x, t: use(t), step=lambda svi, i: svi.step(rows(), i / 30)))
    assert len(outcome.reasons) == 1 and "keeps changing" in outcome.reasons[0]


def test_a_partial_that_is_made_anew_for_each_step():
    def schedule(epoch, layer, offset):
        return layer * max(0.1, 1 - epoch / 10) + offset

    def step(svi, index):
        return svi.step(rows(), functools.partial(schedule, index, offset=torch.randn(())))

    assert_replayed(lambda: program(lambda x, prior: prior(2), step=step))


def test_an_argument_that_is_a_weight():
    def build():
        starts = torch.zeros(()), torch.ones(())  # The store adopts these very tensors.

        def shift(x, start):
            return pyro.param(f"shift{start is starts[0]}", start)

        return program(shift, step=lambda svi, index: svi.step(rows(), starts[index % 2]))

    assert_replayed(build, plain=5)


def test_a_handful_of_lengths():
    assert_replayed(lambda: program(step=lambda svi, index: svi.step(rows(3 + index % 5))), steps=300, plain=75)


def test_lengths_that_never_repeat_are_named():
    outcome = both_ways(lambda: program(step=lambda svi, index: svi.step(rows(2 + index))))
    assert outcome.replayed == 0 and len(outcome.reasons) == 1 and "arguments" in outcome.reasons[0]


def slope():
    return pyro.param("slope")


@pytest.mark.parametrize(
    "shift",
    [
        lambda x: 1.0 if x.sum() > 0 else -1.0,
        lambda x: x.max().item() * slope(),
        lambda x: x.data.mean(),
        lambda x: (torch.tensor([[slope(), 2], [x[0], x.argmax()]]) ** 2).mean() * slope(),
        lambda x: x.new_tensor([x[:1], x[1:2]]).prod(),
        lambda x: torch.as_tensor(data=(x[0].long(), True, 1.5), dtype=torch.float32).sum(),
        lambda x: x[x > 0].sum() * (len(x[x > 0]) + 1),
        lambda x: sum((x > 0).long().tolist()) / 2,
        lambda x: nn.functional.one_hot((x > 0).long(), 2)[0, 0],
    ],
)
def test_values_that_python_reads_are_followed(shift):
    def step(svi, index):
        return svi.step(rows() * (1 + torch.rand(())) * (-1) ** (index // 3))

    assert_replayed(lambda: program(shift, step=step))


@pytest.mark.parametrize(
    "pick",
    [
        lambda table, j, k: table[j],
        lambda table, j, k: table[k - 3, j],
        lambda table, j, k: table[None, 1:, k],
        lambda table, j, k: table[..., j, None, 0],
        lambda table, j, k: table[j, ..., k.int()],
        lambda table, j, k: table[torch.tensor([0, 2]), j, torch.tensor([1, 1])],
    ],
)
def test_one_recording_serves_every_value_of_a_sampled_index(pick):
    def shift(x):
        picked = pick(pyro.param("table", lambda: torch.randn(3, 4, 5)), *torch.randint(3, (2,)))
        return (picked * torch.arange(picked.numel()).view(picked.shape)).mean() / 9

    assert_replayed(lambda: program(shift))


@pytest.mark.parametrize("make", [torch.tensor, torch.Tensor, torch.LongTensor, torch.zeros(1).new])
def test_a_tensor_written_out_from_another_follows_its_changes(make):
    def build():
        level = torch.tensor(1)
        return program(
            lambda x: make([[level, 2]]).sum(), step=lambda svi, i: (level.fill_(i // 7), svi.step(rows()))[1]
        )

    assert_replayed(build, steps=12)


def test_a_write_through_a_sampled_index_reaches_the_tensor():
    def build():
        counts = torch.zeros(2)
        return program(lambda x: 0.0 * counts[torch.randint(2, ())].add_(1), seen=[counts])

    assert both_ways(build).replayed > 0


class ThroughNumPy(torch.autograd.Function):
    forward = staticmethod(lambda ctx, value: value.square())
    backward = staticmethod(lambda ctx, grad: torch.from_numpy(np.asarray(np.tanh(grad.numpy()))))


@pytest.mark.parametrize(
    "shift, reason",
    [
        (lambda x: math.exp(slope().item()), "reads a value that keeps changing"),
        (lambda x: float(slope().detach().numpy()), "NumPy"),
        (lambda x: ThroughNumPy.apply(slope()), "backward pass calls numpy"),
        (lambda x: nn.Parameter(slope() * 2).detach(), None),
        (lambda x: torch.Tensor([slope().detach()]).sum(), None),
    ],
)
def test_values_that_leave_torch(shift, reason):
    outcome = both_ways(lambda: program(shift))
    assert reason is None or (reason in outcome.reasons[0] and "test_values.py" in outcome.reasons[0])


def test_a_failed_guard_takes_back_draws_and_writes():
    def build():
        norm, seen = nn.BatchNorm1d(1), []

        def shift(x):
            return 1.0 if norm(x[:, None] + torch.randn(6, 1))[0] > -1 else -1.0

        seen += norm.buffers()
        return program(shift, seen=seen)

    assert both_ways(build).replayed > 15


@pytest.mark.parametrize("bad", [math.nan, 2.0, -math.inf])
def test_bad_data_raises_as_in_svi_and_training_goes_on(bad):
    def model(x):
        with pyro.plate("rows", 3), pyro.poutine.mask(mask=torch.tensor([True, True, False])):
            pyro.sample("x", dist.Bernoulli(logits=pyro.param("logit", torch.zeros(()))), obs=x)

    def step(svi, index):
        if index % 6 < 5:
            return svi.step(torch.tensor([1.0, 1.0, 0.0]))
        with pytest.raises(ValueError, match="support"):
            svi.step(torch.tensor([1.0, 1.0, bad]))

    assert_replayed(lambda: {"model": model, "guide": lambda x: None, "step": step}, plain=5)


def test_a_matrix_that_stops_being_positive_definite_raises():
    def step(svi, index):
        if index != 5:
            return svi.step(rows(), torch.eye(2))
        with pytest.raises(torch.linalg.LinAlgError):
            svi.step(rows(), -torch.eye(2))

    assert_replayed(lambda: program(lambda x, matrix: torch.linalg.cholesky(matrix)[1, 0], step=step), plain=2)


def test_without_validation_a_nan_loss_gets_pyros_warning():
    def step(svi, index):
        if index < 5:
            return svi.step(rows())
        with pytest.warns(UserWarning, match="NaN"):
            return svi.step(rows() * math.nan)

    with pyro.validation_enabled(False):
        assert both_ways(lambda: program(step=step), steps=6).replayed == 4


def test_a_parameter_that_gets_a_gradient_only_sometimes_keeps_its_momentum():
    def shift(x, used):
        extra = pyro.param("extra", torch.ones(()))
        return extra if used else 0.0

    assert_replayed(lambda: program(shift, step=lambda svi, index: svi.step(rows(), index % 3 == 1)), plain=2)


def with_penalty(svi, index):
    if index % 4 == 3:
        (9 * slope() ** 2).backward()
    return svi.step(rows())


def test_gradients_from_before_the_step_are_kept():
    assert_replayed(lambda: program(step=with_penalty))


class Normalised(Trace_ELBO):
    def loss_and_grads(self, *args):
        loss = super().loss_and_grads(*args)
        nn.utils.clip_grad_norm_([weight for _, weight in pyro.get_param_store().named_parameters()], 1.0)
        return loss


@pytest.mark.parametrize("step", [with_penalty, lambda svi, index: svi.step(rows())])
def test_a_loss_that_edits_the_gradients(step):
    assert both_ways(lambda: program(loss=Normalised(), step=step)).replayed >= 12


def test_a_weight_outside_the_store_and_behind_a_prior_gathers_its_gradient():
    def build():
        weight, seen = torch.ones(2, requires_grad=True), []
        prior = dist.Normal(weight.expand(3, 2), 1.0)
        step = lambda svi, index: (svi.step(rows()), seen.append(weight.grad.clone()))[0]  # noqa: E731
        return program(lambda x: prior.loc.mean(), step=step, seen=seen)

    assert_replayed(build)


def test_a_branch_on_which_tensor_an_argument_is():
    def build():
        known = rows()
        return program(lambda x: 2.0 * (x is known), step=lambda svi, i: svi.step(known if i > 7 else rows()))

    assert both_ways(build, steps=12).replayed == 7


def test_a_sparse_gradient_runs_plainly():
    def build():
        table, optim = nn.Embedding(5, 2, sparse=True), pyro.optim.SGD({"lr": 0.01})
        return program(lambda x: pyro.module("table", table)(torch.randint(5, (3,))).mean(), optim=optim)

    assert "sparse" in both_ways(build, steps=8).reasons[0]


def test_the_form_for_a_gpu_keeps_numbers_and_guards_in_tensors(monkeypatch):
    def as_on_a_gpu(recording):
        graph = checks.deferred(simplify.simplified(recording.graph, folds=True), recording.device)
        assert checks.can_defer(recording.graph) and not {node.op for node in graph.nodes} & {expect, read_scalar}
        return replay._as_replay(emit.as_function(graph), recording.device)

    def shift(x, epoch):
        return torch.linalg.cholesky(x[-1:, None]).sum() * min(1.0, epoch / 10)

    monkeypatch.setattr(replay, "traced", as_on_a_gpu)
    assert_replayed(lambda: program(shift, step=lambda svi, index: svi.step(rows(), index)))


def test_a_copy_records_for_itself():
    svi = both_ways(program, steps=4).svi
    twin = copy.copy(svi)
    assert [twin.step(rows().double()) for _ in range(3)] and twin.replayed_steps == svi.replayed_steps + 2

"""Named batches, through each of the three recorders."""

from typing import NamedTuple

import pyro
import pyro.distributions as dist
import pytest
import torch
from compiled.parity import assert_replayed, program, rows
from pyro.infer import SVI, Trace_ELBO

from pyro_tprior.compiled import ReplayedFunction, WholeStep

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


class Batch(NamedTuple):
    cells: torch.Tensor
    offset: torch.Tensor | None = None
    seen: torch.Tensor | None = None


def total(batch):
    if type(batch) is not Batch:  # A rewritten `assert` would let the program reach all of pytest's state.
        raise TypeError(type(batch))
    cells = batch.cells if batch.offset is None else batch.cells + batch.offset
    return (cells if batch.seen is None else cells * batch.seen).sum()


def masked(cells):
    return Batch(cells, None, torch.rand(cells.shape) < 0.5)


def test_a_replayed_function_takes_a_named_batch_and_leaves_other_forms_to_the_function():
    replayed, calls = ReplayedFunction(), []

    def function(batch):
        calls.append(batch)
        return total(batch)

    x = torch.randn(6)
    for batch in [*(masked(torch.randn(6)) for _ in range(6)), Batch(x, x), Batch(x), masked(x[:1])]:
        torch.testing.assert_close(replayed(function, batch), total(batch))
    assert len(calls) == 3 + 3


class Descent(pyro.optim.PyroOptim):
    def __init__(self):
        self.moved = torch.zeros(())

    def __call__(self, params):
        self.apply_gradients(params, [param.grad for param in params])

    def apply_gradients(self, params, grads):
        for param, grad in zip(params, grads):
            param.detach().sub_(0.1 * grad)
            self.moved.add_(grad)


@pytest.mark.parametrize("make", [lambda whole: whole.traced, lambda whole: whole.fused()])
def test_a_whole_step_takes_a_named_batch_and_refuses_other_forms(make):
    def model(batch):
        pyro.sample("x", dist.Normal(pyro.param("loc"), 1.0), obs=total(batch))

    pyro.param("loc", torch.zeros(()))
    loc, optim, expected = pyro.param("loc").unconstrained(), Descent(), 0.0
    svi = SVI(model, lambda batch: None, optim, Trace_ELBO())
    step = make(WholeStep(svi, masked(torch.randn(6)), [loc], [[optim.moved]]))
    for _ in range(4):
        step(batch := masked(torch.randn(6)))
        expected += 0.1 * (total(batch).item() - expected)
    assert loc.item() == pytest.approx(expected, abs=1e-6)
    for other in (Batch(batch.cells, batch.seen), masked(torch.randn(1))):
        with pytest.raises(ValueError, match="recorded for batches of"):
            step(other)


def test_compiled_svi_records_each_form_of_a_named_batch():
    def step(svi, index):
        return svi.step(rows(), masked(torch.randn(6)) if index % 2 else Batch(torch.randn(6), torch.randn(6)))

    assert_replayed(lambda: program(lambda x, batch: total(batch), step=step), plain=3)

"""Pins the private parts of torch and Pyro that the library relies on, so that an upgrade fails here first."""

import re
from pathlib import Path

import pyro
import pytest
import torch
from torch import nn

from pyro_tprior import _internals as internals


def test_private_calls_stay_in_one_file():
    private = re.compile(
        r"\b(torch|pyro|poutine|nn|dist)(\.\w+)*\._[a-zA-Z]|^from (torch|pyro)[\w.]* import _", re.MULTILINE
    )
    files = Path(internals.__file__).parent.rglob("*.py")
    assert [file.name for file in files if private.search(file.read_text())] == ["_internals.py"]


def test_the_store_holds_the_very_tensor():
    tensor = torch.zeros(2, requires_grad=True)
    internals.store("a", tensor, pyro.distributions.constraints.positive)
    assert internals.stored("a") is tensor is pyro.param("a").unconstrained()
    assert pyro.param("a").tolist() == [1, 1] and pyro.get_param_store().param_name(tensor) == "a"


def test_handlers():
    with pyro.poutine.trace() as handler:
        assert internals.handlers() == [handler]
    assert not internals.handlers()


def test_batch_norms_hidden_writes_are_known():
    norm, written = nn.BatchNorm1d(2), []

    class Watch(internals.OperatorMode):
        def call(self, op, args, kwargs):
            written.extend(internals.written_arguments(op, args, kwargs))
            return op(*args, **kwargs)

    with Watch():
        norm(torch.randn(3, 2))
    assert set(written) == set(norm.buffers())


def test_training_flags_are_watched_only_for_a_while():
    dropout = nn.Dropout()
    with internals.watch_training_flags() as seen:
        nn.Sequential(nn.Tanh(), dropout)(torch.ones(1))
    assert seen == {dropout: True} and "training" not in vars(nn.Module)


def test_hooks_are_found():
    layer = nn.Linear(1, 1)
    assert not internals.has_hooks(layer)
    layer.register_forward_hook(lambda *args: None)
    assert internals.has_hooks(layer)


@pytest.mark.parametrize("rate", [0.1, torch.tensor(0.1)])
def test_fused_adam_with_a_divisor_equals_torchs_with_clipping(rate):
    ours, mean, square = torch.ones(5), torch.zeros(5), torch.zeros(5)
    theirs = torch.ones(5, requires_grad=True)
    adam = torch.optim.Adam([theirs], lr=0.1)
    for step, size in enumerate((0.1, 10.0, 1.0)):
        grad = size * torch.randn(5)
        theirs.grad = grad.clone()
        nn.utils.clip_grad_norm_([theirs], 1.0)
        adam.step()
        member = ours, grad, mean, square, torch.tensor(step + 1.0)
        internals.fused_adam([member], adam.param_groups[0] | {"lr": rate}, grad.norm().clamp(min=1))
    torch.testing.assert_close(ours, theirs.detach())


@pytest.mark.skipif(not internals.has_onednn(), reason="no oneDNN")
def test_onednn_product():
    bias, left, right = torch.randn(5), torch.randn(3, 4), torch.randn(4, 5)
    for layout in (right, right.t().contiguous().t()):
        torch.testing.assert_close(internals.onednn_addmm(bias, left, layout), left @ right + bias)

"""Pins the private parts of torch and Pyro that the library relies on, so that an upgrade fails here first."""

import re
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyro
import pytest
import torch
from conftest import python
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


def test_autograd_nodes_are_counted():
    weight, start = torch.ones((), requires_grad=True), internals.autograd_nodes()
    weight.exp().sin().cos()
    assert internals.autograd_nodes() == start + 3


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


def test_hooks_are_found():
    layer = nn.Linear(1, 1)
    assert not internals.has_hooks(layer)
    layer.register_forward_hook(lambda *args: None)
    assert internals.has_hooks(layer)


@pytest.mark.parametrize("has_kernel", [True, False])
@pytest.mark.parametrize("rate", [0.1, torch.tensor(0.1)])
def test_fused_adam_with_a_divisor_equals_torchs_with_clipping(rate, has_kernel, monkeypatch):
    if not has_kernel:
        monkeypatch.delattr(torch, "_fused_adam_")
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


def test_out_variants():
    aten = torch.ops.aten
    assert internals.out_variant(aten.sum.dim_IntList) == (aten.sum.IntList_out, "out")
    assert internals.out_variant(aten.silu_backward.default) == (aten.silu_backward.grad_input, "grad_input")
    assert internals.out_variant(aten.clone.default) is None


def test_modes_and_transforms_intercept():
    seen = [internals.is_intercepted()]
    with internals.OperatorMode():
        seen.append(internals.is_intercepted())
    torch.func.grad(lambda x: seen.append(internals.is_intercepted()) or x)(torch.ones(()))
    assert seen == [False, True, True]


def test_settings_follow_validation():
    with pyro.validation_enabled(True):
        on = internals.settings()
    with pyro.validation_enabled(False):
        assert on[:4] == (True,) * 4 and internals.settings()[:4] == (False,) * 4


def test_hooks_on_tensors_modules_and_optimisers_are_found():
    weight, first, second = torch.zeros(1, requires_grad=True), lambda *_: None, lambda *_: None
    adam = torch.optim.Adam([weight])
    assert not (
        internals.gradient_hooks(weight) or internals.has_step_hooks(adam) or any(internals.global_module_hooks())
    )
    weight.register_hook(first)
    weight.register_post_accumulate_grad_hook(second)
    adam.register_step_post_hook(first)
    with nn.modules.module.register_module_forward_hook(first):
        assert any(internals.global_module_hooks())
    assert internals.gradient_hooks(weight) == [first, second] and internals.has_step_hooks(adam)


def test_an_operator_s_quicker_forms():
    op, one = torch.ops.aten.exp.default, torch.ones(1)
    assert internals.bindings(op) == [torch.Tensor.exp, torch.exp] and internals.unwrapped(op)(one) == one.exp()


def test_the_functions_of_pyro_that_are_known_by_name_exist():
    known = {
        internals.warns_if_not_finite: [pyro.util.warn_if_nan, pyro.util.warn_if_inf],
        internals.drops_impossible_terms: [pyro.infer.util.Dice.compute_expectation],
    }
    assert all(knows(each.__module__, each.__name__) for knows, functions in known.items() for each in functions)
    assert all(hasattr(torch, name) for name in internals.READS_LENGTHS)


def test_a_plate_leaves_its_subsample_for_the_optimiser():
    with pyro.plate("rows", 4, subsample_size=2):
        pyro.param("a", torch.zeros(4), event_dim=0)
    assert internals.reads_subsample_notes(pyro.optim.DCTAdam({}), internals.stored("a"))
    assert not internals.reads_subsample_notes(pyro.optim.Adam({}), internals.stored("a"))


def test_nothing_is_missing():
    assert internals.missing() is None


@pytest.mark.parametrize(
    "name", ["_C._AutoDispatchBelowADInplaceOrView", "_C._nn", "_foreach_lerp_", "_fused_adamw_", "_fused_adam_"]
)
def test_a_missing_name_is_named(name, monkeypatch):
    monkeypatch.delattr(f"torch.{name}")
    assert internals.missing.__wrapped__() == name.rpartition(".")[2]


WITHOUT_PRIVATE_NAMES = """
import warnings
import numpy as np, pyro, torch

del torch._foreach_add_, torch._foreach_zero_, torch._fused_adam_, torch.cpu._is_amx_tile_supported
del torch.utils._python_dispatch.TorchDispatchMode, torch._C._AutoDispatchBelowADInplaceOrView
del torch._C._len_torch_dispatch_stack
look_up = type(torch.ops.aten).__getattr__
type(torch.ops.aten).__getattr__ = lambda space, name: look_up(space, name.replace("_is_all_true", "renamed"))
vars(torch.ops.aten).pop("_is_all_true", None)

import pyro_tprior as tp

rows = np.random.default_rng(0).normal(size=(150, 4))
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    run = tp.train(rows, epochs=3, batch_size=8)
print(*(each.message for each in caught))
plain = tp.train(rows, epochs=3, batch_size=8, compile="off")
assert all(map(torch.equal, run.vae.parameters(), plain.vae.parameters()))
rows[0, 0] = np.nan
answers = [run.impute(rows), run.score(rows), run.sample(5), *(run.log_prob(rows[1:2]) for _ in range(4))]
assert all(np.isfinite(np.asarray(answer)).all() for answer in answers)
"""


def test_renamed_private_names_cost_only_the_fast_path():
    assert "runs steps as plain SVI, because replaying needs" in python("-c", WITHOUT_PRIVATE_NAMES).stdout


@pytest.mark.filterwarnings("error")
def test_only_the_quiet_thread_loses_its_warnings():
    before = list(warnings.filters)
    with internals.quietly(), ThreadPoolExecutor(1) as other:
        warnings.warn("ours", stacklevel=1)
        assert isinstance(other.submit(warnings.warn, "theirs").exception(), UserWarning)
    assert warnings.filters == before


def test_a_wrapped_method_is_unchanged_for_other_threads():
    class Base:
        @classmethod
        def name(cls):
            return cls.__name__

    class Derived(Base):
        pass

    with internals._wrapped_in_this_thread(Base, "name", lambda method: method().upper()):
        assert Derived.name() == "DERIVED"
        with ThreadPoolExecutor(1) as other:
            assert other.submit(lambda: Derived.name()).result() == "Derived"
    assert Derived.name() == "Derived"

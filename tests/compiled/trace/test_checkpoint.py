"""Taking back the draws of an accelerator."""

import pyro
import pyro.distributions as dist
import pytest
import torch
from compiled.parity import assert_replayed

from pyro_tprior.compiled.trace.checkpoint import Checkpoint


@pytest.mark.parametrize("kind", ["cuda", "mps", "xpu"])
def test_any_accelerators_generator_is_rewound(kind, monkeypatch):
    device = torch.device(kind, 0)
    states = {device: torch.tensor([1])}
    monkeypatch.setattr(f"torch.{kind}.get_rng_state", states.get)
    monkeypatch.setattr(f"torch.{kind}.set_rng_state", lambda state, device: states.update({device: state}))
    checkpoint = Checkpoint(())
    checkpoint.add_generator(device)
    states[device] = torch.tensor([2])
    checkpoint.add_generator(device)
    assert not checkpoint.has_same_random_state()
    checkpoint.restore()
    assert states[device] == 1 and checkpoint.has_same_random_state()


@pytest.mark.cuda
def test_a_failed_guard_takes_back_a_gpus_draws():
    def model(x):
        centre = pyro.param("centre", lambda: x.new_zeros(())) + torch.randn((), device="cuda")
        pyro.sample("x", dist.Normal(centre if x > 0 else -centre, x.new_ones(())), obs=x)

    def step(svi, index):
        return svi.step(torch.full((), (-1.0) ** (index // 3), device="cuda"))

    assert_replayed(lambda: {"model": model, "guide": lambda x: None, "step": step})

"""Skipped without a GPU. `benchmarks/on_gpu.sh` runs these and the GPU benchmarks."""

import numpy as np
import pytest
import torch

import pyro_tprior as tp
from pyro_tprior.training import loop

pytestmark = [pytest.mark.cuda, pytest.mark.filterwarnings("error:.*(could not be|plain SVI)")]
OPTIONS = {"device": "cuda", "epochs": 3, "batch_size": 8, "hidden": 8}


@pytest.mark.parametrize("compile", ["auto", "on"])
def test_fast_steps_equal_plain_ones(prior, compile, rows):
    fast, plain = (tp.train(rows, prior=prior, compile=each, **OPTIONS) for each in (compile, "off"))
    np.testing.assert_allclose(fast.history.loss, plain.history.loss, rtol=1e-2)
    assert all(tensor.is_cuda for tensor in fast.vae.state_dict().values())


@pytest.mark.parametrize("compile", ["auto", "on"])
def test_no_step_waits_for_the_gpu(prior, compile, rows, monkeypatch):
    step = loop.Trainer._step

    def strict(trainer, index):
        torch.cuda.set_sync_debug_mode("error" if trainer.progress.history else "default")
        try:
            step(trainer, index)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(loop.Trainer, "_step", strict)
    assert len(tp.train(rows, prior=prior, compile=compile, **OPTIONS).history) == 3


def test_a_gpu_run_loads_and_resumes_on_the_cpu(prior, rows):
    run = tp.train(rows, prior=prior, out="run", **OPTIONS)
    np.testing.assert_allclose(
        tp.load("run", device="cpu").reconstruct(rows), run.reconstruct(rows), rtol=1e-3, atol=1e-3
    )
    assert len(tp.train(rows, out="run", resume=True, epochs=4, device="cpu").history) == 4


def test_images_stay_bytes_on_the_gpu(monkeypatch):
    monkeypatch.setattr("pyro_tprior.training.batches._SCALE_ONCE_CELLS", 0)
    run = tp.train(np.random.randint(0, 256, (64, 16, 16), dtype=np.uint8), **OPTIONS)
    assert run.history.loss.iloc[-1] < run.history.loss.iloc[0]

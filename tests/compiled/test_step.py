"""The whole step as one graph, in NumPy and under Inductor, against plain torch."""

import numpy as np
import pytest
import torch
from conftest import assert_same_run
from torch import nn

import pyro_tprior as tp
from pyro_tprior.compiled import step
from pyro_tprior.compiled.backends import replay
from pyro_tprior.training.devices import threads

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

keeps_the_order_of_draws = pytest.mark.skipif(torch.__version__ < (2, 13), reason="its Inductor reorders draws")


def same_training(data, mode, out=None, **options):
    fast, plain = tp.train(data, compile=mode, out=out, **options), tp.train(data, compile="off", **options)
    np.testing.assert_allclose(fast.history["loss"], plain.history["loss"], rtol=1e-4)
    assert fast.history["loss"].iloc[-1] < fast.history["loss"].iloc[0]
    torch.testing.assert_close(fast.vae.encoder.state_dict(), plain.vae.encoder.state_dict(), rtol=0, atol=2e-4)
    return fast


def test_a_tiny_fused_model_resumes_exactly(rows):
    rows = np.tile(rows, 5)  # So that the decoder's weight is tall and narrow.
    options = {"prior": "mvn-diag", "network": "linear", "latent_dim": 2, "likelihood": "normal", "batch_size": 20}
    options |= {"lr": 1e-3, "decay": 3}
    same_training(rows, "on", epochs=2, out="run", **options)
    whole = tp.train(rows, compile="on", epochs=3, **options)
    assert_same_run(whole, tp.train(rows, out="run", resume=True, epochs=3))


@keeps_the_order_of_draws
def test_the_fused_step_of_a_wide_table_with_gaps():
    table = np.random.default_rng(0).standard_t(4, (80, 160))
    table[::3, ::7] = np.nan
    same_training(table, "on", epochs=2, batch_size=24, validation=0.1, lr=1e-4, warmup=0)


def test_the_clipped_gradient_of_a_large_layer():
    table = np.random.default_rng(0).random((48, 4200)) < 0.1
    options = {"prior": "mvn-full", "network": "linear", "latent_dim": 22, "bias": False, "validation": 0}
    same_training(table, "on", epochs=4, batch_size=16, lr=1e-4, clip_norm=1.0, **options)


@keeps_the_order_of_draws
def test_the_fused_step_of_a_full_t_calls_no_eigh(monkeypatch):
    table = np.random.default_rng(0).random((96, 500)) < 0.3
    options = {"prior": "mvt-full", "latent_dim": 4, "hidden": 128, "batch_size": 32, "validation": 0, "lr": 1e-4}
    graphs, fuse = [], replay.fuse
    monkeypatch.setattr(replay, "fuse", lambda graph, *rest: graphs.append(graph) or fuse(graph, *rest))
    with threads(2):  # So that the kernels are parallel.
        same_training(table, "on", epochs=4, hide=0, **options)
    assert not any("eigh" in str(node.op) for node in graphs[0].nodes)


def test_a_wrong_fused_step_is_not_used(rows, monkeypatch):
    monkeypatch.setattr(replay, "fuse", lambda *_: lambda *batches: None)
    with pytest.warns(UserWarning, match="could not be fused.*did not give plain SVI's"):
        same_training(rows, "on", epochs=3, lr=1e-4, likelihood="normal")


def test_a_wrong_traced_step_is_not_used(rows, monkeypatch):
    monkeypatch.setattr(replay, "on_cpu", lambda graph: lambda batch: None)
    same_training(rows, "auto", epochs=3, batch_size=8, lr=1e-4, likelihood="normal")


@pytest.mark.parametrize("elbo", ["mean-field", "trace", "importance"])
def test_our_models_take_the_whole_step(prior, elbo, rows, monkeypatch):
    made, make = [], step.WholeStep.__init__
    monkeypatch.setattr(step.WholeStep, "__init__", lambda *args: made.append(make(*args)))
    tp.train(rows, prior=prior, elbo=elbo, epochs=2, batch_size=8, validation=0)
    assert len(made) == 2  # The full batches, and the short one.


def test_trying_a_step_leaves_no_trace_in_the_buffers(rows):
    encoder = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(0.1), nn.Linear(8, 4))
    run = tp.train(rows, encoder=encoder, latent_dim=2, epochs=3, batch_size=8, validation=0)
    assert run.vae.encoder[1].num_batches_tracked == 3 * 19


def test_a_step_that_reads_values_is_replayed_with_its_guards():
    table = np.random.default_rng(0).normal(size=(1100, 3))
    options = {"prior": "batch-st", "latent_dim": 32, "likelihood": "normal", "network": "linear", "validation": 0}
    same_training(table, "auto", epochs=30, batch_size=1100, lr=1e-3, **options)

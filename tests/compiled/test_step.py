"""The whole step as one graph, in NumPy and under Inductor, against plain torch."""

import math
import random

import numpy as np
import pyro
import pytest
import torch
from conftest import assert_same_run
from torch import nn
from torch.nn import functional

import pyro_tprior as tp
from pyro_tprior.compiled import matmul, replay, respelling, step
from pyro_tprior.compiled.recording import record
from pyro_tprior.compiled.simplify import simplified
from pyro_tprior.training.devices import threads

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

keeps_the_order_of_draws = pytest.mark.skipif(torch.__version__ < (2, 13), reason="its Inductor reorders draws")

# Each maps two square matrices to a third.
OPERATIONS = [
    lambda a, b: a + b,
    lambda a, b: a - b.t(),
    lambda a, b: a * b[:1] * a,
    lambda a, b: a / (2 + b.abs()[:, :1]),
    lambda a, b: torch.add(a, b, alpha=3),
    lambda a, b: 1 - a.tanh().sinh() ** 2,
    lambda a, b: a.asinh() + b.abs().log1p(),
    lambda a, b: torch.where(a > b, a, 0),
    lambda a, b: torch.where((a >= 0) & ~b.isnan(), b, a.t()),
    lambda a, b: torch.where(a < 0, 0, a.sqrt()),
    lambda a, b: torch.where(a > 0, a.log(), 0),
    lambda a, b: a.clone().mul_(b).exp_().clamp_(max=3),
    lambda a, b: torch.mul(a, b, out=torch.empty_like(a)),
    lambda a, b: a.tanh() @ b.tanh().t() / len(a),
    lambda a, b: functional.linear(a.tanh(), b.tanh(), b[0]) / len(a),
    lambda a, b: torch.cat([a[:, 1:], b[:, :0], b[:, :1]], 1),
    lambda a, b: torch.stack([a, b], 1).sum(1),
    lambda a, b: a + b.sum(0) / len(b) + b.sum(1, keepdim=True) / len(b),
    lambda a, b: (a.double() * b.sum().double().tanh() + (b > 0)).float(),
    lambda a, b: a.index_select(0, torch.arange(len(a)).flip(0)) * b[0, 0].double(),
    lambda a, b: a.max(1, keepdim=True).values + functional.logsigmoid(b),
    lambda a, b: a + torch.randn_like(b) * torch.empty_like(a).uniform_(),
    lambda a, b: torch.zeros_like(a).index_add_(0, torch.zeros(len(a), dtype=torch.long), b) / len(a),
    lambda a, b: torch.ops.aten.slice_backward(a[1:], a.shape, 0, 1, len(a), 1),
    lambda a, b: _written_through_a_view(a + 1, b),
]


def _written_through_a_view(a, b):
    row = a[0]
    a.add_(b)
    return row * a


@pytest.mark.parametrize("seed", range(40))
def test_any_graph_gives_in_buffers_what_torch_gives(seed):
    rng, size = random.Random(seed), [2, 5, 30, 190][seed % 4]
    program = [(rng.choice(OPERATIONS), rng.randrange(count), rng.randrange(count)) for count in range(2, 16)]
    weight, results = torch.randn(size, size), torch.zeros(4, size, size)

    def function(arguments):
        values = [*arguments, weight]
        for operation, first, second in program:
            values.append(operation(values[first], values[second]))
        results.copy_(torch.stack(values[-4:]))
        return 0.0

    graph = record(function, [torch.randn(size, size)], [], follows_items=True, validates=False).graph
    replayed = replay.on_cpu(simplified(graph, folds=seed % 3 > 0))
    for call in range(2):
        x, outcomes = torch.randn(size, size), []
        weight.normal_()
        for run in (lambda x: function([x]), replayed):
            torch.manual_seed(call)
            run(x)
            outcomes.append(results.clone())
        # A comparison of two nearly equal numbers may fall either way.
        assert torch.isclose(*outcomes, rtol=1e-3, atol=1e-4, equal_nan=True).float().mean() > 0.999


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
    with threads(2):  # So that the threads share out the weights.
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


def test_the_inlined_cross_entropy_is_torchs():
    logits, target = (torch.cat([10 * torch.randn(5000), torch.tensor([0, -200.0, 200.0])]), torch.rand(5003).round())
    expected = functional.binary_cross_entropy_with_logits(logits.double(), target.double(), reduction="none")
    torch.testing.assert_close(respelling._cross_entropy(logits, target).double(), expected, rtol=1e-6, atol=1e-12)


@pytest.mark.parametrize("fillers", [(), (2.0,), (-math.inf, 1.0), (0.0, 0.0, 0.0), (math.inf, 5.0, -math.inf)])
def test_the_inlined_nan_to_num_is_torchs(fillers):
    values = torch.tensor([math.nan, math.inf, -math.inf, 1.5])
    assert torch.equal(respelling._nan_to_num(values, *fillers), values.nan_to_num(*fillers))


def test_a_fused_gradient_is_laid_out_like_its_weight():
    x, layer = torch.randn(32, 3), torch.nn.Linear(3, 20)

    def model():
        pyro.factor("fit", -pyro.module("layer", layer)(x).square().sum())

    class Spy(pyro.optim.PyroOptim):
        def apply_gradients(self, params, grads):
            self.grads = dict(zip(params, grads))

    svi = tp.CompiledSVI(model, lambda: None, Spy(torch.optim.SGD, {"lr": 0}), pyro.infer.Trace_ELBO(), fuse_after=0)
    for _ in range(3):
        svi.step()
    assert svi.optim.grads[layer.weight].is_contiguous()
    torch.testing.assert_close(svi.optim.grads[layer.weight], 2 * layer(x).t() @ x)


def test_fast_products_keep_float32s_precision_and_torchs_setting():
    left, right, before = torch.randn(300, 200), torch.randn(200, 100), torch.backends.mkldnn.matmul.fp32_precision
    with matmul.fast_products():
        product = left @ right
    torch.testing.assert_close(product.double(), left.double() @ right.double(), rtol=0, atol=2e-4)
    assert torch.backends.mkldnn.matmul.fp32_precision == before

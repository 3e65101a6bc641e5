"""Skipped without a GPU. `benchmarks/on_gpu.sh` runs these and the GPU benchmarks."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from compiled.svi.test_drop_in import batches, compare, our_vae
from conftest import assert_same_run

import pyro_tprior as tp
from pyro_tprior.compiled.backends.cuda_graph import CudaGraph
from pyro_tprior.estimator import VAEEstimator
from pyro_tprior.families import get_family
from pyro_tprior.tables.schema import TableSchema
from pyro_tprior.training.steps import Stepper

pytestmark = [pytest.mark.cuda, pytest.mark.filterwarnings("error:.*(could not be|plain SVI)")]
OPTIONS = {"device": "cuda", "epochs": 3, "batch_size": 8, "hidden": 8}


@pytest.fixture
def images():
    return np.random.default_rng(0).integers(0, 256, (100, 40, 40), dtype=np.uint8)


@pytest.fixture
def launches(monkeypatch):
    seen, launch = [], CudaGraph.__call__
    monkeypatch.setattr(CudaGraph, "__call__", lambda graph, arguments: seen.append(1) or launch(graph, arguments))
    return seen


def assert_like_plain(data, compile, **options):
    fast, plain = (tp.train(data, compile=each, **OPTIONS | options) for each in (compile, "off"))
    np.testing.assert_allclose(fast.history.loss, plain.history.loss, rtol=1e-3)
    assert all(tensor.is_cuda for tensor in fast.vae.state_dict().values())
    return fast


@pytest.mark.parametrize("elbo", ["importance", "mean-field"])
@pytest.mark.parametrize("compile", ["auto", "on"])
def test_fast_steps_equal_plain_ones_and_never_wait(prior, compile, elbo, rows, launches, monkeypatch):
    step, strict_calls = Stepper.__call__, []

    def strict(stepper, batches, is_short=False):
        if stepper.mode != "plain" and stepper.optimizer.steps >= 17:  # From the second epoch on.
            strict_calls.append(len(batches))
            torch.cuda.set_sync_debug_mode("error")
        try:
            step(stepper, batches, is_short)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(Stepper, "__call__", strict)
    assert len(assert_like_plain(rows, compile, prior=prior, elbo=elbo).history) == 3 and sum(strict_calls) == 2 * 17
    assert len(launches) == (3 * 16 + 1 if compile == "on" else 0)


@pytest.mark.parametrize("options", [{"df": "amortized", "elbo": "trace"}, {"particles": 3, "warmup": 2, "decay": 2}])
def test_a_graph_follows_the_schedule_and_the_options(options, rows, unfused):
    captured = tp.train(rows, compile="on", **OPTIONS | options)
    assert_same_run(captured, tp.train(rows, **OPTIONS | options))


@pytest.mark.parametrize("compile", ["auto", "on"])
def test_convolutions_on_images_that_stay_bytes(compile, images, monkeypatch):
    monkeypatch.setattr("pyro_tprior.training.batches._SCALE_ONCE_CELLS", 0)
    run = assert_like_plain(images, compile)
    assert run.history.loss.iloc[-1] < run.history.loss.iloc[0]


def test_rows_that_do_not_fit_on_the_gpu(rows, unfused, launches, monkeypatch):
    monkeypatch.setattr("pyro_tprior.training.batches._SCALE_ONCE_CELLS", 0)
    monkeypatch.setattr("pyro_tprior.training.batches.available_memory", lambda device: 0)
    assert_like_plain(rows, "on", prior="mvn-diag")
    assert launches


def test_a_step_that_must_wait_runs_without_a_graph(rows, unfused):
    with pytest.warns(UserWarning, match="could not be captured"):
        assert_like_plain(rows, "on", prior="mvt-full", latent_dim=40, elbo="mean-field")


def test_compiled_svi_in_a_graph(launches):
    calls = [(x[:3].cuda(),) for (x,) in batches()]
    compare(lambda: our_vae().cuda(), calls, fuse_after=0, cuda_graph=True)
    assert len(launches) == len(calls) + 2


@pytest.mark.parametrize("data", ["rows", "images"])
def test_resuming_is_exact(data, unfused, request):
    data, options = request.getfixturevalue(data), OPTIONS | {"compile": "on", "decay": 5}
    tp.train(data, out="run", **options)
    assert_same_run(tp.train(data, out="run", resume=True, epochs=5), tp.train(data, **options | {"epochs": 5}))


def test_a_gpu_run_answers_and_resumes_on_the_cpu(prior, rows):
    on_gpu, on_cpu = tp.train(rows, prior=prior, out="run", **OPTIONS), tp.load("run", device="cpu")
    np.testing.assert_allclose(on_cpu.reconstruct(rows), on_gpu.reconstruct(rows), rtol=1e-3, atol=1e-3)
    assert np.median(on_gpu.log_prob(rows) - on_cpu.log_prob(rows)) == pytest.approx(0, abs=0.1)
    gaps = np.where(np.eye(*rows.shape), np.nan, rows)
    assert np.isfinite([on_gpu.impute(gaps), on_gpu.sample(len(rows))]).all()
    assert len(tp.train(rows, out="run", resume=True, epochs=4, device="cpu").history) == 4


@pytest.mark.parametrize("dim", [2, 25, 40])
def test_the_kl_and_its_gradient_equal_the_cpus_in_float64(prior, dim):
    latent = get_family(prior)("z", dim)
    inputs, results = torch.randn(16, latent.num_inputs), []
    for device, dtype in (("cuda", torch.float32), ("cpu", torch.float64)):
        latent, given = latent.to(device, dtype), inputs.to(device, dtype).requires_grad_()
        kl = torch.distributions.kl_divergence(latent.posterior(given), latent.prior())
        results.append([each.cpu().float() for each in (kl, *torch.autograd.grad(kl.sum(), given))])
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


def test_a_mixed_table_through_every_verb(rows):
    table = pd.DataFrame(rows.round(2), columns=list("abcd")).assign(side=np.where(rows[:, 0] > 0, "up", "down"))
    assert_like_plain(table, "auto").save("run")
    on_gpu, on_cpu, gappy = tp.load("run", device="cuda"), tp.load("run", device="cpu"), table.assign(b=np.nan)[:20]
    np.testing.assert_allclose(on_gpu.log_prob(gappy, 5000), on_cpu.log_prob(gappy, 5000), atol=0.3)
    np.testing.assert_allclose(on_gpu.impute(gappy, 1000).b, on_cpu.impute(gappy, 1000).b, atol=0.3 * table.b.std())
    answers = (
        on_gpu.score(table),
        on_gpu.explain(table),
        *on_gpu.impute(gappy, draws=2),
        on_gpu.sample(9, given={"a": 3}),
    )
    assert all(answer.notna().all(axis=None) for answer in answers) and on_gpu.check(table).worst in table


def test_a_large_table_is_scaled_once_and_stays_on_the_gpu(rows, monkeypatch):
    calls, encode = [], TableSchema.encode
    monkeypatch.setattr("pyro_tprior.training.batches._SCALE_ONCE_CELLS", 0)
    monkeypatch.setattr(TableSchema, "encode", lambda *args: calls.append(1) or encode(*args))
    counts = [(calls.clear(), tp.train(rows, **OPTIONS | {"epochs": epochs}), len(calls))[2] for epochs in (1, 3)]
    assert counts[0] == counts[1]


def test_scores_do_not_depend_on_the_device(prior, rows):
    on_gpu, on_cpu = tp.train(rows, prior=prior, out="run", **OPTIONS), tp.load("run", device="cpu")
    np.testing.assert_allclose(on_gpu.score(rows)[:, :2], on_cpu.score(rows)[:, :2], rtol=1e-3, atol=1e-3)


def test_a_pickle_from_a_gpu_opens_without_one(rows, monkeypatch):
    estimator = VAEEstimator(**OPTIONS).fit(rows)
    saved, codes = pickle.dumps(estimator), estimator.transform(rows)
    assert codes.dtype == np.float32 and next(estimator.run_.vae.parameters()).is_cuda
    assert next(pickle.loads(saved).run_.vae.parameters()).is_cuda
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    opened = pickle.loads(saved)
    assert next(opened.run_.vae.parameters()).is_cpu
    np.testing.assert_allclose(opened.transform(rows), codes, rtol=1e-3, atol=1e-4)


def test_passes_shrink_to_the_free_memory(rows, monkeypatch):
    run = tp.train(rows, **OPTIONS)
    expected, roomy = run.log_prob(rows), tp.memory.rows_at_once(run.vae, 128)
    monkeypatch.setattr(tp.memory, "available_memory", lambda device: 2**24)
    assert tp.memory.rows_at_once(run.vae, 128) < min(len(rows), roomy / 100)
    np.testing.assert_allclose(run.log_prob(rows), expected, rtol=1e-4)


@pytest.mark.parametrize("options", [{"optimizer": "muon"}, {"target": ["a", "side"], "weight": "w"}], ids=str)
def test_links_predict_on_the_gpu_as_on_the_cpu(options, rows):
    table = pd.DataFrame(rows.round(2), columns=list("abcd")).assign(side=np.where(rows[:, 0] > 0, "up", "down"))
    table["w"] = 1 + np.arange(len(table)) % 3
    assert_like_plain(table, "auto", **options)
    runs = tp.train(table, out="run", **OPTIONS | options), tp.load("run", device="cpu")
    np.testing.assert_allclose(*(run.predict(table[:9], target="a", quantiles=0.9) for run in runs), atol=0.1)
    event = {"a": (low := table.a.median(), None), **table[list("bcd")].iloc[0]}
    assert runs[0].sample(5, given=event).a.min() >= low


def test_a_series_and_rules_answer_as_on_the_cpu():
    rng = np.random.default_rng(0)
    parts = pd.DataFrame(rng.lognormal(3, 0.5, (200, 2)).round(2), columns=["a", "b"])
    table = parts.assign(total=(parts.a + parts.b).round(2))
    run = tp.train(table, epochs=1, hidden=8, device="cuda")
    new = run.sample(20, given={"total": (30, 50)})
    np.testing.assert_allclose(new.total, new.a + new.b)
    days = parts.cumsum().assign(day=np.arange(200))
    tp.train(days, time="day", epochs=1, hidden=8, device="cuda").save("run")
    on_gpu, on_cpu = (tp.load("run", device=device) for device in ("cuda", "cpu"))
    gappy = days.assign(a=days.a.mask(days.day % 9 == 5))
    for verb in "log_prob", "predict":
        np.testing.assert_allclose(getattr(on_gpu, verb)(gappy[:30]), getattr(on_cpu, verb)(gappy[:30]), 0.02, 0.02)
    assert on_gpu.forecast(days, 2, draws=20).a.median() > days.a[190] and on_gpu.backtest(days, level=0.9).days == 20

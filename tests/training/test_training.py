import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import assert_same_run, python
from PIL import Image
from sklearn.decomposition import FactorAnalysis

import pyro_tprior as tp
from pyro_tprior.data import read
from pyro_tprior.training.defaults import resolve
from pyro_tprior.training.modes import choose_mode


def test_the_command_fills_a_run_folder(cli):
    summary = cli("train", "--prior", "BATCH-ST", "--epochs", 3)
    folder = Path("runs/ovals-batch-st")
    assert str(folder) in summary and "steps on cpu" in summary
    history = pd.read_csv(folder / "history.csv")
    assert list(history) == ["epoch", "seconds", "loss", "reconstruction", "kl", "df", "validation_loss"]
    assert history.loss.iloc[-1] < history.loss.iloc[0] and (history.kl > 0).all()
    metrics = json.loads((folder / "metrics.json").read_text())
    assert metrics == json.loads(cli("evaluate", folder)) and (metrics["split"], metrics["rows"]) == ("test", 450)
    assert json.loads((folder / "config.json").read_text())["format_version"] == 3
    assert Image.open(folder / "report.png").width > 1000


def test_the_history_gives_the_reconstruction_and_the_kl_apart(rows):
    options = {"prior": "mvn-diag", "likelihood": "normal", "noise_scale": 1, "hide": 0, "validation": 0}
    run = tp.train(rows, lr=1e-12, epochs=1, particles=200, kl_weight=0.3, **options)  # The weights stay put.
    x = torch.tensor((rows - run.schema.center) / run.schema.scale).float()
    with torch.no_grad():
        q = run.vae.posterior(x)
        kl = (q.variance + q.mean**2 - 1 - q.variance.log()).sum(1).mean() / 2
        reconstruction = ((run.vae.decoder(q.sample((200,))) - x) ** 2 + np.log(2 * np.pi)).sum(2).mean() / 2
    expected = [reconstruction, kl, reconstruction + kl]
    np.testing.assert_allclose(run.history.loc[0, ["reconstruction", "kl", "loss"]], expected, rtol=2e-3)


@pytest.mark.parametrize("compile", ["off", "auto"])
def test_the_historys_importance_bound_has_no_kl_weight_in_it(rows, compile):
    options = {
        "lr": 1e-12,
        "shape_lr": 1e-12,
        "epochs": 3,
        "batch_size": 10,
        "warmup": 0,
        "hide": 0,
        "compile": compile,
    }
    light, plain = (tp.train(rows, kl_weight=weight, **options) for weight in (0.05, 1))  # The weights stay put.
    assert light.config.elbo == "importance"
    np.testing.assert_allclose(light.history.loss, plain.history.loss, rtol=1e-4)


def test_a_run_is_never_overwritten(cli, cli_error):
    for _ in range(2):
        cli("train", "--epochs", 1)
    assert sorted(os.listdir("runs")) == ["ovals-batch-st", "ovals-batch-st-2"]
    assert "already holds a run" in cli_error("train", "--out", "runs/ovals-batch-st")
    assert "not an empty folder" in cli_error("train", "--out", "runs")


@pytest.mark.parametrize(
    "options, cause",
    [
        ("--prior gauss", "unknown prior 'gauss'"),
        ("--prior mvn-diag --df 5", "--df does not apply"),
        ("--df -1", "--df must be"),
        ("--df 3 --df-min 4", "below --df-min"),
        ("--df 2 --likelihood normal", "infinite"),
        ("--lr nan", "--lr must be"),
        ("--epochs 0", "--epochs must be"),
        ("--batch-size 1.5", "--batch-size must be"),
        ("--validation 1", "--validation must be"),
        ("--validation 0 --patience 5", "--patience does not apply"),
        ("--network conv", "needs images"),
        ("--network linear --hidden 5", "--hidden does not apply"),
        ("--likelihood bernoulli", "values from 0 to 1"),
        ("--exclude x", "no named columns"),
        ("--components 4 --elbo mean-field", "no exact KL"),
        ("--components 4 --df amortized", "amortized"),
        ("--prior mvn-diag --extra-df 3", "has no df"),
        ("--likelihood columns --scaling none", "go together"),
        ("--column x=colour", "'x=colour'"),
        ("--column x=number", "no named columns"),
        ("--resume", "--resume needs --out"),
        ("--colour red", "No such option"),
        ("nothing.csv", "does not exist"),
        ("--prior mvt-full --latent-dim 20000", " GB"),
        ("--particles 1000000000", " GB"),
    ],
)
def test_bad_options_get_one_line_and_leave_nothing(options, cause, cli_error):
    assert cause in cli_error("train", *options.split())
    assert not os.listdir()


def test_bernoulli_takes_unscaled_values_from_0_to_1_but_not_bytes():
    shares, options = np.random.default_rng(0).random((40, 3)), {"likelihood": "bernoulli", "epochs": 1}
    as_pixels = tp.train(shares, scaling="pixels", **options)
    np.testing.assert_allclose(tp.train(shares, scaling="none", **options).history.loss, as_pixels.history.loss, 1e-5)
    with pytest.raises(ValueError, match=r"with --scaling none$"):
        tp.train(np.round(255 * shares), scaling="none", **options)


def test_a_misspelt_option_in_python():
    with pytest.raises(TypeError, match="did you mean 'latent_dim'"):
        tp.train(latent_dims=2)


def test_the_seed_alone_decides_the_run(rows):
    state = torch.get_rng_state(), np.random.get_state()[1].copy()
    first = tp.train(rows, epochs=2)
    assert torch.equal(torch.get_rng_state(), state[0]) and (np.random.get_state()[1] == state[1]).all()
    torch.rand(5)
    assert_same_run(first, tp.train(rows, epochs=2))
    assert first.history.loss[0] != tp.train(rows, epochs=2, seed=1).history.loss[0]


@pytest.mark.parametrize("elbo", ["mean-field", "trace"])
def test_traced_training_equals_plain_training(prior, elbo, rows):
    options = {"prior": prior, "elbo": elbo, "epochs": 3, "batch_size": 14, "hidden": 8, "kl_weight": 0.5, "warmup": 1}
    traced, plain = tp.train(rows, **options), tp.train(rows, compile="off", **options)
    assert (traced.step, plain.step) == ("traced", "plain")
    torch.testing.assert_close(traced.vae.state_dict(), plain.vae.state_dict(), rtol=1e-3, atol=1e-4)
    pd.testing.assert_frame_equal(*(run.history.drop(columns="seconds") for run in (traced, plain)), rtol=1e-4)


def test_training_needs_no_compiler(tmp_path):
    environment = os.environ | {
        "CXX": "no-such-compiler",
        "PATH": "",
        "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache"),
    }
    result = python(
        "-m", "pyro_tprior", "train", "--prior", "mvn-diag", "--compile", "on", "--epochs", 2, env=environment
    )
    assert "could not be fused" in result.stderr and "Saved:" in result.stdout


def test_a_linear_gaussian_model_reaches_factor_analysis():
    x = np.random.randn(1000, 1) @ [[1.0, -2.0, 0.5]] + np.random.randn(1000, 3) * [0.5, 1.0, 0.3]
    options = {"network": "linear", "likelihood": "normal", "latent_dim": 1, "validation": 0}
    run = tp.train(x, prior="mvn-diag", epochs=150, batch_size=250, lr=0.03, **options)
    assert run.metrics["elbo"] == pytest.approx(FactorAnalysis(1).fit(x).score(x), abs=0.03)


def test_df_learns_the_tails():
    def learned_df(z):
        x = z @ [[1.0, -1.0, 0.5]] + 0.1 * np.random.randn(len(z), 3)
        options = {"network": "linear", "likelihood": "normal", "latent_dim": 1, "validation": 0, "df_min": 2.1}
        return tp.train(x, epochs=60, batch_size=200, lr=0.02, **options).history.df.iloc[-1]

    # The posterior shares df and is nearly Gaussian here, so the learned df lies above the true one.
    assert learned_df(np.random.standard_t(2.5, (2000, 1))) < 8
    assert learned_df(np.random.randn(2000, 1)) > 20


def test_early_stopping_keeps_the_best_weights(rows):
    options = {"lr": 0.03, "patience": 3, "warmup": 0, "decay": 0}
    run = tp.train(rows, epochs=300, **options)
    losses = run.history.validation_loss
    best = int(losses.index[losses <= losses.min() + 0.03][-1]) + 1  # A later epoch that is about as good is kept.
    assert len(run.history) == best + 3 < 300
    torch.testing.assert_close(run.vae.state_dict(), tp.train(rows, epochs=best, **options).vae.state_dict())


def test_a_lower_kl_weight_buys_reconstruction_with_kl(rows):
    light, heavy = (tp.train(rows, epochs=20, warmup=0, kl_weight=weight).history.iloc[-1] for weight in (0.05, 5))
    assert light.kl > 2 * heavy.kl and light.reconstruction < heavy.reconstruction


@pytest.mark.parametrize("likelihood", ["normal", "student-t"])
def test_huge_constant_and_negative_columns_and_a_wild_outlier(rows, likelihood):
    x = np.column_stack(
        [rows[:, 0] * 1e20 + 1e25, np.full(150, 7.0), rows[:, 0] * 1e-20 - 1e-18, rows[:, 0], rows[:, 1]]
    )
    x[20, 4] = 1e30
    run = tp.train(x, likelihood=likelihood, epochs=60, validation=0)
    rebuilt = run.reconstruct(x)
    assert np.isfinite(rebuilt).all() and (rebuilt[:, 1] == 7).all()
    assert run.anomaly_score(x).argmax() == 20
    if likelihood == "student-t":
        assert (np.median(np.abs(rebuilt - x), 0)[[0, 2]] < 0.3 * x[:, [0, 2]].std(0)).all()


@pytest.mark.parametrize("count", [1, 2, 65])
@pytest.mark.parametrize("dtype", [np.float64, np.float16, np.int64, np.uint8, bool, ">f4"])
def test_any_row_count_and_dtype(count, dtype):
    x = (3 * np.random.rand(count, 3)).round().astype(dtype)
    run = tp.train(x, epochs=1, validation=0, hidden=4)
    for method in (run.encode, run.reconstruct, run.impute, run.log_prob, run.anomaly_score):
        for given in (x, x[:1]):
            assert len(answer := method(given)) == len(given) and np.isfinite(answer).all()


def test_the_schema_sees_training_rows_only(rows):
    from pyro_tprior.data import read

    changed = rows.copy()
    changed[read(rows).split(0.3, 0).validation] *= 100
    assert tp.train(rows, epochs=1, validation=0.3).schema == tp.train(changed, epochs=1, validation=0.3).schema


def test_data_too_large_to_scale_at_once_trains_the_same(rows, monkeypatch):
    np.save("rows.npy", rows)
    in_memory = tp.train(rows, epochs=2)
    monkeypatch.setattr("pyro_tprior.training.batches._SCALE_ONCE_CELLS", 0)
    assert_same_run(tp.train("rows.npy", epochs=2), in_memory)


def test_small_grids_of_counts_are_not_pixels():
    config = tp.train(np.random.randint(100, size=(60, 4, 3)), epochs=1).config
    assert (config.likelihood, config.scaling) == ("columns", "margins")


def test_a_likelihood_of_ours_acts_the_same_by_class_as_by_name(rows):
    assert_same_run(*(tp.train(rows, likelihood=each, epochs=1) for each in (tp.NormalLikelihood, "normal")))


@pytest.mark.parametrize("side, latents, epochs", [(64, 25, round(1840 / 21)), (65, 32, round(1420 / 21))])
def test_large_images_get_more_latents_and_fewer_steps(side, latents, epochs):
    config = resolve({}, read(np.random.default_rng(0).random((1400, side, side)) < 0.1), {})
    assert (config.network, config.latent_dim, config.epochs) == ("conv", latents, epochs)


@pytest.mark.parametrize(
    "options, mode",
    [
        ({"epochs": 1}, "traced"),
        ({"epochs": 1, "decay": 5000}, "fused"),
        ({"epochs": 100}, "traced"),
        ({"epochs": 5000}, "fused"),
        ({"epochs": 5000, "patience": 100}, "traced"),
        ({"epochs": 1000, "particles": 10_000}, "fused"),
    ],
)
def test_auto_fuses_when_the_certain_steps_repay_it(rows, options, mode):
    config = resolve({"batch_size": 10, "patience": 0} | options, read(rows), {})
    assert choose_mode(config, tp.train(rows, epochs=1).vae, len(rows)) == mode


@pytest.mark.parametrize("elbo, mode", [("mean-field", "fused"), ("trace", "traced")])
def test_auto_fuses_sooner_where_that_saves_an_eigh(rows, elbo, mode):
    run = tp.train(rows, prior="mvt-full", latent_dim=30, elbo=elbo, batch_size=50, patience=0, epochs=1)
    assert choose_mode(replace(run.config, decay=5000), run.vae, len(rows)) == mode

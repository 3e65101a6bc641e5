"""encode, reconstruct, score, impute and sample."""

import csv
import os
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from sklearn.metrics import roc_auc_score

import pyro_tprior as tp
from pyro_tprior.inference import density

METHODS = ["encode", "reconstruct", "impute", "log_prob", "score", "explain"]


@pytest.fixture
def frame(rows):
    frame = pd.DataFrame(rows, columns=list("abcd"), index=np.arange(150)[::-1] * 2)
    frame.insert(1, "name", ["=1+1", "@sum", "-x", "007", 'plain, "quoted"'] * 30)
    frame["count"], frame["day"] = np.random.poisson(5, 150), pd.Timestamp("2024-01-31")
    frame.iloc[::7, 0] = np.nan
    return frame


@pytest.fixture
def linear_gaussian(rows):
    """A run whose p(x) is a known normal, and that normal in the user's units."""
    options = {"network": "linear", "likelihood": "normal", "noise_scale": 0.7, "latent_dim": 2}
    run = tp.train(rows, prior="mvn-full", epochs=60, lr=0.03, **options)
    with torch.no_grad():
        mean = run.vae.decoder(torch.zeros(2)).numpy()
        loadings = run.vae.decoder(torch.eye(2)).numpy() - mean
    scale = np.array(run.schema.scale)
    return (run, mean * scale + run.schema.center, (loadings.T @ loadings + 0.49 * np.eye(4)) * np.outer(scale, scale))


def test_log_prob_and_impute_equal_the_exact_answers(linear_gaussian, rows):
    run, mean, cov = linear_gaussian
    x = rows[:20].copy()
    np.testing.assert_allclose(run.log_prob(x, 4000), stats.multivariate_normal(mean, cov).logpdf(x), atol=0.05)
    x[:, 0] = np.nan
    marginal = stats.multivariate_normal(mean[1:], cov[1:, 1:]).logpdf(x[:, 1:])
    np.testing.assert_allclose(run.log_prob(x, 20_000), marginal, atol=0.1)
    conditional = mean[0] + (x[:, 1:] - mean[1:]) @ np.linalg.solve(cov[1:, 1:], cov[1:, 0])
    np.testing.assert_allclose(run.impute(x, 20_000)[:, 0], conditional, atol=0.1 * cov[0, 0] ** 0.5)


def test_samples_follow_the_whole_model(linear_gaussian):
    run, mean, cov = linear_gaussian
    samples = run.sample(5000)
    for column in range(4):
        assert stats.kstest(samples[:, column], stats.norm(mean[column], cov[column, column] ** 0.5).cdf).pvalue > 1e-3
    assert np.array_equal(samples, run.sample(5000)) and not np.array_equal(samples, run.sample(5000, seed=1))


@pytest.mark.parametrize(
    "options", [{}, {"prior": "batch-st"}, {"prior": "mvn-full"}, {"likelihood": "student-t", "hide": 0}], ids=str
)
def test_answers_repeat_and_depend_on_their_own_row_alone(options, rows):
    run = tp.train(rows, epochs=10, **options)
    rows = rows[:40]
    rows[::2, 1] = np.nan
    state, order = torch.get_rng_state(), np.random.permutation(40)
    for method in (getattr(run, name) for name in METHODS):
        together = method(rows)
        np.testing.assert_array_equal(method(rows), together)
        for chosen in (order, [4], [5], [6, 6]):
            np.testing.assert_allclose(method(rows[chosen]), together[chosen], rtol=2e-3, atol=2e-3)
    assert torch.equal(state, torch.get_rng_state())


def test_a_run_goes_to_dask_workers_as_it_is(rows):
    import dask

    run = tp.train(table := pd.DataFrame(rows), epochs=2)
    parts = [dask.delayed(run.score)(table[start : start + 50]) for start in range(0, 150, 50)]
    scores = pd.concat(dask.compute(*parts, scheduler="processes", num_workers=1))
    pd.testing.assert_frame_equal(scores, run.score(table), rtol=1e-3, atol=1e-3)


def test_replayed_single_rows_follow_gaps_and_changed_weights(rows, monkeypatch):
    run = tp.train(rows, epochs=2)
    rows = rows[:9]
    rows[5, 0] = rows[6] = np.nan
    plain_calls, log_prob = [], density.log_prob
    monkeypatch.setattr(density, "log_prob", lambda *args, **kwargs: plain_calls.append(1) or log_prob(*args, **kwargs))
    for change in (lambda: None, lambda: run.vae.decoder.power.data.add_(1), run.vae.double):
        change()
        np.testing.assert_allclose([run.score(row[None])[0] for row in rows], run.score(rows), rtol=1e-3, atol=1e-3)
        plain_calls.clear()
        assert np.isfinite(run.score(rows[:1])).all() and not plain_calls
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(run)).score(rows), run.score(rows))


def test_a_dataframe_comes_back_as_a_dataframe(frame):
    before, run = frame.copy(), tp.train(frame, exclude="name", epochs=2)
    assert list(run.encode(frame)) == ["name", *(f"z{i}" for i in range(run.config.latent_dim))]
    assert list(run.reconstruct(frame)) == list(frame) and list(run.sample(3)) == [*"abcd", "count", "day"]
    filled = run.impute(frame)
    assert filled.notna().all().all()
    pd.testing.assert_frame_equal(filled.mask(frame.isna()), frame, check_exact=True)
    shuffled = frame[frame.columns[::-1]].assign(extra=1.5)
    pd.testing.assert_series_equal(run.log_prob(shuffled), run.log_prob(frame))
    assert run.anomaly_score(frame).index.equals(frame.index)
    pd.testing.assert_frame_equal(frame, before)
    with pytest.raises(ValueError, match=r"lacks the column\(s\) c,"):
        run.encode(frame.drop(columns="c"))


def test_arrays_and_tensors(rows):
    run = tp.train(torch.from_numpy(rows), epochs=1)
    torch.testing.assert_close(run.reconstruct(torch.from_numpy(rows)), torch.from_numpy(run.reconstruct(rows)))
    with pytest.raises(ValueError, match=r"shape \(4,\).*\(3,\)"):
        run.encode(rows[:, :3])
    with pytest.raises(ValueError, match=r"for one row, pass x\[None\]"):
        run.encode(rows[0])
    with pytest.raises(ValueError, match="not this tuple"):
        run.encode((rows, rows[:, 0]))
    assert run.log_prob(np.full((1, 4), np.nan)) == 0


def test_commands_agree_with_python_and_keep_text_inert(frame, cli):
    frame.rename(columns={"b": "=b"}).to_csv("data.csv", index=False)
    assert "Category: name" in cli("train", "data.csv", "--epochs", 1, "--out", "run")
    run = tp.load("run")
    for command in ("encode", "reconstruct", "impute"):
        cli(command, "run", "data.csv", "-o", "out.parquet")
        pd.testing.assert_frame_equal(pd.read_parquet("out.parquet"), getattr(run, command)("data.csv"))
    cli("score", "run", "data.csv", "-o", "out.npy")
    np.testing.assert_allclose(np.load("out.npy").T[:2], [run.log_prob("data.csv"), run.anomaly_score("data.csv")])
    cli("impute", "run", "data.csv", "-o", "out.csv")
    header, *lines = csv.reader(Path("out.csv").read_text().splitlines())
    assert header[:3] == ["a", "name", "'=b"]
    assert [line[1] for line in lines[:5]] == ["'=1+1", "'@sum", "'-x", "007", 'plain, "quoted"']
    assert [float(line[2]) for line in lines] == frame.b.tolist()


def test_a_command_parses_its_table_once(frame, cli, monkeypatch):
    frame.to_csv("data.csv", index=False)
    tp.train("data.csv", epochs=1, out="run")
    original = tp.run.run.read
    monkeypatch.setattr(
        tp.run.run, "read", lambda *args, **kwargs: (original(*args, **kwargs), os.remove("data.csv"))[0]
    )
    cli("impute", "run", "data.csv", "-o", "out.parquet")
    assert pd.read_parquet("out.parquet").name.tolist() == frame.name.tolist()


def test_a_run_shows_its_verbs_and_documented_attributes_alone(rows):
    run = tp.train(rows, epochs=1)
    public = [name for name in dir(run) if not name.startswith("_")]
    assert [name for name in public if name not in vars(tp.Run) and f"{name}:" not in tp.Run.__doc__] == []


def test_no_command_writes_over_its_input(rows, cli, cli_error):
    for name in ("train.npy", "other.npy"):
        np.save(name, rows)
    os.symlink("other.npy", "link.npy")
    cli("train", "train.npy", "--epochs", 1, "--out", "run")
    for target in ("other.npy", "./link.npy", "train.npy", "run/history.csv"):
        assert "will not write" in cli_error("impute", "run", "other.npy", "-o", target)
    assert "will not write" in cli_error("sample", "run", "-o", "train.npy")
    assert "ends in" in cli_error("sample", "run", "-o", "out.xlsx")


def test_missing_cells_are_masked_in_training():
    x = np.random.randn(600, 1) + 0.05 * np.random.randn(600, 3) + 5
    gappy = np.where((x > 5.5) & (np.arange(3) == 0), np.nan, x)  # Filling with the median would bias these.
    filled, hidden = tp.train(gappy, likelihood="student-t", epochs=60).impute(gappy), np.isnan(gappy)
    assert np.abs(filled - x)[hidden].mean() < 0.5 * np.abs(np.nanmedian(gappy[:, 0]) - x)[hidden].mean()


def test_an_encoder_that_never_saw_a_gap_still_imputes():
    a = np.random.uniform(-2, 2, 800)
    x = np.column_stack([a, a**2 + 0.05 * np.random.randn(800)])
    run = tp.train(x, likelihood="student-t", epochs=60)
    assert run.config.hide == 0
    assert np.abs(run.impute(x * [1, np.nan]) - x)[:, 1].mean() < 0.2


def test_the_anomaly_score_finds_a_far_cluster_and_a_broken_correlation():
    usual = np.random.randn(800, 2) @ np.random.randn(2, 6) + 0.05 * np.random.randn(800, 6)
    cluster = 3.5 * usual.std(0) + 0.05 * np.random.randn(40, 6)
    scrambled = np.random.default_rng(0).permuted(usual[:40], axis=0)
    run = tp.train(np.vstack([usual, cluster]), epochs=60)
    for strange in (cluster, scrambled):
        assert roc_auc_score([0] * 800 + [1] * 40, run.anomaly_score(np.vstack([usual, strange]))) > 0.9


def test_an_amortized_df_has_no_log_prob(rows):
    run = tp.train(rows, df="amortized", epochs=2)
    with pytest.raises(ValueError, match="defines no log p"):
        run.log_prob(rows)
    assert np.isfinite(run.sample(5)).all() and np.isfinite(run.anomaly_score(rows)).all()
    assert run.vae.seen_df.std() > 0


def test_a_model_of_an_array_takes_one_row_of_a_table_with_a_gap(rows):
    run, row = tp.train(rows, epochs=1), rows[:1].copy()
    row[0, 1] = np.nan
    np.testing.assert_allclose(run.impute(pd.DataFrame(row)), run.impute(row))


def test_decode_takes_what_encode_gives_and_score_joins_two_answers(rows):
    frame = pd.DataFrame(rows).assign(label=np.arange(len(rows)) % 3)
    run = tp.train(frame, exclude="label", epochs=1)
    np.testing.assert_allclose(run.decode(run.encode(frame)), run.reconstruct(rows), rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(
        run.score(rows)[:, :2], np.stack([run.log_prob(rows), run.anomaly_score(rows)], 1), rtol=1e-5
    )


def test_a_report_shows_the_users_images_only_if_asked(monkeypatch):
    shown, images = [], np.random.randint(256, size=(40, 8, 8)).astype(np.uint8)
    monkeypatch.setattr("pyro_tprior.run.plots.show_images", lambda axes, grid: shown.append(grid.reshape(-1, 1, 64)))
    for asked in (False, True):
        tp.train(images, epochs=1, out=f"run-{asked}", show_data=asked)
        assert np.isclose(shown[-1], images.reshape(-1, 64) / 255).all(-1).any() == asked


def test_explain_finds_the_wrong_cell_of_a_wide_row():
    """Past 48 columns, cells 48 apart are hidden together."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(800, 1)) + 0.2 * rng.normal(size=(800, 60))
    run, wrong = tp.train(x[:700], epochs=25, decay=25, hidden=32, latent_dim=2), [0, 11, 47, 48, 59]
    assert 0.01 < (run.explain(x[700:720], 16) > -np.log(0.05)).mean() < 0.12
    rows = x[700:][x[700:].mean(1) > 0.8][:5]
    rows[range(5), wrong] = -1  # An ordinary value, but not in these rows.
    assert run.explain(rows, 16).argmax(1).tolist() == wrong


def test_explain_blames_no_carried_column_and_finds_what_a_column_cannot_take():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"id": np.arange(600), "flag": rng.integers(0, 2, 600), "dose": rng.choice([1, 2, 5], 600)})
    table["count"], table["city"] = rng.poisson(20, 600), [f"c{each}" for each in rng.zipf(1.5, 600)]
    run, rows = tp.train(table, epochs=5), table[:4].set_axis(list("wxyz")).astype({"flag": float, "count": float})
    rows.loc["w", "flag"], rows.loc["x", "dose"], rows.loc["y", "count"] = 0.4, 3, 20.5
    surprises = run.explain(rows.assign(city=["c1", "c1", "c5", "nowhere"]))
    assert surprises.idxmax(axis=1)[:3].to_dict() == {"w": "flag", "x": "dose", "y": "count"} and "id" not in surprises
    assert surprises.city["z"] > surprises.city["y"] > surprises.city["x"]
    assert np.diff(run.log_prob(rows[2:3].loc[["y", "y"]].assign(count=[20, 20.4]))) < -9
    run.explain(rows, out="why.csv")
    assert pd.read_csv("why.csv").id.tolist() == [0, 1, 2, 3]


def test_a_given_value_comes_back_as_it_was_given():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"n": rng.integers(60, 127, 500).astype("int8"), "x": rng.normal(size=500).astype("float32")})
    new = tp.train(table, epochs=1).sample(3, given={"x": 0.1234567891})
    assert new.x.tolist() == [0.1234567891] * 3 and new.n.dtype == "int8"

"""The table model, on every kind of column and through every verb."""

import itertools
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import assert_same_run
from scipy import stats

import pyro_tprior as tp


def claims(count, seed=0):
    rng = np.random.default_rng(seed)
    risk = rng.normal(size=count)
    return pd.DataFrame(
        {
            "id": rng.permutation(10 * count)[:count],
            "cover": np.exp(8 + risk + rng.normal(0, 0.2, count)),
            "premium": np.exp(4 + risk + rng.normal(0, 0.2, count)).round(2),
            "paid": np.where(rng.random(count) < 0.2, rng.pareto(1.5, count) * 100, 0).round(2),
            "vehicle": pd.Categorical(np.where(risk > 1, "lorry", rng.choice(["car", "bike"], count, p=[0.9, 0.1]))),
            "drivers": rng.integers(1, 5, count).astype("int8"),
            "renewed": rng.random(count) < 0.1,
            "rate": 0.19,
            "country": "NL",
            "note": [f"call {index}" for index in range(count)],
        }
    )


@cache
def trained():
    return tp.train(claims(2000), epochs=80, decay=80, hidden=64)


@pytest.fixture
def run():
    return trained()


def test_the_kinds_are_inferred_and_printed(run):
    lines = [" ".join(line.split()) for line in run.summary().splitlines()]
    expected = ["Number: cover, premium, paid", "Integer: drivers", "Category: vehicle, renewed"]
    assert lines[2:7] == [*expected, "Constant: rate, country", "Carried: id (row number), note (text)"]


def test_samples_keep_each_columns_habits(run):
    real, new = claims(2000).drop(columns="note"), run.sample(40_000)
    assert new.dtypes.equals(real.dtypes) and set(new.drivers) == {1, 2, 3, 4}
    assert (new.premium > 0).all() and (new.premium == new.premium.round(2)).all() and new.paid.min() == 0
    assert (new.rate == 0.19).all() and (new.country == "NL").all() and new.paid.max() > real.paid.max()
    assert [(new.paid == 0).mean(), new.renewed.mean()] == pytest.approx(
        [(real.paid == 0).mean(), real.renewed.mean()], abs=0.02
    )
    assert stats.ks_2samp(new.cover, real.cover).statistic < 0.025
    assert (new.vehicle[new.premium > 250] == "lorry").mean() > 0.9


def test_log_prob_is_a_probability(run):
    blank = claims(1).assign(**dict.fromkeys(["cover", "premium", "paid", "vehicle", "drivers", "renewed"], np.nan))

    def chances(**columns):
        return np.exp(run.log_prob(blank.iloc[[0] * len(next(iter(columns.values())))].assign(**columns), 2000))

    vehicles, drivers = zip(*itertools.product(["car", "bike", "lorry", "tram"], range(-2, 8)))
    assert chances(vehicle=vehicles, drivers=drivers).sum() == pytest.approx(1, abs=0.05)
    logs = np.linspace(2, 14, 300)
    assert np.trapezoid(chances(cover=np.exp(logs)) * np.exp(logs), logs) == pytest.approx(1, abs=0.05)
    assert chances(paid=[0.0]).item() == pytest.approx(0.8, abs=0.06)


def test_gaps_get_the_conditional_median_and_the_likeliest_level(run):
    real = claims(300, seed=1)
    filled = run.impute(real.assign(premium=np.nan))
    assert np.log(filled.premium / real.premium).abs().mean() < 0.25  # The best possible is 0.22.
    assert (run.impute(real.assign(paid=np.nan)).paid == 0).mean() > 0.95
    filled = run.impute(real.assign(vehicle=None, rate=np.nan))
    assert (filled.vehicle == real.vehicle.astype(str)).mean() > 0.85 and (filled.rate == 0.19).all()


def test_draws_cover_and_are_independent(run):
    real = claims(300, seed=2)
    draws = np.array([table.cover for table in run.impute(real.assign(cover=np.nan), draws=100)])
    low, high = np.quantile(draws, [0.05, 0.95], 0)
    assert 0.83 < real.cover.between(low, high).mean() < 0.96
    twins = real.iloc[[0, 0]].assign(cover=np.nan)
    first, second = np.array([table.cover for table in run.impute(twins, draws=400)]).T
    assert abs(stats.spearmanr(first, second).statistic) < 0.2 and len(set(first)) == 400
    assert run.impute(twins, draws=2)[1].equals(run.impute(twins, draws=2)[1])


def test_rows_of_a_chosen_class(run):
    real = claims(20_000, seed=3)
    new = run.sample(3000, given={"vehicle": "lorry", "renewed": True})
    assert (new.vehicle == "lorry").all() and new.renewed.all()
    assert new.premium.median() == pytest.approx(real.premium[real.vehicle == "lorry"].median(), rel=0.2)


@pytest.mark.parametrize(
    "given, message",
    [
        ({"premum": 5}, "no column 'premum': did you mean 'premium'"),
        ({"note": "x"}, "'note' cannot be given"),
        ({"vehicle": "tram"}, "no level 'tram': its levels are bike, car, lorry"),
        ({"drivers": 2.5}, "'drivers' cannot be 2.5"),
        ({"paid": -1}, "'paid' cannot be -1"),
        ({"cover": "much"}, "'cover' cannot be 'much'"),
        ({"cover": np.inf}, "finite"),
        ({"rate": 0.2}, "never changes"),
        ({"cover": 1e30}, "next to no support"),
    ],
)
def test_a_bad_condition_is_named(given, message, run):
    with pytest.raises(ValueError, match=message):
        run.sample(5, given=given)


def test_a_condition_that_no_row_meets_is_not_answered_in_silence(run):
    with (
        pytest.raises((UserWarning, ValueError), match="beside the other given cells"),
        warnings.catch_warnings(action="error"),
    ):
        run.sample(5, given={"cover": 500, "premium": 500})


def test_explain_points_to_the_wrong_cell_and_is_calibrated(run):
    real = claims(200, seed=4)
    surprises = run.explain(real)
    assert ["id", *surprises] == list(run.sample(1)) and (surprises >= 0).all(axis=None)
    assert 0.01 < (surprises[["cover", "premium"]] > -np.log(0.05)).mean(axis=None) < 0.1
    for name, value in {"drivers": 40, "vehicle": "tram", "rate": 0.21, "country": "BE", "cover": 1e7}.items():
        wrong = run.explain(real[:30].assign(**{name: value, "paid": np.nan}))
        assert (wrong.idxmax(axis=1) == name).mean() > 0.85 and wrong.paid.isna().all()


def test_p_values_keep_their_promise(run):
    scores = run.score(claims(3000, seed=5), 1)
    assert stats.kstest(scores.p_value, "uniform").statistic < 1.95 / 200**0.5  # There are 200 held-out rows.
    assert (scores.p_value <= 0.01).mean() < 0.03 and scores.p_value.min() <= 3 / 201


def test_further_out_is_stranger_and_still_finite(run):
    for name in ("cover", "premium", "drivers"):
        far = claims(1).iloc[[0] * 6].assign(**{name: [1e6, 3e6, 1e7, 1e9, 1e30, 1e100]})
        scores = run.score(far)
        assert (np.diff(scores.anomaly_score) > 0).all() and (np.diff(scores.log_prob) < 0).all()
        assert np.isfinite(run.encode(far).filter(like="z")).all(axis=None)
        assert np.isfinite(run.impute(far.assign(paid=np.nan)).paid).all()


def test_the_anomaly_score_does_not_depend_on_units(rows):
    first, second = (tp.train(each, epochs=3).anomaly_score(each) for each in (rows, rows * [1e-6, 1, 1e3, 1e9]))
    np.testing.assert_allclose(first, second, atol=0.15)  # A margin's knots are round numbers, in any unit.


def test_a_run_without_held_out_rows_says_why_it_has_no_p_values(rows):
    with pytest.warns(UserWarning, match="held no rows out"):
        scores = tp.train(rows, epochs=1, validation=0).score(rows)
    assert np.isfinite(scores[:, :2]).all() and np.isnan(scores[:, 2]).all()


def test_a_check_tells_good_samples_from_bad_and_names_the_column(run):
    real = claims(1500, seed=6)
    good, bad = run.check(real), run.check(real.assign(premium=2 * real.premium), out="check.png")
    assert good.detection < 0.62 < 0.8 < bad.detection and good.copying is None and Path("check.png").exists()
    assert bad.worst == "premium" and "'premium'" in str(bad) and "is more than chance" in str(bad)
    samples = bad.samples[:, 1]
    assert bad.columns.distance["premium"] == pytest.approx(
        stats.ks_2samp(2 * real.premium, samples).statistic, abs=1e-3
    )
    assert 0.4 < run.check(claims(2000)).copying < 0.62


def test_a_check_sees_copies(rows):
    from pyro_tprior.inference.two_sample import copying

    assert copying(rows[:100], rows[:120], rows[120:], {}) == 1


def test_the_commands(run, cli, cli_error):
    run.save("run")
    claims(40, seed=7).assign(premium=np.nan).to_csv("gaps.csv", index=False)
    cli("impute", "run", "gaps.csv", "--draws", 3, "-o", "draws.csv")
    draws = pd.read_csv("draws.csv")
    assert draws.draw.tolist() == [1] * 40 + [2] * 40 + [3] * 40
    np.testing.assert_allclose(draws.premium, pd.concat(run.impute("gaps.csv", draws=3)).premium)
    cli("sample", "run", "--given", "vehicle=bike", "--given", "premium=20.5", "-o", "new.csv")
    assert pd.read_csv("new.csv")[["vehicle", "premium"]].drop_duplicates().to_numpy().tolist() == [["bike", 20.5]]
    cli("explain", "run", "gaps.csv", "-o", "why.csv")
    np.testing.assert_allclose(pd.read_csv("why.csv").cover, run.explain("gaps.csv").cover, rtol=1e-6)
    assert "The worst column is" in cli("check", "run", "gaps.csv") and Path("run/check.png").exists()
    assert "COLUMN=VALUE" in cli_error("sample", "run", "--given", "bike", "-o", "new.csv")
    assert "needs to be given the data" in cli_error("check", "run")


def test_a_kind_can_be_declared(cli, cli_error):
    claims(100).assign(note=[f"call {row if row > 9 else 0}" for row in range(100)]).to_csv("t.csv", index=False)
    kinds = [f"--column={each}" for each in ("drivers=category", "id=integer", "vehicle=carry", "note=category")]
    summary = cli("train", "t.csv", *kinds, "--epochs", 1, "--out", "run")
    assert "Integer:  id" in summary and "drivers, renewed, note" in summary and "vehicle (excluded)" in summary
    assert "'driver'" in cli_error("train", "t.csv", "--column", "driver=number")
    assert "column 'vehicle'" in cli_error("train", "t.csv", "--column", "vehicle=number")
    assert "column 'premium'" in cli_error("train", "t.csv", "--column", "premium=integer")
    assert "--likelihood columns" in cli_error("train", "t.csv", "--column", "id=category", "--likelihood", "normal")


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame({"shop": [f"the shop {index % 1000}" for index in range(3500)], "size": np.arange(3500) % 7}),
        pd.DataFrame({"only": ["a", "b", None, "a"] * 10}),
        pd.DataFrame({"same": [2.5] * 30}),
        pd.DataFrame({"a": [1.5, 2.5], "b": [0, 0]}),
        pd.DataFrame({"rare": [np.nan] * 59 + [3.0], "huge": np.geomspace(1e-200, 1e100, 60)}),
    ],
    ids=["a thousand levels", "one category", "one constant", "two rows", "one value and a vast range"],
)
def test_odd_tables_give_finite_answers(table):
    run = tp.train(table, epochs=2, out="run")
    for answer in (run.log_prob(table[:20]), run.anomaly_score(table[:20]), run.encode(table[:20])):
        assert np.isfinite(answer).all(axis=None)
    assert run.impute(table[:20]).notna().all(axis=None) and run.sample(50, complete=True).notna().all(axis=None)
    assert run.explain(table[:5]).notna().equals(table[:5].notna())


def test_resuming_is_exact_and_the_fast_step_is_plain_svi():
    table, options = claims(300), {"hidden": 16}
    tp.train(table, epochs=7, out="run", **options)
    resumed, whole = tp.train(table, epochs=9, out="run", resume=True), tp.train(table, epochs=9, **options)
    assert_same_run(resumed, whole)
    assert whole.step == "traced" and tp.load("run").sample(20).equals(whole.sample(20))
    plain = tp.train(table, epochs=9, compile="off", **options)
    np.testing.assert_allclose(whole.history.loss, plain.history.loss, rtol=1e-3)


@pytest.mark.parametrize("options", [{"likelihood": "student-t"}, {"scaling": "standard"}, {"noise_scale": 0.5}])
def test_naming_a_likelihood_or_a_scaling_keeps_one_scaled_number_a_column(options):
    run = tp.train(claims(100), epochs=1, **options)
    assert (run.config.prior, run.config.components, run.config.elbo) == ("batch-st", 1, "mean-field")
    assert run.schema.carried["vehicle"] == "text" and run.vae.likelihood.df().shape == (6,)
    assert (run.sample(20, given={"drivers": 2}).drivers == 2).all()
    assert (run.explain(claims(9).assign(cover=1e9)).idxmax(axis=1) == "cover").all()

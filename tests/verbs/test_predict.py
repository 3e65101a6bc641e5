"""Targets and inputs, `predict`, weights, and ranges in `given`."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import assert_same_run
from scipy import stats
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score

import pyro_tprior as tp


def book(count, seed=0):
    """Each policy has a claim with chance `risk`, which is then lognormal."""
    rng = np.random.default_rng(seed)
    age, area = rng.integers(18, 80, count), rng.choice(["town", "coast"], count)
    risk, centre = np.where(age < 30, 0.6, 0.2), 6 + (area == "coast")
    cost = np.where(rng.random(count) < risk, rng.lognormal(centre, 0.5), 0).round(2)
    line = np.where(rng.random(count) < np.where(area == "coast", 0.8, 0.1), "flood", "fire")
    table = pd.DataFrame({"id": np.arange(count), "age": age, "area": area, "cost": cost, "line": line})
    return table, risk, centre


@cache
def trained(**options):
    return tp.train(book(6000)[0], hidden=32, epochs=40, decay=40, warmup=4, **options)


@pytest.fixture
def run():
    return trained(target=("cost", "line"))


@pytest.mark.parametrize(
    "options", [{"target": ("cost", "line")}, {}, {"links": False, "input": ("age", "area")}], ids=str
)
def test_predictions_are_near_the_truth(options):
    (rows, risk, centre), run = book(200, 1), trained(**options)
    found = run.predict(rows[["id", "age", "area"]], target=["cost", "line"], quantiles=[0.1, 0.95], above=[0, 1000])
    expected = {
        "cost_mean": risk * np.exp(centre + 0.125),
        "cost_q0.95": stats.lognorm(0.5, scale=np.exp(centre)).isf(0.05 / risk),
        "cost_above_0": risk,
        "line_p_flood": np.where(rows.area == "coast", 0.8, 0.1),
    }
    assert list(found) == [
        *("id", "cost_mean", "cost_q0.1", "cost_q0.95", "cost_above_0", "cost_above_1000"),
        *("line", "line_p_fire", "line_p_flood"),
    ]
    for name, values in expected.items():
        assert np.median(np.abs(found[name] / values - 1)) < (0.15 if run.config.links else 0.3), name
    assert (found["cost_q0.1"] == 0).all() and found.line.equals(rows.area.map({"coast": "flood", "town": "fire"}))
    pd.testing.assert_frame_equal(
        run.predict(rows, target=["cost", "line"]), found[found.filter(regex="^(?!.*(_q|_ab))").columns], rtol=5e-3
    )


@pytest.mark.parametrize("options", [{"target": ("cost", "line")}, {"links": False}, {"likelihood": "normal"}], ids=str)
def test_predictions_are_what_the_models_own_draws_give(options):
    run, row = trained(**options), pd.DataFrame({"age": [25], "area": "coast"})
    given = {name: cells[0] for name, cells in row.items() if name in run.schema.columns}
    draws = run.sample(60_000, given=given).cost
    found = run.predict(row.assign(line=None), target="cost", quantiles=[0.7, 0.99], above=500, particles=4000).iloc[0]
    expected = [draws.mean(), *draws.quantile([0.7, 0.99]), (draws > 500).mean()]
    np.testing.assert_allclose(
        found.filter(like="cost_").astype(float), expected, rtol=0.03 if run.config.links else 0.15
    )


def test_inputs_may_have_gaps_new_levels_and_wild_values(run):
    rows = pd.DataFrame({"age": [np.nan, 25, 10**9, 25], "area": ["town", "moon", "town", None]}, index=list("abcd"))
    found = run.predict(rows, quantiles=0.9)
    assert (
        found.index.equals(rows.index) and found.notna().all(axis=None) and found.cost_mean["a"] < found.cost_mean["d"]
    )
    filled = run.impute(rows, draws=2)[0]
    assert filled[["cost", "line"]].notna().all(axis=None) and filled[["age", "area"]].isna().equals(rows.isna())


def test_scores_judge_the_targets_and_not_the_inputs(run):
    rows = book(2000, 2)[0]
    assert 0.02 < (run.score(rows).p_value <= 0.05).mean() < 0.09
    odd = pd.DataFrame({"age": [500, 40], "area": "town", "cost": [0, 30_000], "line": "fire"})
    assert (run.score(odd).p_value <= 0.01).tolist() == [False, True]
    assert run.explain(odd).isna().all().to_dict() == {"age": True, "area": True, "cost": False, "line": False}
    lines = odd.iloc[[1, 1]].assign(cost=np.nan, line=["fire", "flood"])
    np.testing.assert_allclose(np.exp(run.log_prob(lines)), run.predict(odd[1:]).filter(like="_p_").iloc[0], atol=0.01)


def test_a_batch_effect_is_conditioned_away():
    rng = np.random.default_rng(0)
    batch, kind = rng.integers(0, 2, (2, 1500))
    genes = np.outer(kind, rng.normal(size=8)) + np.outer(batch, rng.normal(size=8)) + 0.3 * rng.normal(size=(1500, 8))
    table = pd.DataFrame(genes).add_prefix("g").assign(batch=np.array(["a", "b"])[batch])
    codes = tp.train(table, input="batch", hidden=32, epochs=80, decay=80, warmup=8).encode(table)
    by_kind, by_batch = (cross_val_score(LogisticRegression(), codes, labels, cv=3).mean() for labels in (kind, batch))
    assert by_kind > 0.95 and by_batch < 0.7


def test_a_tail_with_no_mean_says_so():
    rng = np.random.default_rng(0)
    rows = np.c_[rng.normal(size=3000), rng.pareto(0.6, 3000), rng.pareto(2.5, 3000)]
    with pytest.warns(UserWarning, match="'x1' is too heavy to have a mean"):
        found = tp.train(rows, target=[1, 2], epochs=2, hidden=8).predict(rows[:5, :1], quantiles=0.5)
    assert np.isnan(found[:, 0]).all() and np.isfinite(found[:, 1:]).all()


def test_the_check_shows_calibration(run):
    rows = book(6000, 3)[0]
    good, bad = run.check(rows, out="check.png"), run.check(rows.assign(cost=2 * rows.cost))
    for found in good.calibration.values():
        np.testing.assert_allclose(found.passed, 1 - found.levels, atol=0.04)
        assert found.actual.mean() == pytest.approx(found.expected.mean(), rel=0.1)
    assert bad.calibration["cost"].actual.mean() == pytest.approx(2 * bad.calibration["cost"].expected.mean(), rel=0.1)
    assert bad.calibration["cost"].passed[-1] > 0.04 and "Predicted: 'cost'" in str(good) and good.detection < 0.6


def test_a_weight_counts_a_row_that_many_times():
    rng = np.random.default_rng(0)
    heavy = rng.random(3000) < 0.5
    table = pd.DataFrame(
        {"kind": np.where(heavy, "a", "b"), "size": rng.normal(3 * heavy), "w": np.where(heavy, 4.0, 1)}
    )
    table.loc[:99, ["size", "w"]] = 1000, 0
    options = {"weight": "w", "hidden": 16, "epochs": 15, "decay": 15, "warmup": 1}
    new = (run := tp.train(table, **options)).sample(20_000)
    assert (new.kind == "a").mean() == pytest.approx(0.8, abs=0.03) and new["size"].max() < 100 and "w" not in new
    assert new["size"].mean() == pytest.approx(2.4, abs=0.12)
    assert run.check(table).detection < 0.57 < run.check(table[100:].drop(columns="w")).detection
    assert 0.05 < (run.score(new[:3000]).p_value <= 0.1).mean() < 0.16
    tp.train(table, out="run", **options | {"epochs": 4})
    assert_same_run(tp.train(table, out="run", resume=True, epochs=15), run)


@pytest.mark.parametrize("links", [False, True])
def test_ranges_and_sets_are_what_rejection_would_give(links):
    run = trained() if links else trained(links=False)
    new, given = run.sample(300_000), {"cost": (1500, None), "age": (None, 40), "area": ["coast", "town"]}
    kept, drawn = new[(new.cost >= 1500) & (new.age <= 40)], run.sample(2000, given=given)
    assert drawn.cost.min() >= 1500 and drawn.age.max() == 40 and drawn.dtypes.equals(new.dtypes)
    assert run.probability(given) == pytest.approx(len(kept) / len(new), rel=0.1)
    assert max(stats.ks_2samp(drawn[name], kept[name]).statistic for name in ("cost", "age")) < 0.12
    assert (drawn.line == "flood").mean() == pytest.approx((kept.line == "flood").mean(), abs=0.06)
    events = [{"cost": 0}, {"age": [18, 19]}, {"line": "flood", "cost": (1e-9, None)}, {}]
    shares = [new.cost == 0, new.age <= 19, (new.line == "flood") & (new.cost > 0), new.age > 0]
    assert list(map(run.probability, events)) == pytest.approx([each.mean() for each in shares], rel=0.15)


def test_a_rare_event_has_its_probability():
    rows = stats.multivariate_t(np.zeros(2), [[1, 0.5], [0.5, 1]], 4).rvs(20_000, 0)
    run = tp.train(rows, epochs=8, decay=8, hidden=16)
    chances = [run.probability({0: (None, -limit)}) for limit in (7, 25, 1e3, 1e9)]
    assert (
        chances[0] == pytest.approx(stats.t(4).cdf(-7), rel=0.35) and (np.diff(chances) < 0).all() and chances[-1] > 0
    )
    assert run.probability({0: 0.5}) == 0


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda run: tp.train(book(50)[0], target="costs"), "no column 'costs': did you mean 'cost'"),
        (lambda run: tp.train(book(50)[0], target="id"), "'id' cannot be a target"),
        (lambda run: tp.train(book(50)[0], target="cost", input="age"), "give one"),
        (lambda run: tp.train(book(50)[0], target="cost", likelihood="normal"), "need the table model"),
        (lambda run: tp.train(book(50)[0].assign(w=-1), weight="w"), "row 1: the weight 'w' is -1"),
        (
            lambda run: tp.train(book(50)[0].assign(w=[1] * 49 + [None]), weight="w"),
            "row 50: the weight 'w' is missing",
        ),
        (lambda run: tp.train(book(50)[0], weight="w"), "'w'"),
        (lambda run: run.predict(book(5)[0].drop(columns="age")), r"lacks the column\(s\) age"),
        (lambda run: run.predict(book(5)[0], target="age"), "'age' is an input"),
        (lambda run: run.predict(book(5)[0], quantiles=[99]), "between 0 and 1"),
        (lambda run: trained().predict(book(5)[0]), "needs one"),
        (lambda run: run.sample(5), "needs a value in `given` for age, area"),
        (lambda run: run.sample(5, given={"age": (20, 30), "area": "town"}), "'age' is an input"),
        (lambda run: trained().sample(5, given={"age": (30, 20)}), "range for 'age' is empty"),
        (lambda run: trained().sample(5, given={"age": (30.2, 30.8)}), "range for 'age' is empty"),
        (lambda run: trained().sample(5, given={"cost": (None, -1)}), "range for 'cost' is empty"),
        (lambda run: trained().sample(5, given={"line": []}), "'line' is empty"),
        (lambda run: trained().sample(5, given={"line": ("fire", "flood")}), "give a list"),
    ],
)
def test_bad_input_is_named(call, message, run):
    with pytest.raises(ValueError, match=message):
        call(run)


def test_the_commands(cli):
    book(300)[0].assign(w=2).to_csv("book.csv", index=False)
    book(20, 1)[0][["id", "age", "area", "line"]].to_csv("new.csv", index=False)
    assert "Targets:  cost" in cli(
        "train", "book.csv", "--target", "cost", "--weight", "w", "--epochs", 2, "--out", "run"
    )
    cli("predict", "run", "new.csv", "--quantile", 0.99, "--above", 0, "-o", "prices.csv")
    expected = tp.load("run").predict("new.csv", quantiles=[0.99], above=[0])
    np.testing.assert_allclose(pd.read_csv("prices.csv"), expected.astype(float))
    cli("impute", "run", "new.csv", "--draws", 2, "-o", "draws.csv")
    assert pd.read_csv("draws.csv").cost.notna().sum() == 40 and Path("run/report.png").exists()
    trained().save("joint")
    given = ["--given=age>20", "--given=age<=23", "--given=line=fire", "--given=line=flood", "--given=cost>0"]
    cli("sample", "joint", *given, "-n", 300, "-o", "rows.csv")
    rows = pd.read_csv("rows.csv")
    assert set(rows.age) == {21, 22, 23} and rows.line.nunique() == 2 and rows.cost.min() > 0
    assert float(cli("probability", "joint", *given)) == pytest.approx(3 / 62 * 0.6, rel=0.3)


def test_each_epoch_goes_to_the_callback(rows):
    seen = []
    run = tp.train(rows, epochs=3, on_epoch=seen.append)
    pd.testing.assert_frame_equal(pd.DataFrame(seen), run.history)
    with pytest.raises(TypeError, match="name it with weight="):
        tp.train(rows, sample_weight=np.ones(len(rows)))


def test_constants_and_rare_levels_are_predicted_too():
    table = book(200)[0].assign(country="NL", rate=0.19)
    table.loc[0, "line"] = "hail"
    run = tp.train(table, target=["country", "rate", "line"], epochs=1, validation=0)
    found = run.predict(table[:3], quantiles=0.9, above=[0.1, 0.19]).iloc[0]
    assert found[["country", "country_p_NL", "rate_q0.9"]].tolist() == ["NL", 1, 0.19]
    assert found[["rate_mean", "rate_above_0.1", "rate_above_0.19"]].tolist() == pytest.approx([0.19, 1, 0], abs=1e-6)
    assert found[["line_p_fire", "line_p_flood", "line_p_(rare)"]].sum() == pytest.approx(1)
    assert len(run.check(table).calibration) == 3


def line(count=1000):
    x = (rng := np.random.default_rng(0)).normal(size=count)
    return pd.DataFrame({"x": x, "y": 2 * x + 0.3 * rng.normal(size=count)})


@pytest.mark.parametrize("options", [{"target": "y"}, {}], ids=str)
def test_a_range_holds_when_other_cells_pin_its_column_down(options):
    run = tp.train(line(), hidden=32, epochs=40, decay=40, warmup=4, **options)
    x = 4 if options else (3, None)
    assert run.probability({"x": x, "y": (0, None)}) == pytest.approx(1 if options else run.probability({"x": x}), 0.15)
    assert run.sample(500, given={"x": 3, "y": (0, None)}).y.nunique() > 200


def test_conditions_are_read_as_they_are_meant(run):
    joint, inputs = trained(), {"age": 20, "area": "coast"}
    for wild in {"cost": (1e12, None), "area": "town"}, {"cost": [1e12, 2e12]}:
        with pytest.raises(ValueError, match="no support"):
            joint.sample(2, given=wild)
    assert set(joint.sample(50, given={"area": pd.Series(["town", "coast"]).unique()}).area) == {"town", "coast"}
    assert run.probability(inputs | {"cost": -1}) == 0
    for odd in {"area": "hills"}, {"area": None}, {"age": np.nan}:
        expected = run.predict(pd.DataFrame([inputs | odd])).line_p_flood[0]
        assert run.probability(inputs | odd | {"line": "flood"}) == pytest.approx(expected, abs=0.05)


def test_a_few_heavy_rows_count_in_full_everywhere():
    table = line(3000).assign(w=1.0)
    table.loc[:29, ["y", "w"]] = np.c_[table.y[:30] + 20, np.full(30, 100.0)]
    run = tp.train(table, weight="w", epochs=1, hidden=8, out="run")
    assert (run.check(table).real[:, 1] > 10).mean() == pytest.approx(0.5, abs=0.05)
    only = table.assign(w=1.0 * (table.y > 10))
    assert run.evaluate(only)["rmse"] == pytest.approx(run.evaluate(table[:30])["rmse"])
    with pytest.raises(ValueError, match="changed data"):
        tp.train(only.assign(w=only.w + 1), out="run", resume=True, epochs=2)
    for weight, message in ("ww", "cannot weight by 'ww'"), (table.w, "must be a column's name"):
        with pytest.raises(ValueError, match=message):
            tp.train(table, weight=weight)


def test_a_small_check_blames_no_input_and_shows_no_single_row():
    table = line(24)
    found = tp.train(table, target="y", epochs=1, hidden=8).check(table)
    assert found.worst == "y"
    assert not np.isclose(found.calibration["y"].actual[:, None], table.y.to_numpy(), 1e-6).any()


def test_inputs_alone_may_come_in_any_form():
    table = line(100).round({"x": 0})
    table[["x"]].to_csv("inputs.csv", header=False, index=False)
    for data in table, table.to_numpy():
        run = tp.train(data, target="y" if data is table else 1, epochs=1, hidden=8)
        expected = np.asarray(run.impute(table.assign(y=np.nan).to_numpy()))
        for form in "inputs.csv", table.x, table.x.to_numpy(), torch.tensor(table[["x"]].to_numpy()).long():
            np.testing.assert_allclose(np.asarray(run.impute(form), float), expected, atol=1e-4)


def test_a_date_is_predicted_as_a_date():
    rng = np.random.default_rng(0)
    late = rng.random(600) < 0.5
    due = pd.Timestamp("2024-03-01") + pd.to_timedelta(rng.integers(0, 30, 600) + 200 * late, "D")
    run = tp.train(pd.DataFrame({"late": late, "due": due}), target="due", hidden=16, epochs=40, decay=40, warmup=1)
    found = run.predict(pd.DataFrame({"late": [False, True]}), quantiles=0.5, above="2024-06")
    for name in "due_mean", "due_q0.5":
        assert (found[name] - pd.to_datetime(["2024-03-15", "2024-10-01"])).abs().max() < pd.Timedelta(days=45)
    np.testing.assert_allclose(found["due_above_2024-06"], [0, 1], atol=0.2)
    assert run.metrics["rmse"] == 0  # Days are no amount to add to other columns' errors.


def test_the_weights_are_found_however_their_name_is_spelt():
    table = pd.DataFrame({"size": np.arange(60) ** 2 / 7, "weight": np.arange(60) % 30 + 0.5})
    run = tp.train(table, weight="weight", epochs=1, hidden=4, compile="off")
    assert run.evaluate(table.rename(columns=str.title)) == run.evaluate(table) != run.evaluate(table[["size"]])

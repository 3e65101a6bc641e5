"""`time`, `forecast` and `backtest`."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import assert_same_run
from scipy import signal, stats

import pyro_tprior as tp

QUICK = {"hidden": 32, "epochs": 25, "decay": 25, "warmup": 2, "time": "date"}


def garch(variance, steps, rng):
    """Each day's returns and their variance. Three stocks share a t of 5 df, a volatility and a correlation of 0.7."""
    for _ in range(steps):
        shape = (*np.shape(variance), 1)
        normal = 0.7**0.5 * rng.normal(size=shape) + 0.3**0.5 * rng.normal(size=(*shape[:-1], 3))
        returns = normal * np.sqrt(3 * np.reshape(variance, shape) / rng.chisquare(5, shape))
        yield returns, variance
        variance = 0.03 + 0.12 * (returns**2).mean(-1) + 0.85 * variance


@cache
def market():
    """A fourth stock follows the first, by a correlation that swings. Also gives the first three's deviations."""
    rng = np.random.default_rng(0)
    returns, variances = map(np.array, zip(*garch(1.0, 2500, rng)))
    swing = 0.9 * np.sin(np.arange(2500) / 60)
    fourth = swing * returns[:, 0] + np.sqrt((1 - swing**2) * variances) * rng.normal(size=2500)
    dates = pd.bdate_range("2010-01-04", periods=2500, name="date")
    return pd.DataFrame(np.c_[returns, fourth], dates, list("abcd")), np.sqrt(variances)


@cache
def shop():
    """Visits with a weekly rhythm, a level that wanders and a known promotion, beside rain and a state that lasts."""
    rng, days = np.random.default_rng(1), pd.date_range("2020-01-06", periods=1100)
    promotion, level = rng.random(1100) < 0.2, 6 + np.cumsum(rng.normal(0, 0.02, 1100))
    usual = np.exp(level + 0.6 * (np.arange(1100) % 7 == 5) + 0.4 * promotion)
    wet = np.cumsum(rng.random(1100) < 0.08) % 2 == 1
    columns = {"visits": (usual * np.exp(0.04 * rng.standard_t(5, 1100))).round().astype(int), "promotion": promotion}
    columns |= {"rain": (wet * rng.exponential(5, 1100)).round(1), "sky": np.where(wet, "grey", "blue")}
    return pd.DataFrame({"date": days, **columns}), usual


@cache
def trained(name):
    if name == "shop":
        return tp.train(shop()[0][:800], input="promotion", **QUICK)
    return tp.train(market()[0][:1500], **QUICK)


def true_quantile(deviations, level=0.01):
    return deviations * stats.t(5).ppf(level) * 0.6**0.5


def test_quantiles_follow_the_volatility():
    (days, deviations), run = market(), trained("market")
    found = run.predict(days, quantiles=0.01, above=-2)[1500:]
    ratios = found["a_q0.01"] / true_quantile(deviations[1500:])
    assert 0.85 < ratios.median() < 1.15 and np.log(ratios).std() < 0.6 * np.log(deviations).std()
    chances = stats.t(5).sf(-2 / deviations[1500:] / 0.6**0.5)
    assert np.abs(found["a_above_-2"] - chances).mean() < 0.01


def test_an_ordinary_day_in_a_crisis_is_no_anomaly():
    (days, deviations), run = market(), trained("market")
    flagged = run.score(days).p_value <= 0.05
    assert flagged[deviations > np.quantile(deviations, 0.9)].mean() < 0.12 and 0.01 < flagged[1500:].mean() < 0.1


@pytest.mark.parametrize("name", ["market", "shop"])
def test_the_future_changes_nothing_before_it(name):
    run, days = trained(name), (market()[0].reset_index() if name == "market" else shop()[0])[:130].copy()
    days.iloc[[40, 90, 110], 1] = np.nan
    changed = days.copy()
    changed.iloc[100:, 1] = 7 * changed.iloc[100:, 1] + 1
    for verb in run.log_prob, run.score, run.explain, run.impute, run.predict, run.encode, run.reconstruct:
        first, second = (pd.DataFrame(verb(each)) for each in (days, changed))
        pd.testing.assert_frame_equal(first[:100], second[:100], rtol=1e-4, atol=1e-5)
        assert not first[101:].equals(second[101:])
    first, second = (run.predict(each)[:101] for each in (days, changed))  # Nor does a row's own value.
    pd.testing.assert_frame_equal(first, second, rtol=1e-4, atol=1e-5)
    with pytest.warns(UserWarning):
        first, second = (run.backtest(each, start=days.date[80]).table["quantile"][:21] for each in (days, changed))
    np.testing.assert_allclose(first, second, rtol=1e-5)


def test_held_out_rows_are_the_last_and_have_no_say():
    days = market()[0][:300]
    changed = days.copy()
    changed[270:] *= 5
    first, second = (tp.train(each, time="date", epochs=1, hidden=8) for each in (days, changed))
    assert first.history.loss[0] == second.history.loss[0]
    assert first.history.validation_loss[0] < second.history.validation_loss[0] - 1


@pytest.mark.parametrize("name, column, values", [("market", "d", np.arange(-8, 8, 0.25)), ("shop", "visits", None)])
def test_log_prob_is_a_probability(name, column, values):
    run, days = trained(name), (market()[0].reset_index() if name == "market" else shop()[0])[:40].copy()
    values = np.arange(100, 1100, 12) if values is None else values
    days.loc[39, days.columns.difference(["date", "promotion"])] = np.nan
    densities = [np.exp(run.log_prob(days.assign(**{column: days[column].fillna(v)})).iloc[-1]) for v in values]
    assert sum(densities) * (values[1] - values[0]) == pytest.approx(1, abs=0.06)


def test_the_density_is_near_the_truth():
    (days, deviations), run = market(), trained("market")
    shape = 0.6 * (0.3 * np.eye(3) + 0.7)
    true = stats.multivariate_t(shape=shape, df=5).logpdf(days[list("abc")] / deviations[:, None]) - 3 * np.log(
        deviations
    )
    gaps = days.assign(d=days.d.where(np.arange(2500) % 5 > 0))
    assert -0.3 < (run.log_prob(gaps) - true)[1500::5].mean() < 0.05


def test_gaps_and_wrong_cells_are_judged_by_the_correlations_of_the_day():
    days, run, rows = market()[0], trained("market"), np.arange(1500, 2500, 10)
    gappy = days.copy()
    gappy.iloc[rows, 3] = np.nan
    filled, draws = run.impute(gappy), run.impute(gappy, draws=30)
    misses = (filled.d - days.d).abs().iloc[rows].mean()  # A fixed correlation, which is 0, would guess 0.
    assert filled.where(gappy.notna()).equals(gappy) and misses < 0.93 * days.d.abs().iloc[rows].mean()
    low, high = np.quantile([each.d.iloc[rows] for each in draws], [0.1, 0.9], axis=0)
    assert 0.6 < days.d.iloc[rows].between(low, high).mean() < 0.92
    wrong = days.copy()
    wrong.iloc[rows[::5], 1] += 6 * market()[1][rows[::5]]
    assert (run.explain(wrong).iloc[rows[::5]].idxmax(axis=1) == "b").mean() >= 0.9


@pytest.mark.parametrize("fault", [np.nan, 0.0, 1e4], ids=["gap", "holiday", "bad tick"])
def test_a_bad_day_does_not_poison_the_next(fault):
    for name, days, most in ("market", market()[0].reset_index()[1400:1700], 0.5), ("shop", shop()[0][700:1000], 0.1):
        column, broken = days.columns[1], days.copy()
        broken[column] = days[column].mask(days.index == days.index[280], fault * days[column].abs().median())
        clean, dirty = (trained(name).predict(each, quantiles=0.01)[f"{column}_q0.01"][281:] for each in (days, broken))
        assert np.abs(np.log(dirty / clean)).max() < most


def test_ten_day_paths_feed_their_volatility_back():
    (days, deviations), run, rng = market(), trained("market"), np.random.default_rng(2)
    for day in 1500 + np.argsort(deviations[1500:])[[50, 500, 980]]:
        true = sum(each for each, _ in garch(np.full(40_000, deviations[day] ** 2), 10, rng)).mean(1)
        paths = run.forecast(days[:day], steps=10, draws=4000)
        found = paths.groupby("draw")[list("abc")].sum().mean(axis=1).quantile(0.01)
        assert found / np.quantile(true, 0.01) == pytest.approx(1, abs=0.3)
    sizes = paths.pivot(index="draw", columns="step", values="a").abs()
    assert (
        list(paths) == ["draw", "step", *"abcd"]
        and sizes[2][sizes[1] > sizes[1].quantile(0.9)].mean() > 1.1 * sizes[2].mean()
    )


def test_a_first_step_can_be_given():
    days, run = market()[0], trained("market")
    free = run.forecast(days, draws=40_000)
    edge = free.a.quantile(0.05)
    ranged = run.forecast(days, 2, draws=2000, given={"a": (None, edge), "c": (None, 0)}).query("step == 1")
    assert ranged.a.max() <= edge and ranged.c.max() <= 0
    assert ranged.b.median() == pytest.approx(free.b[(free.a <= edge) & (free.c <= 0)].median(), rel=0.2)
    exact = run.forecast(days, draws=500, given={"a": edge})
    assert (exact.a == edge).all() and exact.b.median() == pytest.approx(0.7 * edge, rel=0.3)


def test_levels_rhythms_inputs_and_kinds_are_followed():
    (days, usual), run = shop(), trained("shop")
    found = run.predict(days, quantiles=0.5, above=0)[800:]
    assert np.abs(np.log(found["visits_q0.5"] / usual[800:])).mean() < 0.04
    was_wet = days.sky.shift()[800:] == "grey"
    for chances in found.sky_p_grey, found.rain_above_0:
        assert chances[was_wet].mean() > 0.75 and chances[~was_wet].mean() < 0.25
    planned = pd.concat([days[:1000], days[["date", "promotion"]][1000:1014]])
    paths = run.forecast(planned, steps=14, draws=300)
    assert paths.visits.dtype.kind == "i" and paths.visits.min() > 0 and paths.rain.min() == 0
    assert np.log(paths.groupby("step").visits.median() / usual[1000:1014]).std() < 0.08
    assert (paths.sky == paths.groupby("draw").sky.shift())[paths.step > 1].mean() > 0.75
    with pytest.raises(ValueError, match=r"need their inputs .*promotion"):
        run.forecast(days, steps=2)


def test_prices_are_followed_far_from_where_they_were_in_training():
    rng = np.random.default_rng(3)
    prices = (50 * np.exp(np.cumsum(0.01 * rng.standard_t(4, 2000) + 0.002 * (np.arange(2000) > 800)))).round(2)
    days = pd.DataFrame({"date": np.arange(2000), "price": prices})
    run = tp.train(days[:800], **QUICK)
    ends = run.forecast(days, draws=4000).price.quantile([0.05, 0.95])
    assert prices[-1] > 3 * prices[:800].max()
    np.testing.assert_allclose(np.log(ends / prices[-1]), 0.01 * stats.t(4).ppf([0.05, 0.95]), atol=0.006)
    with pytest.warns(UserWarning, match="take returns"):
        run.backtest(days)


def test_one_flood_does_not_multiply_the_next():
    rng = np.random.default_rng(4)
    rain = (rng.random(1500) < 0.12) * rng.exponential(20, 1500) + 0.2
    days = pd.DataFrame({"date": np.arange(1500), "flow": signal.lfilter([1], [1, -0.85], rain).round(2)})
    later = tp.train(days, **QUICK).forecast(days, steps=40, draws=500).query("step > 20").flow
    assert later.min() > 0 and 0.5 < later.quantile(0.99) / days.flow.quantile(0.99) < 2.5


def daily(values, frequency="D", **others):
    return pd.DataFrame(
        {"date": pd.date_range("2020-01-06", periods=len(values), freq=frequency), "y": values, **others}
    )


def briefly(days, **options):
    return tp.train(days, **QUICK | {"epochs": 4, "decay": 4, "hidden": 8, "compile": "off"} | options)


@pytest.mark.parametrize(
    "before, after",
    [
        (lambda rng: rng.poisson(15 * np.exp(np.sin(np.arange(600) / 40) / 2)), 0),
        (lambda rng: rng.poisson(1.5 * np.exp(np.sin(np.arange(600) / 40) / 2)), 30),
        (lambda rng: 2 + np.cumsum(0.25 * rng.choice([0, 1, -1], 600, p=[0.975, 0.02, 0.005])), 9),
        (lambda rng: 3 + np.cumsum(rng.normal(0, 0.03, 600)), -0.5),
    ],
    ids=["sales stop", "low counts grow", "a rate that rests", "a yield turns negative"],
)
def test_a_level_is_followed_out_of_its_training_range(before, after):
    values = before(np.random.default_rng(0))
    paths = briefly(daily(values)).forecast(daily(np.append(values, [after] * 150)))
    # A column that kept returning to its mean in training is still expected to go part of the way back.
    assert paths.y.median() == pytest.approx(after, rel=0.5, abs=after == 0)


def test_a_rare_input_is_learned_and_needs_one_value():
    rng, is_holiday = np.random.default_rng(0), np.arange(600) % 50 == 7
    days = daily(500 * (1 + 2 * is_holiday) * rng.lognormal(0, 0.05, 600), holiday=1.0 * is_holiday)
    run = briefly(days, input="holiday")
    np.testing.assert_allclose(run.forecast(days, given={"holiday": 1}).y.quantile([0.1, 0.9]), 1500, rtol=0.2)
    with pytest.raises(ValueError, match="needs one value"):
        run.forecast(days, given={"holiday": (0, 1)})


def test_the_timetable_is_that_of_training():
    week = np.array([2000, 1000, 1000, 1000, 500])
    days = daily(np.tile(week, 60) * np.random.default_rng(0).lognormal(0, 0.03, 300), "B")
    days = pd.concat([days, pd.DataFrame({"date": [pd.Timestamp("2020-02-01")], "y": 900.0})])  # One Saturday.
    days = days.assign(date=days.date.dt.tz_localize("Asia/Tokyo")).sort_values("date")
    run = briefly(days)
    for history in days[-10:], days.assign(date=days.date.dt.tz_convert("UTC")):
        np.testing.assert_allclose(run.forecast(history, 10).groupby("step").y.median(), np.tile(week, 2), rtol=0.1)
    with pytest.raises(ValueError, match="7 times as far apart"):
        run.forecast(days[::5])


@pytest.mark.parametrize("seed", range(4))
def test_independent_rows_are_left_alone(seed):
    rng = np.random.default_rng(seed)
    count = [100, 400, 1000, 2000][seed]
    table = pd.DataFrame(rng.standard_t(2 + seed, (count, 3)) @ rng.normal(size=(3, 3)), columns=list("abc"))
    table = table.assign(size=rng.lognormal(0, 2, count), n=rng.poisson(1, count), kind=rng.choice(list("xyz"), count))
    run = tp.train(table.assign(date=pd.date_range("2020", periods=count)), time="date", epochs=1, hidden=8)
    assert "no dependence on their past" in run.summary()


def test_independent_rows_keep_their_rules():
    parts = np.random.default_rng(0).lognormal(3, 1, (2, 300)).round(2)
    days = daily(parts.sum(0).round(2), a=parts[0], b=parts[1])
    run = briefly(days)
    paths = run.forecast(days, steps=2, draws=50, given={"a": (10, 20)})
    np.testing.assert_allclose(paths.y, paths.a + paths.b)
    np.testing.assert_allclose(run.impute(days.assign(a=np.nan)).a, days.a)
    assert run.predict(days).notna().all(axis=None) and run.backtest(days).days == 30


def test_backtest():
    (days, deviations), run = market(), trained("market")
    test = run.backtest(days, weights={"a": 2.0})
    assert test.table.index.equals(days.index[1500:]) and np.allclose(test.table.actual, 2 * days.a[1500:])
    assert (test.table["quantile"] / true_quantile(2 * deviations[1500:])).median() == pytest.approx(1, abs=0.15)
    beyond = stats.t(5).expect(ub=stats.t(5).ppf(0.01), conditional=True) / stats.t(5).ppf(0.01)
    assert (test.table.shortfall / test.table["quantile"]).median() == pytest.approx(beyond, abs=0.15)
    assert test.pinball < test.historical_pinball and test.historical[0] == np.quantile(2 * days.a[1250:1500], 0.01)
    upper = run.backtest(days, start=days.index[1500], level=0.95)
    assert np.allclose(upper.table.actual, days[1500:].mean(axis=1)) and 30 < upper.breaches < 75
    respelt = days[1400:1530].rename_axis("Date").reset_index()
    assert run.backtest(respelt).table.index.equals(days.index[1500:1530])


def test_the_tests_of_breaches_agree_with_g_tests():
    flags = np.isin(np.arange(255), [10, 11, 12, 100, 150, 200, 201])
    table = pd.DataFrame({"actual": -2.0 * flags, "quantile": -1.0, "shortfall": -2.0})
    test = tp.Backtest(table, 0.01, np.full(255, -1.0), np.arange(255))
    assert test.kupiec == pytest.approx(stats.power_divergence([7, 248], [2.55, 252.45], lambda_=0).pvalue)
    assert test.christoffersen == pytest.approx(stats.chi2_contingency([[243, 4], [4, 3]], False, 0).pvalue)
    assert test.pinball == pytest.approx((7 * 0.99 + 248 * 0.01) / 255)


def test_the_order_of_rows_does_not_matter_and_a_run_resumes():
    days, options = shop()[0][:200], {"time": "date", "hidden": 8, "decay": 3, "warmup": 0}
    first = tp.train(days, epochs=2, **options)
    tp.train(days[::-1], epochs=1, out="run", **options)
    assert_same_run(first, second := tp.train(days, epochs=2, out="run", resume=True))
    pd.testing.assert_series_equal(first.log_prob(days), tp.load("run").log_prob(days[::-1])[::-1])
    assert second.check(days).worst in days


def test_commands(cli):
    days = market()[0][:400]
    days[:300].to_csv("past.csv"), days.to_csv("all.csv")
    assert "volatility" in cli("train", "past.csv", "--time", "date", "--epochs", "1", "--hidden", "8", "--out", "run")
    cli("forecast", "run", "all.csv", "--steps", "3", "--draws", "5", "--given", "a<-1", "-o", "paths.csv")
    paths = pd.read_csv("paths.csv")
    assert paths.step.tolist() == [1, 2, 3] * 5 and paths.a[::3].max() < -1
    printed = cli("backtest", "run", "all.csv", "--start", "2011-04-01", "--hold", "b=1", "-o", "days.csv")
    assert "Kupiec" in printed and Path("days.png").exists() and not list(Path("run").glob("backtest*"))
    np.testing.assert_allclose(pd.read_csv("days.csv", index_col="date").actual, days.b["2011-04-01":])


@pytest.mark.parametrize(
    "ask, message",
    [
        (lambda run, days: tp.train(days.iloc[[*range(99), 5]], time="date"), "rows 6 and 100: the time 'date' is rep"),
        (lambda run, days: tp.train(days[:30], time="date"), "too short"),
        (lambda run, days: tp.train(days.assign(g=np.arange(2500) % 9), time="date", group="g"), "--group"),
        (lambda run, days: tp.train(days.assign(t="soon"), time="t"), "row 1.*soon"),
        (lambda run, days: run.score(days[:3]), "too short"),
        (lambda run, days: run.score(days.reset_index(drop=True)), "cannot take the time from 'date'"),
        (lambda run, days: tp.train(days.assign(a=days.a[-99:]), time="date"), "'a' begins too late"),
        (lambda run, days: run.backtest(days, weights={"a": "x"}), "the weight of 'a' must be a number"),
        (lambda run, days: run.backtest(days.assign(a=np.inf)), "infinite"),
        (lambda run, days: run.sample(5), "use forecast"),
        (lambda run, days: run.backtest(days, start="2001-01-01"), "too short"),
        (lambda run, days: run.backtest(days, start="2031-01-01"), "no day from 2031"),
        (lambda run, days: run.backtest(days, weights=[1, 2]), "4 columns, and 2 weights"),
        (lambda run, days: tp.train(days[:50], epochs=1).forecast(days), "trained with --time"),
    ],
)
def test_bad_input(ask, message):
    with pytest.raises(ValueError, match=message):
        ask(trained("market"), market()[0])

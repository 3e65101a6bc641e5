"""Every verb on tables with rules, gaps and dates, against the programs that made the tables."""

import numpy as np
import pandas as pd
import pytest

import pyro_tprior as tp

pytestmark = pytest.mark.filterwarnings("ignore:training has not converged")
RULES = ["town -> region", "total == rent + food", "mortgage does not apply where tenure is 'tenant'", "paid <= total"]


def bills(count, seed):
    rng = np.random.default_rng(seed)
    town, tenure = rng.integers(0, 12, count), rng.choice(["tenant", "owner"], count)
    rent, food = (rng.lognormal(4, 0.6, (2, count)) * (rng.random((2, count)) < [[1], [0.7]])).round(2)
    return pd.DataFrame(
        {
            "town": [f"t{each}" for each in town],
            "region": [f"r{each // 4}" for each in town],
            "rent": rent,
            "food": food,
            "total": (total := (rent + food).round(2)),
            "paid": (total * np.where(rng.random(count) < 0.6, 1, rng.random(count))).round(2),
            "tenure": tenure,
            "mortgage": np.where(tenure == "owner", rng.lognormal(11, 0.5, count).round(), np.nan),
            "income": np.where(rng.random(count) < np.where(rent > 70, 0.6, 0.05), np.nan, rng.normal(90, 9, count)),
            "age": np.where(rng.random(count) < 0.1, np.nan, rng.integers(18, 80, count)),
        }
    )


def assert_kept(rows):
    np.testing.assert_allclose(rows.total, rows.rent + rows.food, atol=1e-6)
    assert (rows.paid <= rows.total).all() and (rows[["rent", "food", "paid"]] >= 0).all(axis=None)
    assert (rows.town.str[1:].astype(int) // 4 == rows.region.str[1:].astype(int)).all()
    assert rows.mortgage[rows.tenure == "tenant"].isna().all()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    tp.train(bills(1500, 0), device="cpu").save(path := tmp_path_factory.mktemp("bills") / "run")
    return tp.load(path, device="cpu")


def test_samples_keep_the_rules_and_have_the_gaps(run):
    assert run.rules == RULES and all(text in run.summary() for text in RULES)
    assert_kept(new := run.sample(4000))
    assert abs((new.paid == new.total).mean() - 0.6) < 0.06 and abs((new.tenure == "tenant").mean() - 0.5) < 0.05
    assert new.mortgage[new.tenure == "owner"].notna().all() and abs(new.age.isna().mean() - 0.1) < 0.03
    assert new.income[new.rent > 70].isna().mean() > 0.4 and new.income[new.rent <= 70].isna().mean() < 0.15
    whole = run.sample(2000, complete=True)
    assert whole.notna().all(axis=None) and abs((whole.rent > 70).mean() - (new.rent > 70).mean()) < 0.05
    assert run.sample(50, given={"region": "r1"}, complete=True).notna().all(axis=None)


@pytest.mark.parametrize(
    "given, query",
    [
        ({"paid": (150, None)}, "paid >= 150"),
        ({"paid": (100, None), "total": (None, 130)}, "paid >= 100 and total <= 130"),
        ({"mortgage": (1e5, None)}, "mortgage >= 1e5"),
        ({"region": "r1", "town": ["t0", "t4"]}, "town == 't4'"),
    ],
)
def test_conditions_on_the_columns_of_rules(run, given, query):
    assert run.probability(given) == pytest.approx(bills(50_000, 1).eval(query).mean(), rel=0.25)
    assert_kept(new := run.sample(200, given=given))
    assert new.eval(query).all()


@pytest.mark.parametrize(
    "given, rule",
    [
        ({"paid": 200, "total": 100}, 3),
        ({"paid": (200, None), "total": 100}, 3),
        ({"total": 10, "rent": 50}, 1),
        ({"town": "t0", "region": "r2"}, 0),
        ({"tenure": "tenant", "mortgage": 1e5}, 2),
    ],
)
def test_a_condition_that_contradicts_a_rule_is_refused(run, given, rule):
    with pytest.raises(ValueError, match="1,350 training rows") as error:
        run.sample(5, given=given)
    assert RULES[rule] in str(error.value)


def test_imputations_keep_and_solve_the_rules(run):
    rows = bills(600, 2)
    for name in "rent", "food", "total":
        np.testing.assert_allclose(run.impute(rows.assign(**{name: np.nan}))[name], rows[name], atol=1e-9)
    gappy = rows.mask(np.random.default_rng(0).random(rows.shape) < 0.3)
    for filled in run.impute(gappy), *run.impute(gappy, draws=2):
        assert filled.drop(columns="mortgage").notna().all(axis=None) and filled[gappy.notna()].equals(gappy)
        assert_kept(filled)
        assert (filled.mortgage.isna() == (filled.tenure == "tenant")).all()
    assert run.impute(gappy, complete=True).notna().all(axis=None)


def test_predictions_keep_the_rules_and_do_not_see_their_target(run):
    rows = bills(300, 3)
    np.testing.assert_allclose(run.predict(rows, target="total").total_mean, rows.total)
    assert (run.predict(rows, target="region").region == rows.region).all()
    assert (run.predict(rows, target="mortgage").mortgage_mean.isna() == (rows.tenure == "tenant")).all()
    paid = run.predict(rows, target="paid", quantiles=[0.1, 0.99], above=[100])
    assert paid.equals(run.predict(rows.assign(paid=0.0), target="paid", quantiles=[0.1, 0.99], above=[100]))
    assert (paid["paid_q0.99"] == rows.total).all() and abs((paid.paid_mean / rows.total).mean() - 0.8) < 0.05
    exact = np.where(rows.total > 100, 0.6 + 0.4 * (1 - 100 / rows.total), 0)
    assert np.abs(paid.paid_above_100 - exact).mean() < 0.04


def test_log_prob_adds_up_to_one_over_a_column_under_a_rule(run):
    row = bills(1, 4).assign(rent=30.0, food=20.0, total=50.0, paid=20.0)
    cents = np.arange(1, 5001) / 100
    chances = np.exp(run.log_prob(row.loc[[0] * 5000].assign(paid=cents)) - run.log_prob(row.assign(paid=np.nan))[0])
    assert chances[:-1].sum() / 100 + chances.iloc[-1] == pytest.approx(1, abs=0.1)  # Equality has a mass.
    assert run.log_prob(row)[0] == pytest.approx(run.log_prob(row.assign(total=np.nan, region=None))[0])


def test_a_broken_rule_is_flagged_explained_and_reported(run):
    rows = bills(300, 5)
    rows.loc[0, "food"] += 0.05
    rows.loc[1, ["town", "region"]] = "t0", "r2"
    rows.loc[2, "paid"] = rows.total[2] + 0.01
    rows.loc[3, ["tenure", "mortgage"]] = "tenant", 6e4
    p_values = run.score(rows).p_value
    assert p_values[:4].max() < 1e-3 and p_values[:4].max() < p_values[4:].min()
    assert all(name in RULES[rule] for name, rule in zip(run.explain(rows[:4]).idxmax(axis=1), [1, 0, 3, 2]))
    check = run.check(rows)
    assert check.rules == dict.fromkeys(RULES, (1, 0)) and f"{RULES[0]}: broken by 1 real" in str(check)


def test_targets_keep_rules_with_their_inputs():
    rows = bills(400, 6)[["rent", "food", "total", "paid"]]
    run = tp.train(rows, target=["food", "paid"], epochs=3)
    filled = run.impute(rows[["rent", "total"]], draws=1)[0]
    np.testing.assert_allclose(filled.food, rows.food, atol=1e-9)
    assert (filled.paid <= filled.total).all() and filled.paid.nunique() > 300 and (filled.paid != rows.paid).any()


@pytest.fixture(scope="module")
def orders():
    rng = np.random.default_rng(7)
    placed = pd.bdate_range("2022-01-03", periods=300)[np.sort(rng.integers(0, 300, 900))]
    placed += pd.to_timedelta(rng.integers(9 * 60, 17 * 60, 900), "min")
    sent = placed.normalize() + pd.to_timedelta(rng.choice([7, 14], 900), "D") + pd.Timedelta(hours=18)
    meter, price = rng.exponential(9, 900).cumsum().round(1), rng.lognormal(3, 0.3, 900).round(2)
    table = pd.DataFrame({"placed": placed, "sent": sent, "meter": meter, "price": price})
    return table, tp.train(table[:600], epochs=40, device="cpu")


def test_dates_keep_their_weekdays_and_hours(orders):
    _, run = orders
    for new in run.sample(2000), run.sample(300, given={"placed": ("2022-03-01", "2022-03-31")}):
        assert (new.placed.dt.day_of_week < 5).mean() > 0.99 and new.placed.dt.hour.between(9, 16).mean() > 0.97
        assert (new.sent.dt.hour == 18).all() and (new.sent - new.placed).dt.days.isin([7, 14]).all()


def test_later_dates_and_counters_are_no_anomalies(orders):
    table, run = orders
    later = table[600:].copy()
    later.loc[899, "sent"] += pd.Timedelta(days=280)
    later.loc[898, "price"] *= 20
    p_values = run.score(later).p_value
    assert (p_values <= 0.05).mean() < 0.12 and set(p_values.nsmallest(2).index) == {898, 899}
    assert list(run.explain(later[-2:]).idxmax(axis=1)) == ["price", "sent"]


def test_the_command_line(cli, cli_error):
    bills(300, 8).to_csv("bills.csv", index=False)
    options = "--rule", "age <= 79", "--ignore-rule", "town -> region", "--epochs", 1, "--out", "run"
    printed = cli("train", "bills.csv", *options)
    assert "age <= 79" in printed and RULES[1] in printed and "->" not in printed
    cli("sample", "run", "-n", 2000, "--complete", "-o", "new.csv")
    assert (new := pd.read_csv("new.csv")).notna().all(axis=None) and new.age.max() <= 79
    assert "break the rule 'paid == total'" in cli_error("train", "bills.csv", "--rule", "paid == total")
    assert "--rule does not apply" in cli_error("train", "bills.csv", "--rule", "age > 0", "--likelihood", "normal")

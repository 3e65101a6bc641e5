"""p-values keep their promise when rows are not independent, and on small tables."""

import numpy as np
import pandas as pd
import pytest

import pyro_tprior as tp

QUICK = {"epochs": 30, "decay": 30, "hidden": 32}


def panel(members, seed):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(members, 6)).repeat(10, 0) + 0.05 * rng.normal(size=(10 * members, 6))
    return pd.DataFrame(rows).add_prefix("c").assign(member=[f"m{seed}-{row // 10}" for row in range(len(rows))])


def test_new_members_of_a_panel_are_not_flagged(cli_error):
    run = tp.train(panel(160, 0), group="member", out="run", **QUICK)
    assert "400 validation rows" in run.summary() and set(run.sample(50).member).isdisjoint(panel(160, 0).member)
    assert 0.005 < (run.score(panel(300, 1), 1).p_value <= 0.1).mean() < 0.2
    assert run.evaluate(panel(160, 0))["rows"] == 1600 and run.check(panel(160, 0)).copying is not None
    panel(3, 0).to_csv("few.csv", index=False)
    assert "'member' has 3" in cli_error("train", "few.csv", "--group", "member")
    assert "'membr'" in cli_error("train", "few.csv", "--group", "membr")


def test_copies_of_training_rows_raise_no_false_alarms():
    rng = np.random.default_rng(0)
    run = tp.train(np.tile(rng.lognormal(size=(200, 4)), (8, 1)), **QUICK)
    assert (run.score(rng.lognormal(size=(2000, 4)), 1)[:, 2] <= 0.01).mean() < 0.03


def test_p_values_go_on_falling_past_the_held_out_rows():
    rng, flagged = np.random.default_rng(0), []
    for _ in range(5):
        run = tp.train(rng.standard_t(4, (300, 3)), epochs=3)
        flagged.append((run.score(rng.standard_t(4, (2000, 3)), 1)[:, 2] <= 0.01).mean())
        far = run.score(np.array([[1e3, 0, 0], [1e6, 0, 0], [1e9, 0, 0]]))[:, 2]
        assert 0.01 > far[0] > far[1] > far[2] > 0
    assert np.mean(flagged) == pytest.approx(0.01, abs=0.015)


def test_among_independent_columns_the_strangest_rows_are_the_extreme_ones():
    rows = np.random.default_rng(0).standard_t(5, (3000, 3))
    scores = tp.train(rows[:1000], hidden=16, epochs=15, decay=15).anomaly_score(rows[1000:])
    sizes = np.abs(rows[1000:]).max(1)
    assert sizes[np.argsort(-scores)[:10]].min() > np.quantile(sizes, 0.9)

"""compare and reproduce, in tiny versions, and their statistics."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

from pyro_tprior.compare import compare, jobs, statistics
from pyro_tprior.data import Dataset


def test_paired_tests_and_intervals_equal_scipys():
    first, second = np.random.randn(2, 6)
    expected = stats.ttest_rel(first, second)
    assert statistics.paired_p(first - second, 0) == pytest.approx(expected.pvalue)
    assert 2 * statistics.half_interval(first - second, 0) == pytest.approx(np.ptp(expected.confidence_interval()))
    corrected = expected.statistic / np.sqrt(1 + 6 * 0.25)
    assert statistics.paired_p(first - second, 0.25) == pytest.approx(2 * stats.t(5).sf(abs(corrected)))


def test_holm_by_hand():
    np.testing.assert_allclose(statistics.holm(np.array([0.01, 0.04, 0.03, 0.005])), [0.03, 0.06, 0.06, 0.02])


def test_a_winner_is_named_only_on_evidence():
    def verdict(shift, seeds=6):
        return statistics.verdict(
            statistics.pairwise(pd.DataFrame(np.random.randn(seeds, 3) + shift, columns=list("abc")), -1, 0)
        )

    assert verdict([0, -10, 0]).startswith("the winner is b")
    assert verdict([0, -10, 0], seeds=1).startswith("no winner")
    assert sum(verdict(0).startswith("the winner") for _ in range(100)) <= 5


@pytest.mark.parametrize("device, free_gb, workers", [("cpu", 1, 16), ("cuda", 1, 1), ("cuda", 9, 2), ("cuda", 99, 16)])
def test_workers_are_as_many_as_a_gpu_has_room_for(device, free_gb, workers, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 16)
    monkeypatch.setattr(jobs, "choose_device", torch.device)
    monkeypatch.setattr(jobs, "available_memory", lambda device: free_gb * 10**9)
    assert jobs.default_workers(jobs.Job({}, {"device": device}, None, None)) == workers


def test_compare_runs_in_workers_and_resumes(rows, cli, cli_error, monkeypatch):
    pd.DataFrame(rows, columns=list("abcd")).assign(label=1).to_csv("t.csv", index=False)
    command = ["compare", "t.csv", "--exclude", "label", "--epochs", 1, "--df", "amortized", "--out", "out"]
    summary = cli(*command, "--seeds", 2, "--workers", 2)
    assert re.search(r"batch-st .*± .*\| n/a", summary) and Path("out/comparison.png").exists()
    before, trained, train = pd.read_csv("out/results.csv"), [], jobs.train
    monkeypatch.setattr(
        jobs, "train", lambda data, **options: trained.append(options["seed"]) or train(data, **options)
    )
    cli(*command, "--seeds", 3)
    assert trained == [2] * 5
    pd.testing.assert_frame_equal(pd.read_csv("out/results.csv")[:10], before)
    assert "other lr" in cli_error(*command, "--lr", 0.1)


def test_compare_refuses_a_single_seed():
    with pytest.raises(TypeError, match="seeds, not seed"):
        compare(out="out", seed=3)


def test_reproduce_ovals(cli):
    tables = cli("reproduce", "ovals", "--epochs", 1, "--seeds", 1, "--sensitivity", "--out", "out")
    assert "decoder noise 1" in tables and all(Path(f"out/figure-{number}.png").exists() for number in (2, 3, 4))
    records = [json.loads(line) for line in Path("out/results.jsonl").read_text().splitlines()]
    sizes = {(r["request"]["bias"], r["measures"]["parameters"]) for r in records if "sigma" in r["name"]}
    assert sizes == {(True, 18), (False, 12)}
    left_to_defaults = {name for record in records for name, value in record["resolved"].items() if value is not None}
    assert left_to_defaults - {"show_data"} == {
        "prior"
    }  # The name of the class that stands for the second reading of σ.


def test_reproduce_omniglot(cli, monkeypatch):
    train, test = (Dataset.from_array("omniglot", (np.random.rand(n, 12, 12) > 0.1).astype(np.uint8)) for n in (40, 20))
    train.test = test
    monkeypatch.setattr("pyro_tprior.data.omniglot.load_omniglot", lambda data_dir: train)
    tables = cli("reproduce", "omniglot", "--epochs", 1, "--seeds", 2, "--out", "out")
    assert re.findall(r"\| (50|51|75|350|351) +\| [\d.]+ ±", tables) == ["50", "350", "51", "351", "75"]
    assert "a blank page" in tables and "Wilcoxon" in tables and Path("out/figure-5.png").exists()

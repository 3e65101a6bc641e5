"""What fewer than three rows, or groups, hold is neither saved nor sampled."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import pyro_tprior as tp

SECRET = 1234567.89


def saved_text(folder="run"):
    return b"".join(file.read_bytes() for file in Path(folder).iterdir() if file.suffix != ".png")


def saved_numbers(run):
    """Those of the schema and of the detector."""
    numbers = []
    json.loads(json.dumps(run.schema.kinds), parse_float=lambda text: numbers.append(float(text)))
    fitted = run._trained.fitted.tensors().values()
    return np.concatenate([numbers, *(each.double().flatten().numpy() for each in fitted)])


def visits(rng, count=600):
    return pd.DataFrame(
        {
            "patient": np.arange(count) // 6,
            "ward": rng.choice(["north", "south"], count),
            "fee": rng.lognormal(4, 0.5, count).round(2),
            "days": rng.normal(size=count),
        }
    )


@pytest.mark.parametrize("holder", ["one row", "two rows", "copies of a row", "one group"])
@pytest.mark.parametrize("dtype", ["str", "category"])
def test_a_rare_level_and_a_rare_extreme_stay_out(holder, dtype):
    table = visits(np.random.default_rng(0))
    rows = {"one row": [0], "two rows": [0, 50]}.get(holder, range(6))
    table.loc[rows, ["ward", "fee"]] = "ask jo@example.org", SECRET
    if holder == "copies of a row":
        table.loc[rows, "days"] = 0.123
    options = {"group": "patient"} if holder == "one group" else {"exclude": "patient"}
    run = tp.train(table := table.astype({"ward": dtype}), epochs=1, validation=0, out="run", **options)
    new = run.sample(20_000)
    assert b"example.org" not in saved_text() and set(new.ward) == {"north", "south", "(rare)"}
    assert not np.isclose(saved_numbers(run), SECRET, rtol=1e-3).any() and not (new.fee == SECRET).any()
    gappy = table.assign(ward=table.ward.where(table.index % 2 == 0))
    for filled in run.impute(gappy), *run.impute(gappy, draws=5):
        assert set(filled.ward[1::2]) <= {"north", "south"} and filled.ward[0] == "ask jo@example.org"
    assert len(tp.train(table, out="run", resume=True, epochs=2).history) == 2


def test_the_detector_does_not_change_with_an_extreme():
    table, fits = visits(np.random.default_rng(1)).drop(columns="patient"), []
    for extreme in 1e4, 1e7:
        table.loc[3, "fee"] = extreme
        detector = tp.train(table, epochs=1, validation=0)._trained.fitted.detector
        fits.append(detector.distances.tensors())
    torch.testing.assert_close(*fits)


@pytest.mark.parametrize("distinct, copies", [(200, 12), (20, 100)])
def test_no_cluster_centre_is_a_row(distinct, copies):
    rows = np.random.default_rng(2).lognormal(size=(distinct, 3))
    distances = tp.train(np.tile(rows, (copies, 1)), epochs=1)._trained.fitted.detector.distances
    assert torch.cdist(distances.clusters.centres, distances.standardiser(torch.from_numpy(rows))).min() > 1e-3


def test_text_that_only_repeats_because_its_rows_do_is_carried():
    table = visits(np.random.default_rng(3), 60).assign(note=[f"call jo{i}@example.org" for i in range(60)])
    run = tp.train(pd.concat([table] * 5), epochs=1, out="run")
    assert run.schema.carried == {"patient": "id", "note": "no level has three rows"}
    assert b"example.org" not in saved_text()

"""Samples get fresh ids in the shape of the real ones, and codes that repeat are categories."""

import json
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import pyro_tprior as tp
from pyro_tprior.data import read
from pyro_tprior.data.io import id_shapes

RANDOM = np.random.default_rng(0)


def numbers(low, high, count=300):
    return low + RANDOM.choice(high - low, count, replace=False)


@pytest.mark.parametrize(
    ("real", "pattern"),
    [
        (range(5000, 5800), r"[1-9]\d{3}"),
        (range(1, 1001), r"[1-9]\d{3}"),
        (numbers(10**15, 10**16), r"[1-9]\d{15}"),
        (numbers(10**4, 10**5), r"[1-9]\d{4}"),
        ([f"C{each:05}" for each in range(800)], r"C\d{5}"),
        ([f"user_{each}" for each in range(1, 300)], r"user_\d{3}"),
        ([f"INV-2023-{each:04}/A" for each in numbers(0, 1500)], r"INV-2023-\d{4}/A"),
        ([f"{'AKX'[each % 3]}{each // 100}-{each % 100:02}" for each in numbers(10**5, 10**6)], r"[AKX]\d{4}-\d\d"),
        (
            [str(uuid.UUID(bytes=RANDOM.bytes(16), version=4)) for _ in range(300)],
            r"[\da-f]{8}-[\da-f]{4}-4[\da-f]{3}-[89ab][\da-f]{3}-[\da-f]{12}",
        ),
    ],
)
def test_fresh_ids_have_the_shape_and_are_never_real(real, pattern):
    real = list(map(str, real))
    assert id_shapes.look_like_codes(pa.array(real))
    shape = json.loads(json.dumps(id_shapes.describe(pa.array(real))))
    assert id_shapes.fresh(shape, 500, RANDOM).to_pandas().str.fullmatch(pattern).all()
    many = set(id_shapes.fresh(shape, 20_000, RANDOM).to_pylist())
    assert len(many) == 20_000 and many.isdisjoint(real)


@pytest.mark.parametrize("real", [["ann"], ["ann-1", "ann-2"], ["7"], list("0123456789"), ["é", "-", "x y"]])
def test_a_few_odd_ids_are_not_given_away(real):
    shape = id_shapes.describe(pa.array(real))
    many = set(id_shapes.fresh(shape, 3000, RANDOM).to_pylist())
    assert len(many) == 3000 and many.isdisjoint(real) and "ann" not in "".join(shape["mask"][:3])


def test_codes_are_categories_unless_few_rows_hold_each():
    codes = numbers(10**4, 10**5, 200)
    frame = pd.DataFrame(
        {
            "supplier_id": codes[RANDOM.integers(0, 60, 600)],
            "patient_no": codes.repeat(3),
            "visitor": [f"P{each}" for each in codes.repeat(3)],
            "area": RANDOM.choice(["01067", "04109", "99084"], 600),
            "subject": [f"{each}{'' if each % 5 else 'a'}" for each in codes[:20].repeat(30)],
            "index": codes.repeat(3),
            "name": [f"person {each} of this town" for each in RANDOM.permutation(600)],
        }
    )
    frame.to_csv("t.csv", index=False)
    for source in frame, "t.csv":
        data = read(source, categories=True)
        assert list(data.levels) == ["supplier_id", "area"] and data.levels["area"] == ["01067", "04109", "99084"]
        assert list(data.ids) == ["patient_no", "visitor", "subject"] and data.carried["name"] == "text"
        assert np.array(data.levels["supplier_id"], int)[data.values[:, 0].astype(int)].tolist() == list(
            frame.supplier_id
        )
    assert list(read(frame, categories=True, declared={"area": "id", "visitor": "carry"}).ids)[1] == "area"
    assert not read(frame).ids


def test_samples_have_ids_in_their_place_and_the_run_has_none():
    frame = pd.DataFrame(
        {
            "x": RANDOM.normal(size=100),
            "id": np.arange(100, dtype="int8"),
            "note": [f"a note that is {'very ' * each}long" for each in range(100)],
            "case": [f"K-{each}" for each in numbers(10**6, 10**7, 100)],
            "y": RANDOM.normal(size=100),
        }
    )
    tp.train(frame, epochs=1, compile="off", out="run")
    run, saved = tp.load("run"), b"".join(file.read_bytes() for file in Path("run").iterdir())
    assert not any(case[2:].encode() in saved for case in frame.case)
    with pytest.warns(UserWarning, match="samples leave out free text.*note"):
        few, many = run.sample(15), run.sample(500, given={"x": 0.5})
        run.sample(15, out="new.parquet"), run.sample(15, out="new.npy")
    assert few.dtypes.equals(frame.drop(columns="note").dtypes) and few.equals(pd.read_parquet("new.parquet"))
    assert many.id.is_unique and many.id.min() >= 100 and many.case.is_unique and not many.case.isin(frame.case).any()
    assert np.array_equal(np.load("new.npy"), few[["x", "y"]]) and list(run.decode(np.zeros((1, 2)))) == ["x", "y"]

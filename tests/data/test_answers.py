"""A result goes back to the user with no observed cell changed, and no value squeezed into a type."""

import datetime
import json
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import parquet

from pyro_tprior.data import Schema, read
from pyro_tprior.data.features import group_codes
from pyro_tprior.data.io.levels import PLACEHOLDER
from pyro_tprior.data.io.result import Result
from pyro_tprior.data.io.writing import write, write_draws

pytestmark = pytest.mark.filterwarnings("ignore:took")
WORDS = ["none", "None", "NONE", "nil", "?", "-", ".", "full", "Full ", "basic", "1", "01", "1.0", "true", "x y"]


def schema_of(source, **options):
    data = read(source, categories=True, **options)
    return Schema.fit(data, np.arange(len(data)), "none")


def imputed(source, schema, guess):
    """A result from a model that answers `guess` for every cell, observed or not."""
    data = read(source, schema)
    values = np.broadcast_to(np.asarray(guess, float), data.values.shape)
    return Result(values, data.columns, data.shape, data, None, schema.levels, schema.types, fills_gaps=True)


def new_rows(schema, values, **facts):
    types = {name: each | facts for name, each in schema.types.items()}
    return Result(np.array(values, float), schema.columns, (schema.features,), None, None, schema.levels, types)


def cells_of(table):
    if isinstance(table, pd.DataFrame):
        return {name: [None if pd.isna(cell) else cell for cell in table[name].astype(object)] for name in table}
    return table.to_dict(as_series=False) if isinstance(table, pl.DataFrame) else table.to_pydict()


@pytest.mark.parametrize("seed", range(20))
def test_only_gaps_change_whatever_the_model_answers(seed):
    rng = np.random.default_rng(seed)

    def table(words):
        return pd.DataFrame(
            {
                "text": pd.Series(
                    rng.choice([*words, "word", "other", "word", "more"] + ["word"] * 9, 80), dtype="str"
                ),
                "kind": pd.Categorical(rng.choice([*words, "NA"], 80)),
                "grade": pd.Categorical(rng.choice(rng.integers(0, 9, 4), 80)),
                "flag": pd.array(rng.random(80) < 0.5, "boolean"),
                "n": pd.array(rng.integers(-100, 100, 80), "Int8"),
                "x": rng.normal(size=80).round(9),
            }
        ).mask(rng.random((80, 6)) < 0.1)

    schema = schema_of(table(rng.choice(WORDS, 6)), declared={"text": "category"} if seed % 2 else {})
    schema = replace(schema, levels=schema.levels | {"text": schema.levels["text"][seed % 3 :]})
    frame, guess = table(rng.choice(WORDS, 6)), [0, 0, 0, 1, rng.choice([7, 300]), 0.5]
    arrow = pa.Table.from_pandas(frame)
    frame.to_parquet("in.parquet")
    frame.drop(columns="kind").assign(kind="word").to_csv("in.csv", index=False)
    frame.drop(columns="kind").assign(kind="word").to_excel("in.xlsx", index=False)
    for source in frame, arrow, pl.from_arrow(arrow), "in.parquet", "in.csv", "in.xlsx":
        write(result := imputed(source, schema, guess), Path("out.parquet"))
        for found in cells_of(result.like(source)), cells_of(parquet.read_table("out.parquet")):
            for name, cells in cells_of(frame).items():
                if name != "kind" or not str(source).endswith((".csv", ".xlsx")):
                    assert None not in found[name]
                    kept = [None if old is None else new for old, new in zip(cells, found[name])]
                    assert kept == cells, (type(source), name)
            assert {new for old, new in zip(frame.n.isna(), found["n"]) if old} <= {guess[4]}


def test_a_word_is_a_gap_only_where_the_numbers_use_it_too():
    frame = pd.DataFrame({"cover": ["full", "none", "None", "none", "?"] * 6, "x": ["1.5", "2", "?"] * 10})
    schema = schema_of(frame)
    assert schema.levels == {"cover": ["full", "none"]}
    later = pd.DataFrame({"cover": ["NONE", "?", "nil", "n/a", " ", PLACEHOLDER], "x": 1.0})
    np.testing.assert_array_equal(read(later, schema).values[:, 0], [1, np.nan, 2, np.nan, np.nan, 2])
    np.testing.assert_array_equal(read(later.assign(x="nil"), schema).values[:3, 0], [1, np.nan, np.nan])
    without_none = replace(schema, levels={"cover": ["full"]})
    assert read(later, without_none).values[0, 0] == 1


def test_a_level_that_a_column_has_no_room_for():
    schema = schema_of(pd.DataFrame({"k": ["1", "many", "some"] * 4, "x": 0.5}))
    frame = pd.DataFrame({"k": pd.array([1, None], "Int64"), "x": 0.5})
    assert imputed(frame, schema, 1).like(frame).k.tolist() == [1, "many"]
    arrow = pa.Table.from_pandas(frame)
    assert imputed(arrow, schema, 0).like(arrow)["k"].to_pylist() == [1, 1]
    with pytest.raises(ValueError, match="no room for the level 'many'"):
        imputed(arrow, schema, 1).like(arrow)
    enum = pl.DataFrame({"k": pl.Series(["1", None], dtype=pl.Enum(["1"])), "x": 0.5})
    assert imputed(enum, schema, 1).like(enum)["k"].to_list() == ["1", "many"]


CATEGORIES = {
    "text": ["b", "a", "secret"],
    "integers": [5, 3, 987654],
    "floats": [0.5, 1.5, 987654.5],
    "intervals": pd.IntervalIndex.from_breaks([-0.5, 1.25, 2, 987654]),
    "spans": pd.interval_range(pd.Timestamp("2020-01-01"), periods=3, closed="left"),
    "times": pd.date_range("2020-01-01", periods=3, freq="100D", tz="Europe/Berlin"),
    "waits": pd.to_timedelta([1, 2, 987654], "s"),
    "months": pd.period_range("2020-01", periods=3, freq="M"),
    "days": [datetime.date(2020, 1, day) for day in (1, 2, 3)],
    "decimals": [Decimal("1.50"), Decimal("2.25"), Decimal("987654.00")],
}


@pytest.mark.parametrize("kind", CATEGORIES)
def test_a_categorical_is_rebuilt_from_the_levels_that_are_kept(kind):
    categories = pd.Index(CATEGORIES[kind])
    frame = pd.DataFrame({"k": pd.Categorical.from_codes([0, 1, 2] * 3, categories, ordered=True)})
    schema = schema_of(frame)
    assert schema.levels["k"][2] not in json.dumps(schema.types) and "987654" not in json.dumps(schema.types)
    pd.testing.assert_frame_equal(new_rows(schema, [[0], [1], [2]]).like(None), frame[:3])
    new = new_rows(replace(schema, levels={"k": schema.levels["k"][:2]}), [[1], [2], [np.nan]]).like(None)
    assert cells_of(new)["k"] == [categories[1], PLACEHOLDER if kind == "text" else None, None]


def test_rare_levels_and_gaps_in_new_rows():
    frame = pd.DataFrame({"word": ["a", "b"] * 4, "flag": [True, False] * 4, "k": [3, 4] * 4, "n": range(8), "x": 0.5})
    schema = schema_of(frame, declared={"k": "category"})
    result = new_rows(schema, [[0, 1, 1, 2**53, 1.5], [2, 2, 2, np.nan, np.nan], [np.nan] * 3 + [1, 2]], whole=True)
    expected = {
        "word": ["a", PLACEHOLDER, None],
        "flag": [True, None, None],
        "k": [4, None, None],
        "n": [2**53, None, 1],
        "x": [1.5, None, 2],
    }
    assert cells_of(new := result.like(None)) == expected
    assert list(map(str, new.dtypes[1:])) == ["boolean", "Int64", "Int64", "float64"]
    for name in "out.csv", "out.parquet":
        write(result, Path(name))
        np.testing.assert_array_equal(read(name, schema).values[1], [2, *[np.nan] * 4])
    assert cells_of(parquet.read_table("out.parquet")) == expected
    assert cells_of(new_rows(replace(schema, levels=schema.levels | {"word": []}), [[0] * 5]).like(None))["word"] == [
        PLACEHOLDER
    ]


@pytest.mark.parametrize(
    "cells, value, dtype",
    [
        (np.int8([1, 2]), 127, "int8"),
        (np.int8([1, 2]), 130, "int16"),
        (np.uint8([1, 2]), -1, "int16"),
        (np.uint64([1, 2]), -1, "int64"),
        (np.int64([1, 2]), 2.0**63, "float64"),
        (np.float16([1, 2.5]), 70_000, "float32"),
        (np.float16([1, 2.5]), 2049, "float64"),
        (np.float32([1, 2.5]), 1e300, "float64"),
        (pd.array([Decimal("1.5"), Decimal("2.5")], pd.ArrowDtype(pa.decimal128(2, 1))), 130, "decimal128(38, 1)"),
        ([Decimal("1.5"), Decimal("2.5")], 1.25, "float64"),
    ],
)
def test_a_type_widens_to_hold_a_value(cells, value, dtype):
    result = new_rows(schema_of(pd.DataFrame({"v": cells})), [[1], [value]], whole=True, exact=True)
    assert (new := result.like(None)).v.tolist() == [1, value] and str(new.v.dtype).startswith(dtype)
    write(result, Path("out.parquet"))
    assert parquet.read_table("out.parquet")["v"].to_pylist() == [1, value]


def test_a_later_draw_may_need_a_wider_type():
    frame = pd.DataFrame({"n": pd.array([1, None], "Int8"), "note": ["a", "b"]}, index=[5, 7])
    schema = schema_of(frame)
    write_draws((imputed(frame, schema, guess) for guess in (2, 300, 3, 70_000)), Path("out.parquet"))
    draws = pd.read_parquet("out.parquet")
    assert draws.n.tolist() == [1, 2, 1, 300, 1, 3, 1, 70_000] and draws.index.tolist() == [5, 7] * 4


def test_carried_columns_can_be_left_to_files():
    frame = pd.DataFrame({"b": [1.5, 2, 4], "id": [7, 8, 9], "a": [0.5, 3, 1]}, index=pd.Index([*"xyz"], name="key"))
    schema, plain = schema_of(frame[["a", "id", "b"]]), pa.Table.from_pandas(frame, preserve_index=False)
    frame.to_parquet("in.parquet")
    frame.to_csv("in.csv", index=False)
    for source in frame, "in.parquet", "in.csv", plain, pl.from_arrow(plain):
        data = read(source, schema)
        result = Result(data.values, data.columns, data.shape, data, carries=False)
        assert list(cells_of(answer := result.like(source)).items()) == list(cells_of(frame[["b", "a"]]).items())
        if source is frame or str(source) == "in.parquet":
            assert answer.index.equals(frame.index)
        write(result, Path("out.csv"))
        assert pd.read_csv("out.csv")["id"].tolist() == [7, 8, 9]


def test_a_carried_time_keeps_its_nanoseconds():
    times = pa.array([1, 2, None, 86_399_999_999_999, 5, 6], pa.time64("ns"))
    parquet.write_table(pa.table({"x": [1.0, 2, 3, 4, 5, 9], "at": times}), "in.parquet")
    data = read("in.parquet")
    result = Result(data.values, ["score"], (1,), data)
    assert pa.array(result.like("in.parquet")["at"]).equals(times)
    write(result, Path("out.csv"))
    assert "23:59:59.999999999" in Path("out.csv").read_text()


@pytest.mark.parametrize(
    "cells",
    [
        ["a", "none", "a ", None, "n/a", "none"],
        [2**62, 2**62 + 1, 2**62, None, None, 2**62 + 1],
        [0.5, 0.0, 0.5, np.nan, None, 0.0],
        [[1], [], [1], None, None, []],
        [b"\xff", b"a", b"\xff", None, None, b"a"],
        pa.array([1, 2, 1, None, None, 2], pa.time64("ns")),
        pa.array(["NA", "b", "NA", None, None, "b"]).dictionary_encode(),
    ],
)
def test_groups_of_any_type(cells):
    table = pa.table({"x": [1.5, 2, 4, 1, 0, 3], "Home": cells})
    codes = group_codes(data := read(table, declared={"Home": "carry"}), "home")
    assert pd.factorize(codes)[0].tolist() == [0, 1, 0, 2, 3, 1] and set(codes) == set(range(4))
    with pytest.raises(ValueError, match=r"cannot group by 'house'.*x, Home"):
        group_codes(data, "house")
    with pytest.raises(ValueError, match="no named columns"):
        group_codes(read(data.values), "home")

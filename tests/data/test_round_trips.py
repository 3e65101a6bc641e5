"""Carried and observed cells come back as they came, and whatever we write we can read again."""

import csv
import datetime
import gzip
import os
import stat
from decimal import Decimal
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from pyarrow import parquet

import pyro_tprior as tp
from pyro_tprior.data import dataset, read
from pyro_tprior.data.io import result
from pyro_tprior.data.io.atomic import write_atomically

ROWS = 30
NAMES = ["it's", 'a "b"', "größe", "x, y", "=sum", "'=sum", "-", "2015", "a;b", "tab\tbed", "温度", "@at", "two\nlines"]
TEXTS = ["=1+1", "it's", 'say "hi"', "a,b;c", "line\nbreak", " padded ", "温度", "@x", "tab\there", "#hash", "\\"]
OUTPUTS = ["out.csv", "out.tsv", "out.csv.gz", "out.parquet"]


def fit(data, **options):
    return tp.train(data, epochs=1, compile="off", **options)


def gappy(rng, values, dtype=None):
    return pd.Series(list(values), dtype=dtype).mask(np.isin(np.arange(ROWS), rng.choice(ROWS, 4)))


def modelled_columns(rng):
    times = pd.Series(pd.to_datetime(rng.integers(10**9, 2 * 10**9, ROWS), unit="s", utc=True)).dt.as_unit("us")
    return [
        gappy(rng, rng.standard_cauchy(ROWS) * 10.0 ** rng.integers(-9, 9)),
        gappy(rng, rng.normal(size=ROWS), "float32"),
        gappy(rng, rng.integers(-99, 99, ROWS), "Int16"),
        pd.Series(rng.integers(0, 200, ROWS), dtype="uint8"),
        gappy(rng, rng.random(ROWS) < 0.5, "boolean"),
        gappy(rng, rng.choice(["red", "-green", "a, b"], ROWS), "string"),
        gappy(rng, rng.choice(["low", "high"], ROWS), pd.CategoricalDtype(["low", "mid", "high"], ordered=True)),
        pd.Series([None, *(Decimal("12345678901234567.10") + 7**i for i in range(ROWS - 12)), *[Decimal("0.25")] * 11]),
        times.dt.tz_convert("Asia/Kolkata").mask(np.arange(ROWS) == 3),
        gappy(rng, (datetime.date(2020, 1, 1) + datetime.timedelta(int(i)) for i in rng.integers(0, 999, ROWS))),
    ]


def carried_columns(rng):
    return [
        gappy(rng, (2**62 + rng.permutation(ROWS)).tolist(), "Int64"),
        gappy(rng, (f"{rng.choice(TEXTS)}{i}" for i in range(ROWS)), "string"),
        gappy(rng, (f"{i:05}" for i in rng.permutation(ROWS)), "string"),
    ]


def random_table(seed):
    """With the names of its modelled columns."""
    rng = np.random.default_rng(seed)
    modelled, carried = modelled_columns(rng), carried_columns(rng)
    names = rng.permutation(NAMES).tolist()
    frame = pd.DataFrame(dict(zip(names, modelled + carried)))
    dropped = rng.choice(names[1:], seed % 4, replace=False)
    kept = [name for name in rng.permutation(names).tolist() if name not in dropped]
    return frame[kept], [name for name in kept if name in names[: len(modelled)]]


def sources(frame):
    table = pa.Table.from_pandas(frame).replace_schema_metadata()
    frame.to_parquet("pandas.parquet")
    os.mkdir("parts")
    parquet.write_table(table[:11], "parts/2.parquet")
    parquet.write_table(table[11:], "parts/10.parquet")
    guarded = frame.rename(columns={"'=sum": "''=sum"})
    guarded.to_csv("in.csv", index=False)
    guarded.to_csv("in.tsv.gz", sep="\t", index=False)
    return [frame, table, pl.from_arrow(table), "pandas.parquet", "parts", "in.csv", "in.tsv.gz"]


def cells_of(output):
    """Lists of Python values by column name, read without the library."""
    if isinstance(output, pd.DataFrame):
        return {name: [None if pd.isna(cell) else cell for cell in output[name].astype(object)] for name in output}
    if isinstance(output, pl.DataFrame):
        return output.to_dict(as_series=False)
    if isinstance(output, pa.Table) or output.endswith(".parquet"):
        return (output if isinstance(output, pa.Table) else parquet.read_table(output)).to_pydict()
    with (gzip.open if output.endswith(".gz") else open)(output, "rt", encoding="utf-8", newline="") as file:
        rows = csv.reader(file, delimiter="\t" if ".tsv" in output else ",")
        plain = [[cell[1:] if cell.lstrip("'")[:1] in "=-@" and cell[:1] == "'" else cell for cell in r] for r in rows]
    return {name: [cell or None for cell in column] for name, *column in zip(*plain)}


def is_same(cell, original, dtype):
    if dtype == "float32":
        return np.float32(cell) == np.float32(original)
    if not isinstance(cell, str) or isinstance(original, str):
        return cell == original
    parsers = {
        bool: lambda text: text.lower() == "true",
        datetime.date: datetime.date.fromisoformat,
    }
    return parsers.get(type(original), type(original))(cell) == original


@pytest.mark.parametrize("seed", range(3))
def test_random_tables_go_through_every_pair_of_formats(seed):
    frame, modelled = random_table(seed)
    run, original = fit(frame), cells_of(frame)
    assert run.schema.columns == modelled
    for source in sources(frame):
        outputs = [run.impute(source, 2)] + [name for name in OUTPUTS if run.impute(source, 2, out=name)]
        for output in outputs:
            found = cells_of(output)
            assert list(found) == list(frame)
            for name in frame:
                for cell, old in zip(found[name], original[name], strict=True):
                    if old is None:
                        assert (cell is not None) == (name in modelled)
                    else:
                        assert is_same(cell, old, frame[name].dtype), (type(source), name, cell, old)
        values = [read(output, run.schema).values for output in outputs]
        np.testing.assert_allclose(values[1:], values[:-1], rtol=1e-6)
        assert read("out.csv", categories=True).columns == modelled


@pytest.mark.parametrize("seed", range(3))
def test_typed_formats_keep_their_types(seed):
    frame, modelled = random_table(seed)
    frame.index = [pd.Index(np.arange(ROWS) / 7, name="t"), pd.RangeIndex(5, 95, 3), list("abc") * 10][seed]
    run, carried = fit(frame), [name for name in frame if name not in modelled]
    frame.to_parquet("in.parquet")
    for source in frame, "in.parquet":
        run.impute(source, 2, out="out.parquet")
        for filled in run.impute(source, 2), pd.read_parquet("out.parquet"):
            pd.testing.assert_frame_equal(filled.mask(frame.isna()), frame.mask(frame.isna()), check_exact=True)
        for verb in run.encode, run.reconstruct, partial(run.score, particles=2), partial(run.explain, particles=2):
            verb(source, out="out.parquet")
            is_explain = getattr(verb, "func", None) == run.explain  # It carries columns only into files.
            for answer in [pd.read_parquet("out.parquet"), verb(source)][: 2 - is_explain]:
                pd.testing.assert_frame_equal(answer[carried], frame[carried], check_exact=True)
        assert run.log_prob(source, 2).index.equals(frame.index)
    new = run.sample(5)
    assert new.dtypes.equals(frame.dtypes[[name for name in frame if name in modelled or name in run.schema.ids]])
    assert fit("in.parquet").schema.columns == modelled
    table = pa.Table.from_pandas(frame, preserve_index=False)
    assert run.impute(table, 2).schema == table.schema
    assert run.impute(polars := pl.from_arrow(table), 2).schema == polars.schema
    assert isinstance(run.log_prob(polars, 2), pl.Series)


@pytest.mark.parametrize(
    "labels",
    [
        pd.RangeIndex(3),
        pd.Index([" a", 2.5, ("t", 1)], tupleize_cols=False),
        pd.date_range("2020-01-01", periods=3, tz="Europe/Berlin", name="day"),
        pd.period_range("2020-01", periods=3, freq="M"),
        pd.MultiIndex.from_tuples([("a", 0), ("a", 1), ("b", 0)], names=["side", "k"]),
    ],
    ids=lambda labels: type(labels).__name__,
)
def test_labels_of_any_type(labels):
    frame = pd.DataFrame(np.random.randn(ROWS, 3)).mask(np.eye(ROWS, 3, dtype=bool))
    frame = frame.astype({2: str}).set_axis(labels, axis=1)
    fit(frame, exclude=[str(list(labels)[2])]).save("run")
    run = tp.load("run")
    assert run.sample(2).columns.tolist() == labels[:2].tolist() and run.sample(2).columns.names == labels.names
    for verb in run.impute, run.reconstruct:
        pd.testing.assert_index_equal(verb(frame).columns, labels)
    pd.testing.assert_index_equal(run.explain(frame).columns, labels[:2])
    scores = run.score(frame)
    assert scores.columns[0] == labels[2] and scores["log_prob"].shape == (ROWS,)
    for name in OUTPUTS:
        run.impute(frame, out=name)
        np.testing.assert_array_equal(read(name, run.schema).values, run.impute(frame).iloc[:, :2])


def test_odd_dtypes_are_filled_in_place():
    numbers = np.where(np.arange(ROWS) % 9 == 0, np.nan, np.arange(ROWS) % 4)
    frame = pd.DataFrame(
        {
            "bins": pd.cut(numbers, [-1, 1, 5]),
            "codes": pd.Categorical(numbers),
            "half": numbers.astype("float16"),
            "sparse": pd.arrays.SparseArray(numbers),
            "arrow": pd.Series(numbers).astype("int32[pyarrow]"),
            "spelled": pd.Series(["1.50", "NA", "2"] * 10, dtype="string"),
            "mixed": pd.Series([1, "many", None, "few", "many"] * 6, dtype=object),
            "objects": pd.Series([1, None, 3] * 10, dtype=object),
            "lists": [[1, 2]] * ROWS,
            "months": pd.period_range("2020-01", periods=ROWS, freq="M"),
            "waits": pd.to_timedelta(np.arange(ROWS), "s"),
            "huge": pd.Series([10**30 + i for i in range(ROWS)], dtype=object),
            "bytes": [bytes([255, i]) for i in range(ROWS)],
        }
    )
    run = fit(frame)
    filled, observed = run.impute(frame), frame.notna().assign(spelled=frame.spelled != "NA")
    assert run.schema.columns == [*list(frame)[:8], "months", "waits"]
    assert filled.notna().all(axis=None) and "NA" not in set(filled.spelled)
    assert filled.dtypes.equals(frame.dtypes)
    for name in frame:
        assert filled[name][observed[name]].tolist() == frame[name][observed[name]].tolist()
    assert run.sample(3).dtypes[:5].equals(frame.dtypes[:5])
    for name in "out.csv", "out.parquet":
        run.impute(frame, out=name)
        np.testing.assert_array_equal(read(name, run.schema).values, read(filled, run.schema).values)
    assert cells_of("out.parquet")["bytes"] == frame.bytes.tolist()
    assert [cells_of("out.csv")[name][1] for name in ("lists", "months")] == ["[1, 2]", "2020-02"]
    assert pd.to_timedelta(cells_of("out.csv")["waits"]).tolist() == frame.waits.tolist()


def test_new_levels_stay_and_empty_columns_are_filled():
    frame = pd.DataFrame({"x": np.random.randn(ROWS), "kind": ["a", "b"] * 15, "flag": [True, False] * 15})
    run = fit(frame)
    for dtype in "string", "category":
        given = frame[:3].assign(kind=pd.Series(["new", None, "A "], dtype=dtype), flag=np.nan, x=None, note="z")
        given.to_parquet("in.parquet")
        given.to_csv("in.csv", index=False)
        for filled in map(run.impute, (given, "in.parquet", "in.csv")):
            assert filled.kind[0] == "new" and filled.kind[1] in "ab" and filled.kind[2] == "A "
            assert filled.flag.dtype == bool and np.isfinite(filled.x.astype(float)).all()


def test_a_plain_model_rounds_into_integers_and_samples_fractions():
    frame = pd.DataFrame(
        {"x": np.random.randn(ROWS), "n": pd.array([None, *range(29)], "Int8"), "flag": [True, False] * 15}
    )
    run = fit(frame, likelihood="normal")
    assert run.impute(frame).dtypes.equals(frame.dtypes) and run.impute(frame).n.notna().all()
    assert (run.sample(9)[["n", "flag"]] % 1 > 0).all(axis=None)
    counts = torch.arange(60).view(20, 3)
    assert fit(counts).impute(counts).dtype == torch.int64


def test_text_that_is_mostly_numbers_is_still_text():
    frame = pd.DataFrame({"x": np.random.randn(ROWS), "note": ["1,5", "-2", "=1+1"] * 10})
    fit(frame, exclude="note").impute(frame, out="out.csv")
    assert pd.read_csv("out.csv").note[:3].tolist() == ["1,5", "-2", "'=1+1"]


def test_a_text_file_keeps_its_digits():
    Path("in.csv").write_text("price,n\n" + "1.50,3\n2.125,1e1\n0.1234567890123456789012,4\n,7\n" * 5)
    fit("in.csv").impute("in.csv", out="out.csv")
    assert Path("out.csv").read_text().splitlines()[1:4] == Path("in.csv").read_text().splitlines()[1:4]


@pytest.mark.parametrize(
    "options",
    [{"sep": ";"}, {"decimal": ","}, {"encoding": "cp1252"}, {"encoding": "utf-16"}, {"header": False}],
    ids=str,
)
def test_a_run_remembers_its_options_but_reads_its_own_outputs(options):
    frame = pd.DataFrame(
        {"x": np.random.randn(ROWS).round(3), "kind": ["mild" if "utf-16" in options.values() else "süß", "sauer"] * 15}
    )
    frame.to_csv("in.csv", index=False, **{"sep": ";"} | options)
    fit("in.csv", **options).save("run")
    run = tp.load("run")
    for name in OUTPUTS:
        run.impute("in.csv", out=name)
        assert run.impute(name).to_numpy().tolist() == frame.to_numpy().tolist()


def test_a_quoted_header_alone_does_not_undo_the_options():
    Path("in.csv").write_text('"x","n"\n' + '"1,5","1.146"\n"2,25","900"\n' * 9)
    assert fit("in.csv", decimal=",").impute("in.csv")[:2].to_numpy().tolist() == [[1.5, 1146], [2.25, 900]]


def test_an_index_goes_into_a_text_file_and_names_do_not_collide():
    frame = pd.DataFrame({"x": np.random.randn(ROWS), "log_prob": "a", "log_prob_input": "b", "draw": "c"})
    run = fit(frame, exclude=list(frame)[1:])
    run.score(frame.set_axis(pd.RangeIndex(5, 35, name="t")), out="out.csv")
    assert list(cells_of("out.csv"))[:3] == ["t", "log_prob_input_input", "log_prob_input"]
    assert cells_of("out.csv")["t"] == list(map(str, range(5, 35)))
    run.impute(frame[5:], draws=2, out="out.parquet")
    draws = pd.read_parquet("out.parquet")
    assert draws.index.tolist() == [*range(5, ROWS)] * 2 and draws.draw.tolist() == [1] * 25 + [2] * 25


def test_many_batches_give_what_one_does(monkeypatch):
    frame, _ = random_table(0)
    run, files = fit(frame), sources(frame)[3:6]
    expected = [run.impute(source, 2) for source in files]
    monkeypatch.setattr(dataset, "IN_MEMORY_BYTES", 100)
    monkeypatch.setattr(result, "_BATCH_CELLS", 1)
    monkeypatch.setattr(result, "_BATCH_MIN_ROWS", 4)
    for source, whole in zip(files, expected):
        run.impute(source, 2, out="out.parquet")
        assert cells_of("out.parquet") == cells_of(whole) == cells_of(run.impute(source, 2))


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such modes")
@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_a_replaced_file_keeps_its_permissions(mode, rows):
    run = fit(rows)
    for path in map(Path, ("out.csv", "out.npy", "config.json")):
        path.touch()
        path.chmod(mode)
        write_atomically(path, b"{}") if path.suffix == ".json" else run.sample(2, out=path)
        assert path.stat().st_size and stat.S_IMODE(path.stat().st_mode) == mode
    assert len(os.listdir()) == 3

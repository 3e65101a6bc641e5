"""Packed files, workbooks, folders and arrays are read whole, or refused."""

import bz2
import datetime
import gzip
import lzma
import os
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from pyarrow import parquet
from scipy import sparse
from torch.utils.data import TensorDataset

from pyro_tprior.data import dataset, read, reading
from pyro_tprior.data.io import table, text, workbook
from pyro_tprior.data.io.dialect import Dialect

FRAME = pd.DataFrame(np.random.default_rng(0).normal(size=(3000, 2)).round(5), columns=["a", "b"])
PACKERS = {
    "gz": gzip.compress,
    "GZ": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda content: pa.compress(content, "zstd", asbytes=True),
}


@pytest.mark.parametrize("suffix", PACKERS)
def test_a_packed_file_is_read_whole_or_not_at_all(suffix):
    path, packed = Path(f"t.csv.{suffix}"), PACKERS[suffix](FRAME.to_csv(index=False).encode())
    path.write_bytes(packed)
    np.testing.assert_array_equal(read(path).values, FRAME)
    for size in 3, len(packed) // 2, len(packed) - 1:
        path.write_bytes(packed[:size])
        with pytest.raises(ValueError, match="damaged or cut off"):
            read(path)


def test_a_zip_holds_one_table():
    with zipfile.ZipFile("t.zip", "w") as archive:
        archive.writestr("__MACOSX/._a.csv", "leavings")
        archive.writestr("a.csv", FRAME.to_csv(index=False))
    assert len(read("t.zip")) == len(FRAME)
    with zipfile.ZipFile("t.zip", "a") as archive:
        archive.writestr("b.csv", FRAME.to_csv(index=False))
    with pytest.raises(ValueError, match=r"holds 2 files.*a\.csv, b\.csv"):
        read("t.zip")


def test_a_workbook(monkeypatch):
    book = openpyxl.Workbook()
    sheet, day = book.create_sheet("Data"), datetime.datetime(2024, 1, 31)
    for row in (
        [None, "Survey"],
        [],
        [None, "zip", "mass", "day", "ok", 2020],
        [None, "00123", 1.5, day, True, 7],
        [None, "04000", "n/a", day, False, None],
        [None, "99999", 3, day, True, 9],
    ):
        sheet.append(row)
    book.save("t.xlsx")
    data = read("t.xlsx")
    assert data.columns == ["mass", "ok", "2020"] and data.carried == {"zip": "code", "day": "date"}
    np.testing.assert_array_equal(data.values, [[1.5, 1, 7], [np.nan, 0, np.nan], [3, 1, 9]])
    assert [data.table.columns[place][0].as_py() for place in (0, 2)] == ["00123", day]
    book.active.append(["notes"])
    book.save("t.xlsx")
    for name in None, "Dat":
        with pytest.raises(ValueError, match="pass --sheet with one of Sheet, Data"):
            read("t.xlsx", dialect=Dialect(sheet=name))
    assert len(read("t.xlsx", dialect=Dialect(sheet="Data"))) == 3
    monkeypatch.setattr(workbook, "MAX_CELLS", 10)
    with pytest.raises(ValueError, match="more than 10 cells"):
        read("t.xlsx", dialect=Dialect(sheet="Data"))
    monkeypatch.setattr(workbook, "MAX_UNPACKED_MB", 0)
    with pytest.raises(ValueError, match="unpacks to more than 0 MB"):
        read("t.xlsx")
    Path("t.xlsx").write_text("a,b\n1,2\n")
    with pytest.raises(ValueError, match="not a readable workbook"):
        read("t.xlsx")


def test_a_folder_of_parquet_files_gives_every_column_of_every_part():
    for year, part in (2019, FRAME[:5][["a"]]), (2020, FRAME[5:9]):
        os.makedirs(f"parts/year={year}")
        part.to_parquet(f"parts/year={year}/0.parquet", index=False)
    Path("parts/_SUCCESS").touch()
    data = read("parts")
    expected = FRAME[:9].assign(b=FRAME.b[5:9], year=[2019] * 5 + [2020] * 4)
    np.testing.assert_array_equal(data.values, expected[data.columns])
    assert sorted(data.columns) == list(expected)
    FRAME.astype(str).to_parquet("parts/other.parquet")
    with pytest.raises(ValueError, match="do not make one readable table"):
        read("parts")


def test_sparse_matrices(monkeypatch):
    dense = np.eye(40, 7, dtype="float32")
    sparse.save_npz("m.npz", sparse.csr_array(dense))
    for in_memory in 10**6, 10:
        monkeypatch.setattr(dataset, "IN_MEMORY_BYTES", in_memory)
        for source in sparse.coo_matrix(dense), sparse.csc_array(dense), "m.npz", torch.tensor(dense).to_sparse():
            assert read(source).digest() == read(dense).digest()
    with pytest.raises(ValueError, match="with its zeros filled in"):
        read(sparse.coo_array((10**9, 10**9)))


def test_labels_beside_inputs_are_refused():
    x = torch.randn(9, 3)
    for source in TensorDataset(x, x), TensorDataset(x, x[:, 0]), list(zip(x, x)), (x, x):
        with pytest.raises(ValueError, match="inputs alone"):
            read(source)
    np.testing.assert_array_equal(read(TensorDataset(x)).values, x)


def test_a_file_that_is_rewritten_while_it_is_read(monkeypatch):
    FRAME.to_csv("t.csv")
    original = reading._open_file
    monkeypatch.setattr(reading, "_open_file", lambda *args: (original(*args), FRAME[:9].to_csv("t.csv"))[0])
    with pytest.raises(ValueError, match="changed while it was read"):
        read("t.csv")


def test_limits(monkeypatch):
    Path("t.csv").write_text("a,b,c\n1,2," + "x" * 200_000 + "\n4,3,y\n")
    assert len(read("t.csv").table.columns[2][0].as_py()) == 200_000
    monkeypatch.setattr(table, "MAX_COLUMNS", 2)
    with pytest.raises(ValueError, match="has 3 columns, and a table may have 2"):
        read("t.csv")
    monkeypatch.setattr(text, "MAX_LINE", 1000)
    with pytest.raises(ValueError, match="a line of 1,000 characters or more"):
        read("t.csv")


def test_the_hash_does_not_see_the_sign_of_a_nan():
    assert read(pd.DataFrame({"a": [1.5, np.nan]})).digest() == read(pd.DataFrame({"a": [1.5, -np.nan]})).digest()


def sheet_of(rows, merges=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cells in merges:
        book.active.merge_cells(cells)
    book.save("t.xlsx")
    return book


@pytest.mark.parametrize("decimal", [",", None])
def test_a_workbooks_numbers_stay_numbers_beside_text(decimal):
    sheet_of([["a", "b"], [1.234, 1.5], ["n/a", "2,5"], [1567, 1.125], ["#REF!", 1e-7], [2.5, "#DIV/0!"]])
    expected = [[1.234, 1.5], [np.nan, 2.5], [1567, 1.125], [np.nan, 1e-7], [2.5, np.nan]]
    np.testing.assert_array_equal(read("t.xlsx", dialect=Dialect(decimal=decimal)).values, expected)


def test_error_cells_are_not_levels():
    sheet_of([["kind", "x"], *([kind, 1.5] for kind in ["a", "#REF!", "b", "#VALUE!", "#NAME?"] * 3)])
    assert read("t.xlsx", categories=True).levels == {"kind": ["a", "b"]}


def test_merged_cells_and_empty_rows_keep_the_rows_in_line():
    rows = [["Prices"], ["region", "low", "high"], [], ["N", 1, 2], [None, 3], [], ["S", 5, 6], [None, 7, 9], ["Note"]]
    sheet_of(rows, ["A1:C1", "A2:A3", "B2:B3", "C2:C3", "A4:A5", "B5:C5", "A7:A8", "A9:C9"])
    table = read("t.xlsx").table
    assert dict(zip(table.names, (column.to_pylist() for column in table.columns))) == {
        "region": ["N", "N", None, "S", "S", "Note"],
        "low": [1, 3, None, 5, 7, None],
        "high": [2, 3, None, 6, 9, None],
    }


def test_a_hidden_sheet_is_read_only_by_name():
    book = sheet_of([["a"], [1.5], [2]])
    hidden = book.create_sheet("Lists")
    hidden.sheet_state = "hidden"
    hidden.append(["b"])
    hidden.append([7.5])
    book.save("t.xlsx")
    assert read("t.xlsx").columns == ["a"] and read("t.xlsx", dialect=Dialect(sheet="Lists")).columns == ["b"]


@pytest.mark.parametrize(
    "log, name",
    [("_delta_log/0.json", "Delta Lake"), ("metadata/v1.metadata.json", "Iceberg"), (".hoodie/1.commit", "Hudi")],
)
def test_a_table_with_a_log_is_refused(log, name):
    for file in Path("lake/t", log), Path("lake/t/data/k=1/0.parquet"):
        file.parent.mkdir(parents=True)
        FRAME[:9].to_parquet(file)
    for folder in "lake", "lake/t", "lake/t/data/k=1":
        with pytest.raises(ValueError, match=name):
            read(folder)


@pytest.mark.parametrize("keys", [[2020, 2021], ["01234", "99999"], ["a b/c=d", None], [7, None], ["1", "x"]], ids=str)
def test_partitions_keep_their_values(keys):
    frame = pl.DataFrame({"_key": keys * 4, "x": np.arange(8.0) ** 2 + 0.5})
    frame.write_parquet("polars", partition_by="_key")
    parquet.write_to_dataset(frame.to_arrow(), "arrow", ["_key"])
    for folder in "polars", "arrow":
        table = read(folder, declared={"_key": "carry"}).table
        found = pa.table(list(table.columns), table.names).sort_by("x")
        assert found["_key"].to_pylist() == keys * 4


def test_a_categorical_of_integers_in_parquet_is_a_category():
    frame = pd.DataFrame({"grade": pd.Categorical([30, 10, None, 20] * 3, ordered=True), "x": FRAME.a[:12]})
    os.mkdir("parts")
    frame.to_parquet("parts/0.parquet")
    for source in "parts", "parts/0.parquet":
        data = read(source, categories=True)
        assert data.levels == {"grade": ["10", "20", "30"]} and data.types["grade"]["ordered"]
        np.testing.assert_array_equal(data.values, read(frame, categories=True).values)


@pytest.mark.parametrize("gap", [None, "NA"])
def test_a_column_is_judged_where_its_cells_begin(gap):
    late = {"kind": ["a", "b"] * 5, "zip": ["01234", "99999"] * 5, "note": list("abcdefghij"), "n": ["1,5", "2"] * 5}
    frame = pd.DataFrame({"x": "1"} | {name: [gap] * (table.BATCH_ROWS + 9) + cells for name, cells in late.items()})
    frame.to_csv("t.csv", sep=";", index=False)
    data = read("t.csv", categories=True)
    assert data.levels["kind"] == ["a", "b"] and data.levels["zip"] == ["01234", "99999"]
    assert data.carried == {"note": "text"}
    assert data.values[-2:, -1].tolist() == [1.5, 2]

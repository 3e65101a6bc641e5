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
import pyarrow as pa
import pytest
import torch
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

"""Tables as people save them give the clean table, or a message that names the cause."""

import bz2
import csv
import gzip
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from pyro_tprior.data import dataset, read
from pyro_tprior.data.io import table

NAMES = ["length", "mass", "depth"]
VALUES = np.array([[1.5, 200, -0.25], [2.25, 310, 0.5], [np.nan, 150, 1e-3], [0.75, 420, 2], [3, 90, -1.125]])
BODY = "1.5,200,-0.25\n2.25,310,0.5\n,150,1e-3\n0.75,420,2\n3,90,-1.125\n"
CLEAN = "length,mass,depth\n" + BODY

pytestmark = pytest.mark.filterwarnings("ignore:skipped", "ignore:took the first row")


def saved(content, name="table.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def european(text):
    return text.replace(",", ";").replace(".", ",")


SAME = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": european(CLEAN),
    "quoted decimal commas": "\n".join(",".join(f'"{c}"' for c in line.split(";")) for line in european(CLEAN).split()),
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "no last newline": CLEAN.rstrip(),
    "blank rows": CLEAN.replace("\n0.75", "\n\n,,\n0.75") + "\n,,\n",
    "title": "Measured in 2024\n\n" + CLEAN,
    "padded title": "Measured in 2024,,\n,,\n" + CLEAN,
    "title and decimal commas": "Messwerte\n" + european(CLEAN),
    "spaces": CLEAN.replace(",", ", "),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "unicode minus": CLEAN.replace(",-", ",−"),
    **{
        f"missing as {word}": CLEAN.replace("\n,150", f"\n{word},150")
        for word in ("NA", "n/a", "NaN", "null", "?", "#N/A", "-")
    },
}


@pytest.mark.parametrize("variant", SAME)
def test_variants_give_the_clean_table(variant):
    data = read(saved(SAME[variant]))
    assert data.columns == NAMES
    np.testing.assert_array_equal(data.values, VALUES)


@pytest.mark.parametrize("text", [BODY, european(BODY), "0,1,2\n" + BODY, "2019,2020,2021\n" + BODY])
def test_no_header_or_a_numeric_one(text):
    np.testing.assert_array_equal(read(saved(text)).values, VALUES)


def test_a_first_row_of_whole_numbers_is_data():
    assert read(saved("1,2,3\n7,5,9\n4,4,1\n")).values[0].tolist() == [1, 2, 3]


def test_containers():
    frame = pd.DataFrame(VALUES, columns=NAMES)
    frame.to_parquet("t.parquet")
    np.save("t.npy", np.asfortranarray(VALUES))
    np.savez("x.npz", X=VALUES, y=np.zeros(5))
    np.savez("only.npz", anything=VALUES)
    with zipfile.ZipFile("t.csv.zip", "w") as archive:
        archive.writestr("t.csv", CLEAN)
    packed = (saved(gzip.compress(CLEAN.encode()), "t.csv.gz"), saved(bz2.compress(CLEAN.encode()), "t.csv.bz2"))
    odd_name = saved(CLEAN, "it's [1]*.csv")
    for source in (
        frame,
        frame.astype(object),
        "t.parquet",
        "t.npy",
        "x.npz",
        "only.npz",
        "t.csv.zip",
        *packed,
        odd_name,
    ):
        np.testing.assert_array_equal(read(source).values, VALUES)


@pytest.mark.parametrize(
    "content, message",
    [
        ("", "is empty"),
        ("\n\n", "is empty"),
        ("length,mass\n", "no rows"),
        (CLEAN.replace("420", "heavy"), "row 4, column 'mass': 'heavy'"),
        (CLEAN.replace("420", "inf"), "row 4, column 'mass'.*infinite"),
        (CLEAN.replace("420", '"1,420"'), "row 4, column 'mass': '1,420'"),
        ("price,n\n$1.50,1\n$2.50,5\n", r"column 'price': '\$1.50'"),
        (CLEAN + "1,2,3,4\n", "(?i)line:? 7"),
        (CLEAN.replace("2.25,310,0.5", "2.25,310"), "(?i)line:? 3"),
        (CLEAN + "7.5,1170,1.126\n", "row 6: it holds the totals"),
        ("x\n1,5\n2,5\n3,25\n", "--decimal"),
        ("a,a\n1,2\n3,5\n", "more than one column named 'a'"),
        ("name,kind\nx,y\nz,w\n", "no numeric column"),
        (CLEAN.replace("length", "länge").encode("cp1252"), "UTF-8"),
        (CLEAN.encode("utf-16"), "UTF-8"),
    ],
)
def test_bad_tables_name_the_cause(content, message):
    with pytest.raises(ValueError, match=message):
        read(saved(content)).survey  # noqa: B018


def test_the_run_knows_which_columns_are_which():
    frame = pd.DataFrame(np.random.randn(20, 2), columns=["a", "label"]).assign(
        name="x",
        day="2024-01-31",
        zip="01234",
        serial=10**17 + np.random.permutation(99)[:20],
        void=np.nan,
        id=np.random.permutation(1000)[:20],
        count=[1, 2] * 10,
    )
    frame.to_csv("t.csv")
    data = read("t.csv", declared={"label": "carry"})
    assert data.columns == ["a", "count"]
    assert data.carried == {
        **dict.fromkeys(["unnamed_1", "id"], "row number"),
        "name": "text",
        "day": "date",
        "label": "excluded",
        "zip": "code",
        "serial": "code",
        "void": "every cell is missing",
    }
    with pytest.raises(ValueError, match="cannot exclude 'lable'"):
        read("t.csv", declared={"lable": "carry"})


@pytest.mark.parametrize("seed", range(12))
def test_random_tables_round_trip(seed):
    rng = np.random.default_rng(seed)
    values = rng.standard_cauchy((rng.integers(3, 40), rng.integers(1, 6))) * 10.0 ** rng.integers(-8, 8)
    separator = rng.choice(list(",;\t|"))
    mark = "," if separator != "," and rng.random() < 0.5 else "."
    with open("t.csv", "w", newline="") as file:
        writer = csv.writer(file, delimiter=separator, quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]).item())
        writer.writerow(["note", *(f"c{index}" for index in range(values.shape[1]))])
        for row in values.tolist():
            writer.writerow([rng.choice(['a "b"', "c,d;e", "f\ng", "#h"]), *(repr(v).replace(".", mark) for v in row)])
    np.testing.assert_array_equal(read("t.csv").values, values)


def test_a_large_table_becomes_a_memory_map(monkeypatch):
    monkeypatch.setattr(dataset, "IN_MEMORY_BYTES", 100)
    monkeypatch.setattr(table, "BATCH_ROWS", 16)
    values = np.random.randn(100, 3)
    data = read(pd.DataFrame(values))
    np.testing.assert_array_equal(data.values, values)
    assert isinstance(data.values.base.base, np.memmap)


def test_bad_array_files():
    np.savez("two.npz", a=VALUES, b=VALUES)
    np.save("objects.npy", np.array([{}]))
    for source, message in [
        ("two.npz", "a, b"),
        ("objects.npy", "plain numbers"),
        (saved("x", "x.parquet"), "Parquet"),
    ]:
        with pytest.raises(ValueError, match=message):
            read(source)


def test_a_row_of_numbers_becomes_the_header_only_with_a_note():
    Path("t.csv").write_text("0,1\n0.1,0.995\n0.2,0.98\n")
    with pytest.warns(UserWarning, match=r"first row \(0, 1\) for column names"):
        assert len(read("t.csv")) == 2

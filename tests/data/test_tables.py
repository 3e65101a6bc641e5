"""Tables as people save them give the clean table, or a message that names the cause."""

import bz2
import csv
import gzip
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from pyro_tprior.data import Schema, dataset, read
from pyro_tprior.data.io import splitting
from pyro_tprior.data.io.dialect import Dialect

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
    "cr": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "a line of spaces": CLEAN.replace("\n0.75", "\n  \t \n0.75"),
    "aligned": " " + CLEAN.replace("\n,", "\n?,").replace(",", " \t ").replace("\n", " \n  "),
    "aligned, with decimal commas": european(CLEAN.replace("\n,", "\n?,")).replace(";", "  "),
    "R": '"length" "mass" "depth"\n' + "".join(f'"{i}" {a} {b} {c}\n' for i, (a, b, c) in enumerate(VALUES, 1)),
    "an index with no name": pd.DataFrame(VALUES, [0, 1, 2, 4, 5], NAMES).to_string(),
    "separators after the data only": "length,mass,depth\n" + BODY.replace("\n", ",\n"),
    "padded quotes": "\n".join(" , ".join(f'"{cell}"' for cell in line.split(",")) for line in CLEAN.split()),
    "comments": "# Source: a, b\n# Rows: 5\n" + CLEAN,
    "a title with commas": "Lengths, masses\n" + CLEAN,
    "a title of three words": "Measured in 2024\n" + CLEAN.replace(",", ", "),
    "a long title": "Note\n" * 12 + CLEAN,
    "groups above the names": ",Weight,\n" + CLEAN,
    "a line that names the separator": "sep=;\n" + european(CLEAN),
    "other separators in the text": "tags," + CLEAN.replace("\n", "\na|b;c,")[:-6],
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
        ("price,n\n$1.50,1\n$2.50,5\n€3,2\n", "row 3, column 'price': '€3' is not an amount"),
        (CLEAN + "1,2,3,4\n", "(?i)line:? 7"),
        (CLEAN.replace("2.25,310,0.5", "2.25,310"), "(?i)line:? 3"),
        (CLEAN + "7.5,1170,1.126\n", "row 6: it holds the totals"),
        ("x\n1,5\n2,5\n3,25\n", "--decimal"),
        (CLEAN + "8,1170,1.1\n", "row 6: it holds the totals"),
        (CLEAN.replace("depth\n", "depth\nmm,g,-\n"), "row 1: it holds units"),
        (CLEAN.replace("depth\n", "depth\n-,-,-\n"), "row 1: it holds units"),
        ('a,note\n1,"tall\n2,ok\n3,door 30"\n4,ok\n', "line 2: a quote runs on to line 4"),
        ('a\tnote\n1\tok\n2\t"tall\n3\tok\n', "line 3: a quote does not close"),
        ('a,note\n1,ok\n2,"Big" Joe\n3,ok\n', "line 3: a quote does not close"),
        ("1,2\n" + BODY, "line 1"),
        ("1990,2000,2015\n" + BODY, "--header or --no-header"),
        ("land,1990,2015\nx,1.5,7\ny,2,8\n", "--header or --no-header"),
        ("shelf;count\n1;900\n2;1.146\n2;950\n", "whether 1.146 is a fraction or 1146. Pass --decimal"),
        ("shelf\tcount\n1\t900\n2\t1,146\n2\t950\n", "whether 1,146 is a fraction or 1146. Pass --decimal"),
        ("x;count\n1,5;900\n2,5;1.146\n", "'1.146' is not a plain number.*--decimal ,"),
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
    monkeypatch.setattr("pyro_tprior.data.values.BATCH_ROWS", 16)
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


def schema_of(data):
    return Schema.fit(data, np.arange(len(data)), "none")


@pytest.mark.parametrize(
    "content, options, columns, first_row",
    [
        ("1990,2000,2015\n" + BODY, {"header": True}, ["1990", "2000", "2015"], VALUES[0]),
        ("1990,2000,2015\n" + BODY, {"header": False}, ["column_1", "column_2", "column_3"], [1990, 2000, 2015]),
        ("Title\n" + BODY, {"header": False}, ["column_1", "column_2", "column_3"], VALUES[0]),
        ("a;b\n1.146;1.234.567,5\n900;2\n", {"decimal": ","}, ["a", "b"], [1146, 1234567.5]),
        ("a;b\n1.146;1,234\n900;2\n", {"decimal": "."}, ["a", "b"], [1.146, 1234]),
        ("x\n1,5\n2,25\n", {"decimal": ","}, ["x"], [1.5]),
        (CLEAN.replace(",", ":"), {"sep": ":"}, NAMES, VALUES[0]),
        (CLEAN.replace(",", "\t"), {"sep": "\\t"}, NAMES, VALUES[0]),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}, NAMES, VALUES[0]),
    ],
)
def test_an_option_settles_it(content, options, columns, first_row):
    data = read(saved(content), dialect=Dialect(**options))
    assert data.columns == columns and data.values[0].tolist() == list(first_row)


@pytest.mark.parametrize("options", [{"sep": "::"}, {"encoding": "klingon"}, {"encoding": "base64"}])
def test_a_bad_option_is_named(options):
    with pytest.raises(ValueError, match=f"--{next(iter(options))}"):
        read(saved(CLEAN), dialect=Dialect(**options))


def test_numbers_as_names_are_asked_about_but_ordinary_first_rows_are_not():
    rng = np.random.default_rng(0)
    body = pd.DataFrame(rng.uniform(0, 1000, (50, 8)).round(1))
    for names in 400.5 + 2.5 * np.arange(8), rng.permutation(900)[:8] + 1, 1e5 * rng.random(8):
        with pytest.raises(ValueError, match="--header or --no-header"):
            read(saved(body.set_axis(names, axis=1).to_csv(index=False)))
    for width in list(range(1, 9)) * 5:
        values = rng.standard_t(4, (40, width)).round(3)
        np.testing.assert_array_equal(
            read(saved(pd.DataFrame(values).to_csv(index=False, header=False))).values, values
        )
    assert len(read(saved("x,s\nb,s\nx,y\nb,y\n"), categories=True)) == 4


def test_a_model_finds_its_columns_and_its_decimal_mark():
    schema = schema_of(read(saved("Body mass;n\n1,5;2\n2,5;7\n")))
    assert read(saved("N\tBODY_MASS\n3\t1,146\n"), schema).values.tolist() == [[1.146, 3]]
    with pytest.raises(ValueError, match="--decimal ,"):
        read(saved("Body mass;n\n2;1.146\n"), schema)
    assert read(saved("1990,2015\n1.5,2\n"), schema).values.tolist() == [[1990, 2015], [1.5, 2]]
    years = schema_of(read(saved("1990,2015\n1.5,2\n"), dialect=Dialect(header=True)))
    assert read("table.csv", years).values.tolist() == [[1.5, 2]]


def test_totals_are_told_from_ordinary_last_rows():
    rng = np.random.default_rng(0)
    for _ in range(40):
        values = rng.pareto(rng.choice([0.5, 3]), (rng.integers(8, 60), rng.integers(3, 6))) * rng.choice([5, 1000])
        read(pd.DataFrame(values.round()))
        with pytest.raises(ValueError, match="totals"):
            read(pd.DataFrame([*values.round(2), values.sum(0).round()]))
    read(pd.DataFrame({"rare": [0, 0, 5, 0, 0, 0, 2, 7], "other": [1.5] * 7 + [np.nan]}))
    labelled = pd.DataFrame({"who": [*"abcde", "Total"], "n": [1, 0, 0, 1, 0, 2], "mean": [1.5] * 6})
    schema = schema_of(read(labelled[:5]))
    with pytest.warns(UserWarning, match="row 6: it holds the totals"):
        assert len(read(saved(labelled.to_csv()), schema)) == 6
    for arguments in {}, {"schema": schema, "resuming": True}:
        with pytest.raises(ValueError, match="row 6: it holds the totals"):
            read("table.csv", **arguments)


def test_whole_numbers_are_carried_by_their_name_and_not_by_their_order():
    counting, scattered = np.arange(20), np.random.permutation(10**6)[:20]
    frame = pd.DataFrame({"hour": counting, "year": 2000 + counting, "paid": scattered, "group_id": counting % 3})
    frame["income"] = 19_000_000 + scattered
    names = dict.fromkeys(["user_id", "PassengerId", "Row"], scattered) | {"index": [np.nan, *counting[1:]]}
    days = {"when": 20240101 + counting, "stamp": (20240101 + counting) * 10**6, "Date Egg": 39397 + counting}
    data = read(frame.assign(**names, **days))
    assert data.columns == list(frame)
    assert data.carried == dict.fromkeys(names, "row number") | dict.fromkeys(days, "date")
    assert read(frame.assign(**names), declared={"Row": "number"}).columns == [*frame, "Row"]


@pytest.mark.parametrize(
    "words, gap, levels",
    [
        (["none", "basic", "?", "NA"], "", ["?", "basic", "none"]),
        (["none", "basic", "?", "NA"], "?", ["basic", "none"]),
        (["NA", "DE", "FR", "US"], "", ["DE", "FR", "NA", "US"]),
        (["NA", "DE", "FR", "US"], "NA", ["DE", "FR", "US"]),
        (["male", "male", " MALE", "male.", "female"], "", ["female", "male"]),
        (["AA", "Aa", "aa"], "", ["AA", "Aa", "aa"]),
    ],
)
@pytest.mark.filterwarnings("ignore:took")
def test_levels(words, gap, levels):
    frame = pd.DataFrame({"kind": words * 6, "x": [gap, *np.random.randn(6 * len(words) - 1)]})
    data = read(saved(frame.to_csv(index=False)), categories=True)
    assert data.levels == {"kind": levels} and np.nanmax(data.values[:, 0]) == len(levels) - 1


def test_declared_numbers_are_levels_in_their_order():
    data = read(saved("k,x\n10,1.5\n-2,1\n9,2\n-11,3\n"), declared={"k": "category"}, categories=True)
    assert data.levels == {"k": ["-11", "-2", "9", "10"]} and data.values[:, 0].tolist() == [3, 1, 2, 0]


def test_blocks_may_end_anywhere(monkeypatch):
    monkeypatch.setattr(splitting, "_BLOCK_CHARACTERS", 1)
    notes = np.random.choice(["plain", "two\nlines", "a, b", 'an " inch', ""], 60).tolist()
    content = pd.DataFrame({"note": notes, "x": np.arange(60) / 2}).to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC)
    for lines in 1, 2, 7:
        monkeypatch.setattr(splitting, "_BLOCK_MIN_LINES", lines)
        assert read(saved(content)).table.columns[0].to_pylist() == [note or None for note in notes]
        with pytest.raises(ValueError, match=f"line {len(content.splitlines()) + 1}: it has 3"):
            read(saved(content + "a,1,2\n"))


def test_a_wide_table_is_judged_column_by_column():
    frame = pd.DataFrame(np.random.randint(0, 999, (40, 1500))).add_prefix("c").astype(object)
    frame.loc[1, "c7"], frame["c900"], frame["c1200"] = "007", [None, "word"] + [None] * 38, [None] * 39 + [1.5]
    assert read(saved(frame.to_csv(index=False))).carried == {"c7": "code", "c900": "text"}
    frame.loc[1, "c1400"] = "oops"
    with pytest.raises(ValueError, match="row 2, column 'c1400': 'oops'"):
        read(saved(frame.to_csv(index=False)))


def test_quotes_after_a_backslash_as_r_writes_them():
    data = read(saved('"x" "note"\n"1" 1.5 "say \\"hi\\" now"\n"2" 2 "C:\\data"\n'))
    assert data.table.columns[2].to_pylist() == ['say "hi" now', "C:\\data"]


def test_a_few_ranges_are_a_category_but_prices_are_not():
    frame = pd.DataFrame({"savings": ["unknown", "< 100 DM", "< 100 DM", "> 1000 DM"] * 5, "x": np.random.randn(20)})
    for header in True, False:
        data = read(saved(frame.assign(y=0.5, z=1.5).to_csv(index=False, header=header)), categories=True)
        assert list(data.levels.values()) == [["< 100 DM", "> 1000 DM", "unknown"]] and len(data) == 20
    assert read(frame.assign(savings=["$5", "$10"] * 10), categories=True).values[:2, 0].tolist() == [5, 10]


def report_with_totals(rng, place, label):
    """The rows of a report on three regions, and the number of a row of totals."""
    blocks = [
        [[region, int(rng.integers(1, 20)), round(rng.uniform(10, 40), 2)] for _ in range(rng.integers(4, 30))]
        for region in ("North", "South", "West")
    ]
    body = [row for block in blocks for row in block]

    def total(rows):
        return [label.format(rows[0][0]), sum(row[1] for row in rows), round(sum(row[2] for row in rows), 2)]

    return {
        "top": ([total(body), *body], 1),
        "above a footnote": ([*body, total(body), ["Source: accounts", None, None]], len(body) + 1),
        "above a mean": ([*body, total(body), ["Mean", 9.5, 25.1]], len(body) + 1),
        "below each block": ([row for block in blocks for row in [*block, total(block)]], len(blocks[0]) + 1),
        "above each block": ([row for block in blocks for row in [total(block), *block]], r"\d+"),
        "at two levels": ([total(body), *(row for block in blocks for row in [*block, total(block)])], r"\d+"),
    }[place]


@pytest.mark.parametrize("label", ["Total", "{} subtotal", "{}", ""])
@pytest.mark.parametrize(
    "place", ["top", "above a footnote", "above a mean", "below each block", "above each block", "at two levels"]
)
def test_totals_are_found_wherever_they_stand(place, label):
    rng = np.random.default_rng(0)
    for _ in range(5):
        rows, number = report_with_totals(rng, place, label)
        with pytest.raises(ValueError, match=f"row {number}: it holds the totals"):
            read(saved(pd.DataFrame(rows, columns=["region", "qty", "price"]).to_csv(index=False)), categories=True)


def test_totals_of_a_long_table_and_in_its_middle():
    values = np.random.default_rng(0).uniform(0, 50, (5000, 2)).round(2)
    for row in 0, 70, 5000:
        with pytest.raises(ValueError, match=f"row {row + 1}: it holds the totals"):
            read(pd.DataFrame(np.insert(values, row, values.sum(0), 0)))


def test_rows_that_add_up_by_chance_are_data():
    rng = np.random.default_rng(0)
    for _ in range(60):
        rows, width = rng.integers(8, 200), rng.integers(1, 6)
        answers = pd.DataFrame(rng.poisson(rng.choice([0.3, 2]), (rows, width)))
        read(answers.assign(seen=rng.choice(["all", "some", "total loss"], rows)))
        read(pd.DataFrame(np.sort(rng.pareto(1, (rows, width + 1)), 0)[::-1] * 100))
    read(pd.DataFrame({"qty": [1, 2, 3, 6, 1, 4, 2], "paid": 19.99 * np.array([1, 2, 3, 6, 1, 4, 2])}))

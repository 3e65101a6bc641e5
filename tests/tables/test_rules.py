"""Finding and reading rules, and the arithmetic that keeps them. Nothing here trains."""

import json

import numpy as np
import pandas as pd
import pytest

from pyro_tprior.data import read
from pyro_tprior.tables.rules.book import Book
from pyro_tprior.tables.rules.finding import rules_of
from pyro_tprior.tables.schema import TableSchema
from pyro_tprior.training.defaults import read_for

ROWS = 600


def book_for(table, declared=(), ignored=(), **options):
    data = read_for(options, {}, table)
    rows = data.split(0, 0).training
    book = rules_of(data, schema := TableSchema.fit(data, rows), rows, declared, ignored)
    return Book.from_json(book.width, json.loads(json.dumps(book.to_json()))), read(table, schema).values


def amounts(rng, names="abc"):
    return pd.DataFrame({name: rng.lognormal(4, 1, ROWS).round(2) for name in names})


def days(counts):
    return pd.Timestamp("2022-01-03") + pd.to_timedelta(counts, "D")


def sums(rng):
    table = amounts(rng).eval("part = a + b").eval("total = part + c").round(2)
    return table, ["part == a + b", "total == c + part"]


def sum_within_rounding(rng):
    return pd.DataFrame(rng.lognormal(6, 1, (ROWS, 2)), columns=["a", "b"]).eval("t = a + b").round(), ["t == a + b"]


def difference(rng):
    asked = rng.choice([20, 30, 40], ROWS)
    table = amounts(rng, "a").assign(asked=asked, right=rng.binomial(asked, 0.7))
    return table.eval("wrong = asked - right"), ["asked == right + wrong"]


def shares(rng):
    return pd.DataFrame(rng.dirichlet([2, 3, 4], ROWS), columns=list("abc")).astype("f4"), ["a + b + c == 1"]


def multiple(rng):
    celsius = rng.normal(12, 8, ROWS).round(1)
    return pd.DataFrame({"c": celsius, "f": (1.8 * celsius + 32).round(1)}), ["f == 1.8 * c + 32"]


def product(rng):
    table = amounts(rng, ["price"]).assign(count=rng.integers(1, 9, ROWS))
    return table.assign(cost=(table.price * table["count"]).round(2)), ["cost == price * count"]


def lookups(rng):
    town = pd.Series(rng.integers(0, 24, ROWS))
    names = {"country": town // 12, "town": town, "region": town // 4}
    table = amounts(rng, "a").assign(**{name: codes.map(f"{name} {{}}".format) for name, codes in names.items()})
    return table, ["region -> country", "town -> region"]


def flags(rng):
    table = amounts(rng, "a").assign(x=rng.choice(list("pqr"), ROWS), y=rng.choice(list("pqr"), ROWS))
    return pd.get_dummies(table).drop(columns="y_p"), ["x_p + x_q + x_r == 1", "y_q + y_r <= 1"]


def ordered_amounts(rng):
    table = amounts(rng, ["billed"])
    return table.assign(paid=(table.billed * rng.choice([0, 0.4, 0.9, 1], ROWS) ** rng.random(ROWS)).round(2)), [
        "paid <= billed"
    ]


def ordered_dates(rng):
    counts = np.c_[rng.integers(0, 700, ROWS), rng.geometric(0.2, (ROWS, 2)) - 1].cumsum(1)
    return pd.DataFrame(dict(zip("abc", map(days, counts.T)))), ["a <= b", "b <= c"]


def ordered_times(rng):
    start = rng.integers(0, 700, ROWS)
    times = (days(day) + pd.to_timedelta(rng.integers(9, 17, ROWS), "h") for day in (start, start + 1 + start % 5))
    return pd.DataFrame(dict(zip(["came", "left"], times))), ["came <= left"]


def ordered_months(rng):
    months = np.c_[rng.integers(0, 90, ROWS), rng.geometric(0.4, ROWS) - 1].cumsum(1)
    ends = pd.date_range("2015-01", periods=200, freq="ME")
    return amounts(rng, "a").assign(opened=ends[months[:, 0]], closed=ends[months[:, 1]]), ["opened <= closed"]


def not_applicable(rng):
    table = amounts(rng, ["loan", "rate", "pay"]).assign(kind=rng.choice(["owner", "tenant", "lodger"], ROWS))
    table.loc[table.kind == "tenant", ["loan", "rate"]] = np.nan
    return table, ["loan, rate do not apply where kind is 'tenant'"]


CASES = [sums, sum_within_rounding, difference, shares, multiple, product, lookups, flags]
CASES += [ordered_amounts, ordered_dates, ordered_times, ordered_months, not_applicable]


@pytest.mark.parametrize("case", CASES)
def test_a_rule_is_found_kept_and_turned_off(case):
    rng = np.random.default_rng(0)
    table, texts = case(rng)
    book, values = book_for(table)
    assert sorted(book.texts) == texts and not book.broken(values).any()
    assert not book_for(table, ignored=texts)[0].texts and not book_for(table, ignored=["all"])[0].texts
    if case is not not_applicable:
        assert sorted(book_for(table, texts, ["all"])[0].texts) == texts

    # Whatever is known of a row, and however badly the rest is drawn, the result keeps the rules and the known cells.
    whole = book.for_training(values)
    drawn = np.stack([rng.choice(column[column == column], ROWS) for column in whole.T], 1)
    known = np.where(rng.random(values.shape) < 0.5, np.nan, values)
    rows = book.mended(book.solved(known), drawn)[:, : book.width]
    assert not book.broken(rows).any() and np.array_equal(rows[known == known], known[known == known])
    assert case is not_applicable or not np.isnan(rows).any()

    # The independent cells are enough to give the row back.
    rebuilt = book.solved(book.independent(values).rows)[:, : book.width]
    np.testing.assert_allclose(rebuilt, values, rtol=1e-6, atol={sum_within_rounding: 1, multiple: 0.1}.get(case, 1e-6))


def test_rules_are_found_among_gaps_and_many_columns():
    rng = np.random.default_rng(1)
    table = amounts(rng, [f"c{index}" for index in range(300)]).eval("c200 = c198 + c199").round(2)
    assert book_for(table.mask(rng.random(table.shape) < 0.1))[0].texts == ["c200 == c198 + c199"]


def test_one_row_outside_the_sample_refutes_a_rule():
    table = pd.concat([sums(np.random.default_rng(seed))[0] for seed in range(20)], ignore_index=True)
    table.loc[7777, "total"] += 1
    assert [text for text in book_for(table)[0].texts if "==" in text] == ["part == a + b"]


@pytest.mark.parametrize("rows", [50, 1000])
def test_independent_columns_have_no_rule_and_no_flag(rows):
    for rng in map(np.random.default_rng, range(5)):
        table = pd.DataFrame(
            {f"n{mean}": rng.normal(mean, 1, rows).round(1) for mean in range(8)}
            | {f"f{index}": (rng.random(rows) < 0.03).astype(int) for index in range(5)}
            | {f"k{index}": [f"level {each}" for each in rng.zipf(3, rows).clip(max=9)] for index in range(4)}
        )
        assert book_for(table.mask(rng.random(table.shape) < 0.1))[0].is_plain


def test_a_lookup_lists_no_key_that_fewer_than_three_rows_hold():
    table = amounts(np.random.default_rng(2), "a").assign(grade=np.arange(ROWS) % 9)
    table.loc[:1, "grade"] = 77
    book, _ = book_for(table.assign(pay=1000 + table.grade**2))
    assert book.texts == ["grade -> pay"] and 77 not in book.rules[0].keys and 6929 not in book.rules[0].values


def test_an_input_is_never_derived():
    table, _ = sums(np.random.default_rng(3))
    assert book_for(table, target=["a"])[0].derived == [0]


@pytest.mark.parametrize(
    "text",
    ["0 < unit price <= 1e6", "`unit price` >= a / 2", "a + 1 > -a", "when >= 2022-01-03", "when < '2024-01-01 12:00'"],
)
def test_a_declared_rule_may_have_any_name_or_a_date(text):
    table = amounts(np.random.default_rng(4), "a").assign(when=days(np.arange(ROWS)))
    assert book_for(table.assign(**{"unit price": table.a}), [text], ["all"])[0].texts == [text]


@pytest.mark.parametrize(
    "text, message",
    [
        ("a <= 100", r"{above} of the 600 rows .* break the rule 'a <= 100'"),
        ("a <= bb", "rule 'a <= bb': the model has no column 'bb': did you mean 'b'"),
        ("1 < 2", "names no column"),
        ("a", "cannot read"),
        ("a ** 2 > 0", "cannot read"),
        ("a / 0 > 0", "cannot read"),
        ("a * b > 0", "cannot read"),
        ("a <= open('x', 'w')", "no column 'open'"),
        ("kind <= 3", "'kind', which is a category"),
        ("kind -> side", "break the rule 'kind -> side'"),
    ],
)
def test_a_bad_rule_is_refused(text, message):
    table = amounts(np.random.default_rng(5)).assign(kind=list("xy") * 300, side=list("pqr") * 200)
    with pytest.raises(ValueError, match=message.format(above=(table.a > 100).sum())):
        book_for(table, [text])


def test_a_sorted_amount_is_no_counter():
    table = amounts(rng := np.random.default_rng(6), "ab").sort_values("a")
    table = table.assign(meter=rng.exponential(9, ROWS).cumsum().round(1), serial=rng.permutation(ROWS) + 100)
    assert book_for(table)[0].clocks == [2, 3]

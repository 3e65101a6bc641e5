"""Rules and gaps: a copy of injury-claims, false rules on real and on independent columns, and the search's time."""

import time

import numpy as np
import pandas as pd
from reporting import print_row, print_title
from sets import benchmark
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sweep import TABLES, load, table_names

import pyro_tprior as tp
from pyro_tprior.data import read
from pyro_tprior.tables.rules.finding import rules_of
from pyro_tprior.tables.schema import TableSchema
from pyro_tprior.training.defaults import read_for

DATES = ["AccDate", "ReportDate", "FinDate"]
INDEPENDENT_TABLES, SIZES = 200, [(1_000_000, 20), (5000, 2000), (1000, 10)]


def found(table):
    """The rules that `train` would find, the schema that reads more rows, and the search's CPU time."""
    data = read_for({}, {}, table)
    split = data.split(0, 0)
    schema, start = TableSchema.fit(data, split.training), time.process_time()
    return rules_of(data, schema, split.training, [], []), schema, time.process_time() - start


def injury_claims(bench):
    table = pd.read_csv(bench.data_dir / "predict" / "injury-claims.csv.gz", parse_dates=DATES)
    train, test, _ = bench.split(table, np.zeros(len(table)), 0.5)
    samples = bench.trained("rules-injury-claims", train).sample(len(test))
    both = pd.concat([test, samples], ignore_index=True)
    both[DATES] = both[DATES].apply(lambda dates: (dates - pd.Timestamp(0)).dt.days)
    both = both.astype(dict.fromkeys(both.select_dtypes(exclude="number"), "category"))
    classifier, folds = HistGradientBoostingClassifier(random_state=0), StratifiedKFold(3, shuffle=True, random_state=0)
    detection = cross_val_score(classifier, both, both.index < len(test), cv=folds, scoring="roc_auc").mean()
    out_of_order = (samples.AccDate > samples.ReportDate) | (samples.ReportDate > samples.FinDate)
    return detection, int(out_of_order.sum()), (samples.filter(like="InjType").count(axis=1) > samples.InjNb).mean()


def on_other_half(table):
    """Each rule that one half shows, with the share of the other half that breaks it."""
    table = table.sample(frac=1, random_state=0)
    book, schema, _ = found(table[: len(table) // 2])
    other = read(table[len(table) // 2 :], schema).values
    return {text: count / len(other) for text, count in book.break_counts(other).items()}


def independent_table(rows, columns, rng):
    makers = [
        lambda: rng.normal(rng.integers(4), 1, rows).round(1),
        lambda: rng.lognormal(rng.integers(5), 1, rows).round(2),
        lambda: rng.poisson(rng.choice([0.1, 1, 20]), rows),
        lambda: (rng.random(rows) < rng.choice([0.02, 0.1, 0.5])).astype(int),
        lambda: pd.Series(rng.zipf(rng.choice([1.5, 3]), rows).clip(max=30)).map("level {}".format),
        lambda: pd.Timestamp("2020") + pd.to_timedelta(rng.integers(0, 900, rows) + rng.integers(900), "D"),
    ]
    table = pd.DataFrame({f"c{index}": makers[rng.integers(len(makers))]() for index in range(columns)})
    return table.mask(rng.random(table.shape) < rng.choice([0, 0, 0.05, 0.6], columns))


def search_and_training(rows, columns):
    """In CPU seconds, on correlated amounts and counts with a sum, an ordering and a lookup among them."""
    rng = np.random.default_rng(0)
    logs = rng.normal(size=(rows, 3)) @ rng.normal(size=(3, columns)) / 2 + rng.normal(3, 0.5, (rows, columns))
    table = pd.DataFrame(np.exp(logs).round(2)).add_prefix("c")
    table = table.assign(
        c0=table.c1 + table.c2, c3=(table.c4 * rng.random(rows)).round(2), c5=table.c6.rank() % 40 // 1
    )
    table["c7"] = table.c5 // 8
    book, _, search = found(table)
    start = time.process_time()
    tp.train(table, epochs=3)
    return len(book.texts), search, time.process_time() - start


@benchmark(__doc__)
def main(bench):
    print_title("A copy of half of injury-claims", "detection AUC", "dates out of order", "more injuries than counted")
    print_row(*bench.once("rules-injury-claims", lambda: injury_claims(bench)))

    print_title("Rules found on half of a real table", "table", "rules", "those that over 1% of the other half breaks")
    counts = []
    for package, item in table_names(bench.develop)[:TABLES]:
        shares = bench.once(f"rules-{package}-{item}", lambda name=(package, item): on_other_half(load(*name)))
        counts.append([len(shares), bool(false := [text for text, share in shares.items() if share > 0.01])])
        if shares:
            print_row(f"{package}/{item}", len(shares), "; ".join(false))
    print_row(f"all {len(counts)}", np.sum(counts, 0)[0], f"in {np.sum(counts, 0)[1]} tables")

    print_title(f"Rules found in {INDEPENDENT_TABLES} tables of 20 independent columns", "rows", "rules")
    for rows in 50, 300, 3000:
        tables = (independent_table(rows, 20, np.random.default_rng([rows, n])) for n in range(INDEPENDENT_TABLES))
        print_row(rows, bench.once(f"rules-{rows}", lambda t=tables: sum(len(found(each)[0].texts) for each in t)))

    print_title("The search, in CPU seconds", "rows", "columns", "rules", "search", "train, cut to 3 epochs")
    for size in SIZES:
        print_row(*size, *bench.once(f"rules-time-{size[0]}", lambda size=size: search_and_training(*size)))


if __name__ == "__main__":
    main()

"""The time of each verb in Python, on a narrow and a wide table, as the rows grow tenfold."""

import tempfile
import time
import warnings

import click
import numpy as np
import pandas as pd
from reporting import print_row, print_title

import pyro_tprior as tp

SIZES = (1, 1000, 10_000, 100_000, 1_000_000)


def table(rows, columns):
    loadings, rng = np.random.default_rng(0).normal(size=(5, columns)), np.random.default_rng(rows)
    return pd.DataFrame(rng.standard_t(4, (rows, 5)) @ loadings + rng.normal(size=(rows, columns))).add_prefix("c")


def seconds(function, repeats):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def verbs(run, crash):
    """`impute` gets a gap in every row."""
    return {
        "encode": run.encode,
        "score": run.score,
        "impute": lambda rows: run.impute(rows.assign(c0=np.nan)),
        "sample": lambda rows: run.sample(len(rows)),
        "sample, given a 1% tail": lambda rows: run.sample(len(rows), given={"c0": crash}),
        "explain": run.explain,
        "check": run.check,
    }


@click.command(help=__doc__)
@click.option("--limit", default=10.0, help="A size that would take more seconds than this is left out.")
def main(limit):
    warnings.simplefilter("ignore")
    for columns in (20, 200):
        with tempfile.TemporaryDirectory() as folder:
            tp.train(table(5000, columns), epochs=20, decay=20).save(folder)
            run, loading = tp.load(folder), seconds(lambda folder=folder: tp.load(folder), 3)
        print_title(
            f"Milliseconds, {columns} columns (`load`: {1e3 * loading:.0f})", "verb", *(f"{n:,}" for n in SIZES)
        )
        for name, verb in verbs(run, table(5000, columns).c0.quantile(0.01)).items():
            cells, expected = [], 0
            for size in SIZES:
                if expected > limit or (name == "check" and size == 1):
                    cells.append("")
                    continue
                rows = table(size, columns)
                taken = seconds(lambda verb=verb, rows=rows: verb(rows), 9 if size == 1 else 1)
                cells.append(1e3 * taken)
                expected = 10 * taken
            print_row(name, *cells)


if __name__ == "__main__":
    main()

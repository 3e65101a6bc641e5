"""The time of each verb, on a narrow and a wide table, as the rows grow tenfold: in Python, and as a command."""

import tempfile
import time
import warnings
from functools import cache, partial
from pathlib import Path

import click
import numpy as np
import pandas as pd
from commands import run_command
from reporting import print_row, print_title

import pyro_tprior as tp

SIZES = (1, 1000, 10_000, 100_000, 1_000_000)
VERBS = ("encode", "score", "impute", "sample", "given", "explain", "check")


def table(rows, columns, verb=None):
    """`impute` gets a gap in every row."""
    loadings, rng = np.random.default_rng(0).normal(size=(5, columns)), np.random.default_rng(rows)
    frame = pd.DataFrame(rng.standard_t(4, (rows, 5)) @ loadings + rng.normal(size=(rows, columns))).add_prefix("c")
    return frame.assign(c0=np.nan) if verb == "impute" else frame


@cache
def crash(columns):
    return table(5000, columns).c0.quantile(0.01)


def seconds(function, repeats):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def in_python(folder, verb, size):
    """Its seconds, and the cell to print."""
    run = tp.load(folder)
    if verb in ("sample", "given"):
        call = partial(run.sample, size, given={"c0": crash(run.schema.features)} if verb == "given" else None)
    else:
        call = partial(getattr(run, verb), table(size, run.schema.features, verb))
    # The first three scores of one row make its recording, so they should not be near the median.
    taken = seconds(call, {1: 99 if verb == "score" else 9, 1000: 1 + 2 * (verb != "explain")}.get(size, 1))
    return taken, 1e3 * taken


def as_command(folder, verb, size):
    columns, rows, out = tp.load(folder).schema.features, folder.parent / "rows.parquet", folder.parent / "out.parquet"
    if verb in ("sample", "given"):
        arguments = ["sample", folder, "-n", size, *(["--given", f"c0={crash(columns)}"] * (verb == "given"))]
    else:
        table(size, columns, verb).to_parquet(rows, row_group_size=100_000)
        arguments = [verb, folder, rows]
    taken, memory = run_command(*arguments, *(["-o", out] * (verb != "check")))
    out.unlink(missing_ok=True)
    return taken, f"{taken:.1f} s, {max(memory):.0f} MB"


def by_size(measure, verb, limit):
    fixed = expected = 0
    for size in SIZES:
        if expected > limit or (verb == "check" and size == 1):
            yield ""
            continue
        taken, cell = measure(verb, size)
        fixed = fixed or taken
        expected = 10 * (taken - fixed)
        yield cell


@click.command(help=__doc__)
@click.option("--limit", default=30.0, help="A size that would take more seconds than this is left out.")
@click.option("--verb", "verbs", multiple=True, type=click.Choice(VERBS), default=VERBS)
@click.option("--columns", "widths", multiple=True, type=int, default=(20, 200))
def main(limit, verbs, widths):
    warnings.simplefilter("ignore")
    for columns in widths:
        with tempfile.TemporaryDirectory() as parent:
            tp.train(table(5000, columns), epochs=20, decay=20).save(folder := Path(parent, "run"))
            loading = 1e3 * seconds(partial(tp.load, folder), 3)
            titles = {in_python: f"Milliseconds in Python (`load`: {loading:.0f})", as_command: "As a command"}
            for measure, title in titles.items():
                print_title(f"{title}, {columns} columns", "verb", *(f"{size:,}" for size in SIZES))
                for verb in verbs:
                    print_row(verb, *by_size(partial(measure, folder), verb, limit))


if __name__ == "__main__":
    main()

"""What links cost and save on half of adult: seconds to train, and rows a second in each verb."""

import time
import warnings
from pathlib import Path

import click
import numpy as np
import pandas as pd
from reporting import print_row, print_title

import pyro_tprior as tp


def timed(function, *args, **options):
    start = time.perf_counter()
    return function(*args, **options), time.perf_counter() - start


def figures(table, **options):
    run, seconds = timed(tp.train, table, **options)
    rows = table[:3000]
    gappy = rows.mask(np.random.default_rng(0).random(rows.shape) < 0.2)
    calls = [(run.impute, gappy), (run.explain, rows), (run.score, rows), (run.sample, 100_000)]
    speeds = ((len(answer) / taken) for answer, taken in (timed(*call) for call in calls))
    return f"{seconds:.0f}", *(f"{speed:,.0f}" for speed in speeds)


@click.command(help=__doc__)
@click.option("--data-dir", envvar="PYRO_TPRIOR_DATA", required=True, help="Holds mixed/adult.csv.gz.")
def main(data_dir):
    warnings.simplefilter("ignore")
    table = pd.read_csv(Path(data_dir, "mixed", "adult.csv.gz")).sample(frac=0.5, random_state=0)
    print_title("Half of adult", "model", "train, s", "impute", "explain", "score", "sample")
    print_row("default, with links", *figures(table))
    print_row("--no-links", *figures(table, links=False))


if __name__ == "__main__":
    main()

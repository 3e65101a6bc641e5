"""The verbs' rows a second beside their peers', on 20,000 training rows of 20 columns and on adult.

`--released` names a checkout of version 0.2.0, which is then timed in the same way.
"""

import json
import os
import subprocess
import sys
import time
import warnings
from pathlib import Path

import click
import numpy as np
import pandas as pd
from imputation import missforest
from reporting import print_row, print_title
from sklearn.neighbors import NearestNeighbors
from verbs import table

import pyro_tprior as tp

ROWS = 10_000


def speed(function, rows=ROWS):
    times = []
    for _ in range(3):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return rows / min(times)


def tables(data_dir):
    adult = pd.read_csv(Path(data_dir, "mixed", "adult.csv.gz")).dropna().sample(frac=1, random_state=0)
    adult = adult.astype(dict.fromkeys(adult.select_dtypes(exclude="number"), "category"))
    for name, rows in ("20 numbers", table(20_000 + ROWS, 20)), ("adult", adult):
        # A verb's time hardly depends on how long the model was trained.
        yield name, tp.train(rows[:20_000], epochs=10, decay=10, warmup=1), rows[:20_000], rows[-ROWS:]


def shared_verbs(run, rows):
    return {"score": speed(lambda: run.score(rows)), "sample": speed(lambda: run.sample(10 * ROWS), 10 * ROWS)}


@click.command(help=__doc__)
@click.option("--data-dir", envvar="PYRO_TPRIOR_DATA", required=True, help="Holds mixed/adult.csv.gz.")
@click.option("--released", type=Path)
@click.option("--as-released", is_flag=True, hidden=True)
def main(data_dir, released, as_released):
    warnings.simplefilter("ignore")
    if as_released:
        return print(json.dumps({name: shared_verbs(run, rows) for name, run, _, rows in tables(data_dir)}))
    command = [sys.executable, __file__, "--data-dir", data_dir, "--as-released"]
    old = released and json.loads(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(released)}))
    print_title("Rows a second", "table", "verb", "ours", "peer", "its speed", "ours over the peer's")
    for name, run, train, rows in tables(data_dir):
        gappy = rows.mask(np.random.default_rng(0).random(rows.shape) < 0.2)
        next(forests := missforest(train[:2000], [gappy] * 4))  # Forests on more rows would be slower.
        pairs = [("impute", speed(lambda: run.impute(gappy)), "fitted forests", speed(lambda: next(forests)))]  # noqa: B023
        if name != "adult":
            neighbours = NearestNeighbors(n_neighbors=5).fit(train)
            ours, theirs = speed(lambda: run.score(rows, particles=1)), speed(lambda: neighbours.kneighbors(rows))  # noqa: B023
            pairs.append(("`score(particles=1)`", ours, "kNN", theirs))
        pairs += [(verb, ours, "0.2.0", old[name][verb]) for verb, ours in shared_verbs(run, rows).items() if old]
        for verb, ours, peer, theirs in pairs:
            print_row(name, verb, f"{ours:,.0f}", peer, f"{theirs:,.0f}", ours / theirs)


if __name__ == "__main__":
    main()

"""What people wait for: a whole default `train` from the command line, in a new process with no cache."""

import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

import click
import numpy as np
import pandas as pd
import torch
from commands import run_command
from reporting import print_row, print_title

import pyro_tprior as tp
from pyro_tprior.data import read


def numpyro_run(run, file):
    """Its seconds and last validation loss, for the model and the number of steps that `run` had."""
    data, schema = read(file, run.schema), run.schema
    training, validation = data.split(run.config.validation, run.config.seed)
    rows = schema.encode(data.values[np.concatenate([validation, training])], torch.device("cpu"))[0]
    np.save(file.with_suffix(".npy"), rows.numpy())
    sizes = {"numbers": schema.numbers, "classes": schema.class_counts, "validation_rows": len(validation)}
    config = json.dumps(asdict(run.config) | sizes | {"epochs": len(run.history)})
    script, start = Path(__file__).parent / "contenders" / "numpyro_table.py", time.perf_counter()
    loss = subprocess.check_output([sys.executable, script, file.with_suffix(".npy"), config])
    return time.perf_counter() - start, float(loss)


@click.command(help=__doc__)
@click.option("--data-dir", envvar="PYRO_TPRIOR_DATA", required=True, help="Holds mixed/adult.csv.gz.")
def main(data_dir):
    rng, folder = np.random.default_rng(0), Path(tempfile.mkdtemp(prefix="pyro_tprior_whole_runs_"))
    small = rng.standard_t(4, (5000, 5)) @ rng.normal(size=(5, 20)) + rng.standard_t(4, (5000, 20))
    tables = {
        "5,000 x 20": pd.DataFrame(small).add_prefix("c"),
        "half of adult": pd.read_csv(Path(data_dir, "mixed", "adult.csv.gz")).sample(frac=0.5, random_state=0),
    }
    headings = "ours", "--compile off", "NumPyro", "ours, two at once", "peak MB", "validation loss: ours / NumPyro's"
    print_title("Seconds", "table", *headings)
    for index, (name, table) in enumerate(tables.items()):
        table.to_csv(file := folder / f"{index}.csv", index=False)

        def train(out, *options, file=file):
            return run_command("train", file, "--quiet", "--out", folder / f"{file.stem}-{out}", *options)

        (seconds, memory), (plain, _) = train("alone"), train("plain", "--compile", "off")
        peer, loss = numpyro_run(run := tp.load(folder / f"{index}-alone"), file)
        with ThreadPoolExecutor(2) as pool:
            shared = max(each for each, _ in pool.map(train, ["first", "second"]))
        print_row(
            name, seconds, plain, peer, shared, max(memory), f"{run.history.validation_loss.iloc[-1]:.2f} / {loss:.2f}"
        )


if __name__ == "__main__":
    main()

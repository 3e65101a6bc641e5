"""What people wait for: a whole `train --no-links`, in a new process with no cache, beside NumPyro's same steps."""

import json
import math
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
from pyro_tprior.training.building import build


def python(*args):
    """Its seconds, and what it printed."""
    start = time.perf_counter()
    printed = subprocess.check_output([sys.executable, *args])
    return time.perf_counter() - start, printed


def numpyro_runs(run, file):
    """With a cold cache and a warm one, for the model, the first weights and the steps that `run` had."""
    data, schema, folder = read(file, run.schema), run.schema, Path(tempfile.mkdtemp(dir=file.parent))
    training, validation = data.split(run.config.validation, run.config.seed)
    rows = schema.encode(data.values[np.concatenate([validation, training])], torch.device("cpu"))[0]
    np.save(folder / "rows.npy", torch.cat([part for part in rows if part is not None], 1).numpy())
    np.savez(folder / "weights.npz", **build(run.config, schema, {}).state_dict())
    sizes = {"numbers": schema.numbers, "classes": schema.class_counts, "validation_rows": len(validation)}
    (folder / "config.json").write_text(json.dumps(asdict(run.config) | sizes | {"epochs": len(run.history)}))
    script = Path(__file__).parent / "contenders" / "numpyro_table.py"
    (cold, printed), (warm, _) = python(script, folder), python(script, folder)
    return f"{cold:.1f} / {warm:.1f}", *map(float, printed.split())


@click.command(help=__doc__)
@click.option("--data-dir", envvar="PYRO_TPRIOR_DATA", required=True, help="Holds mixed/adult.csv.gz.")
def main(data_dir):
    rng = np.random.default_rng(0)
    small = rng.standard_t(4, (5000, 5)) @ rng.normal(size=(5, 20)) + rng.standard_t(4, (5000, 20))
    tables = {
        "5,000 x 20": pd.DataFrame(small).add_prefix("c"),
        "half of adult": pd.read_csv(Path(data_dir, "mixed", "adult.csv.gz")).sample(frac=0.5, random_state=0),
    }
    times = "the command", "`tp.train`", "`--compile off`", "NumPyro, cold / warm", "two commands at once"
    print_title("Seconds", "table", *times, "peak MB", "ms a step: ours / NumPyro's", "validation loss")
    for name, table in tables.items():
        with tempfile.TemporaryDirectory() as folder:
            table.to_csv(file := Path(folder, "table.csv"), index=False)

            def train(out, *options, file=file):
                return run_command("train", file, "--no-links", "--quiet", "--out", file.with_name(out), *options)

            (seconds, memory), (plain, _) = train("alone"), train("plain", "--compile", "off")
            in_python, _ = python("-c", "import sys, pyro_tprior as tp; tp.train(sys.argv[1], links=False)", file)
            peer, loss, peer_step = numpyro_runs(run := tp.load(file.with_name("alone")), file)
            with ThreadPoolExecutor(2) as pool:
                shared = max(each for each, _ in pool.map(train, ["first", "second"]))
            losses = f"{run.history.validation_loss.iloc[-1]:.2f} / {loss:.2f}"
            batches = math.ceil(len(table) * (1 - run.config.validation) / run.config.batch_size)
            steps = f"{1e3 * run.history.seconds.median() / batches:.2f} / {peer_step:.2f}"
            print_row(name, seconds, in_python, plain, peer, shared, max(memory), steps, losses)


if __name__ == "__main__":
    main()

"""Time and memory as rows and epochs grow, and what checkpoints cost."""

import tempfile
import time
from pathlib import Path

import click
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
from commands import run_command
from reporting import print_row, print_title

import pyro_tprior as tp
from pyro_tprior.training.loop import Trainer

COLUMNS, BLOCK = 50, 100_000


def blocks(rows):
    rng = np.random.default_rng(0)
    loadings = rng.normal(size=(8, COLUMNS))
    for start in range(0, rows, BLOCK):
        count = min(BLOCK, rows - start)
        yield (rng.standard_t(4, (count, 8)) @ loadings + rng.normal(size=(count, COLUMNS))).astype(np.float32)


def write(path, rows):
    if path.suffix == ".npy":
        array = np.lib.format.open_memmap(path, "w+", np.float32, (rows, COLUMNS))
        for index, block in enumerate(blocks(rows)):
            array[index * BLOCK : (index + 1) * BLOCK] = block
        return
    schema = pa.schema((f"c{index}", pa.float32()) for index in range(COLUMNS))
    with pyarrow.csv.CSVWriter(path, schema) as writer:
        for block in blocks(rows):
            writer.write_table(pa.table(list(block.T), schema=schema))


def by_rows(folder, files, particles):
    print_title(
        f"50 columns; score with {particles} particle(s)",
        "file",
        "rows",
        "s an epoch",
        "train s",
        "train MB",
        "score s",
        "score MB",
    )
    for suffix, rows in files:
        data, run = folder / f"{rows}.{suffix}", folder / f"run-{rows}-{suffix}"
        write(data, rows)
        train = run_command(
            "train", data, "--epochs", 1, "--batch-size", 512, "--likelihood", "student-t", "--quiet", "--out", run
        )
        score = run_command("score", run, data, "--particles", particles, "-o", folder / f"scores.{suffix}")
        epoch = pd.read_csv(run / "history.csv").seconds[0]
        print_row(suffix, f"{rows:,}", epoch, train[0], max(train[1]), score[0], max(score[1]))
        data.unlink()


def by_epochs(folder):
    write(folder / "small.npy", 1000)
    _, memory = run_command(
        "train",
        folder / "small.npy",
        "--epochs",
        1000,
        "--patience",
        0,
        "--batch-size",
        256,
        "--quiet",
        "--out",
        folder / "long",
    )
    print_title("MB during 1,000 epochs", "30% of the way", "50%", "70%", "90%")
    print_row(*(memory[int(share * len(memory))] for share in (0.3, 0.5, 0.7, 0.9)))


def checkpoints(folder):
    spent, save = [], Trainer._save

    def timed(*args):
        start = time.perf_counter()
        save(*args)
        spent.append(time.perf_counter() - start)

    Trainer._save = timed
    print_title("Checkpoints", "model", "saves", "s saving", "s in steps", "share")
    wide = np.random.default_rng(0).random((4000, 11025)) < 0.1
    cases = {
        "ovals": ("ovals", {}),
        "4 million weights": (
            wide,
            {"prior": "mvn-full", "network": "linear", "latent_dim": 25, "patience": 0, "epochs": 60},
        ),
    }
    for name, (data, options) in cases.items():
        spent.clear()
        steps = tp.train(data, out=folder / name, **options).history.seconds.sum()
        print_row(name, len(spent), sum(spent), steps, f"{sum(spent) / steps:.1%}")


@click.command(help=__doc__)
@click.option("--rows", "sizes", multiple=True, type=int, default=(100_000, 1_000_000, 10_000_000))
@click.option("--csv-rows", multiple=True, type=int, default=(3_000_000,))
@click.option("--particles", default=2, help="For score, whose time is proportional to it.")
def main(sizes, csv_rows, particles):
    with tempfile.TemporaryDirectory() as name:
        by_rows(Path(name), [("npy", rows) for rows in sizes] + [("csv", rows) for rows in csv_rows], particles)
        by_epochs(Path(name))
        checkpoints(Path(name))


if __name__ == "__main__":
    main()

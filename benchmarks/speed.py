"""Time our training step beside its peers', interleaved. Prints Markdown tables.

Each contender lives in its own process, and they take turns, an epoch each.
"""

import importlib
import itertools
import math
import multiprocessing
import os
import resource
import statistics
import tempfile
import time
from pathlib import Path

import click
import numpy as np
import pandas as pd
from commands import run_command
from contenders import CONTENDERS
from reporting import print_row, print_title
from workloads import PRIORS, WORKLOADS, make_data

TABLES = ("steps", "command", "start-up")
PAPER = (
    "--network",
    "linear",
    "--no-bias",
    "--latent-dim",
    25,
    "--batch-size",
    32,
    "--lr",
    1e-4,
    "--decay",
    0,
    "--validation",
    0,
)
OMNIGLOT_ROWS = 19_280


def serve(contender, cache, pipe):
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
    module, function = CONTENDERS[contender]
    make = getattr(importlib.import_module(f"contenders.{module}"), function)
    models = {}  # One for each prior, so that priors take turns too.
    for case in iter(pipe.recv, None):
        workload, prior, batch_size, data, device = case
        if prior not in models or models[prior][0] != case:
            models[prior] = case, make(WORKLOADS[workload], prior, batch_size, np.load(data), device)
        start = time.perf_counter()
        loss = models[prior][1]()
        pipe.send((time.perf_counter() - start, loss, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024))


class Worker:
    def __init__(self, contender, cache):
        self.contender, (self.pipe, theirs) = contender, multiprocessing.Pipe()
        context = multiprocessing.get_context("forkserver")
        self.process = context.Process(target=serve, args=(contender, cache, theirs), daemon=True)
        self.process.start()
        theirs.close()

    def epoch(self, case):
        """Its seconds, and the process's peak memory in MB."""
        time.sleep(0.02)  # Lets the last contender's threads stop spinning.
        self.pipe.send(case)
        seconds, loss, peak = self.pipe.recv()
        if not math.isfinite(loss):
            raise click.ClickException(f"{self.contender}'s loss is {loss} on {case}")
        return seconds, peak

    def stop(self):
        self.pipe.send(None)
        self.process.join()


def steady_state(groups, contenders, rounds, cache):
    print_title("Milliseconds a step (median)", "model", "batch", "prior", *contenders, "fastest peer / ours")
    workers, ratios = [Worker(contender, cache) for contender in contenders], []
    for cases in groups:
        turns = [[[worker.epoch(case)[0] for case in cases] for worker in workers] for _ in range(1 + rounds)]
        for (workload, prior, batch_size, *_), seconds in zip(cases, np.median(turns[1:], 0).T):
            ours, *peers = 1e3 * seconds * batch_size / WORKLOADS[workload].rows
            ratios.append(min(peers) / ours)
            print_row(workload, batch_size, prior, ours, *peers, ratios[-1])
    print(f"\nThe geometric mean of the last column is {statistics.geometric_mean(ratios):.2f}.")
    for worker in workers:
        worker.stop()


def start_up(cases, contenders):
    print_title(
        "Seconds from a new process to the end of epoch 1 (cold / warm cache), and peak MB", "model", *contenders
    )
    for case in cases:
        cells = []
        for contender in contenders:
            with tempfile.TemporaryDirectory() as cache:
                seconds = []
                for _ in range(2 if contender in ("ours", "NumPyro") else 1):  # The others cache nothing.
                    start, worker = time.perf_counter(), Worker(contender, cache)
                    _, peak = worker.epoch(case)
                    seconds.append(f"{time.perf_counter() - start:.1f}")
                    worker.stop()
            cells.append(f"{' / '.join(seconds)} s, {peak:.0f} MB")
        print_row(case[0], *cells)


def through_the_command(cases, contenders, rounds, cache, data_dir):
    """Ours is `train` on all of Omniglot, with a cold cache. The peers run just before it and just after."""
    peers = contenders[1:]
    titles = "prior", "the command", *peers, "fastest peer / ours", "its first epoch, s"
    print_title("The paper's Omniglot model, in milliseconds a step", *titles)
    workers = [Worker(peer, cache) for peer in peers]
    for case in cases:

        def turns(case=case):
            return [[worker.epoch(case)[0] for worker in workers] for _ in range(1 + rounds)][1:]

        with tempfile.TemporaryDirectory() as folder:
            before, os.environ["TORCHINDUCTOR_CACHE_DIR"] = turns(), folder
            options = "--prior", case[1], "--epochs", 1 + rounds, "--compile", "on", "--device", case[-1], "--quiet"
            run_command("train", "omniglot", *PAPER, *options, "--data-dir", data_dir, "--out", Path(folder, "run"))
            first, *later = pd.read_csv(Path(folder, "run", "history.csv")).seconds
        ours = 1e3 * np.median(later) / math.ceil(OMNIGLOT_ROWS / 32)
        theirs = 1e3 * np.median(before + turns(), 0) * 32 / WORKLOADS["omniglot"].rows
        print_row(case[1], ours, *theirs, min(theirs) / ours, first)
    for worker in workers:
        worker.stop()


@click.command(help=__doc__)
@click.option("--data-dir", envvar="PYRO_TPRIOR_DATA", help="Holds omniglot/ and mnist10k.npz.")
@click.option("--workload", "workloads", multiple=True, type=click.Choice(WORKLOADS), default=list(WORKLOADS))
@click.option("--prior", "priors", multiple=True, type=click.Choice(PRIORS), default=PRIORS)
@click.option("--batch-size", "batch_sizes", multiple=True, type=int, default=(32, 512))
@click.option("--peer", "peers", multiple=True, type=click.Choice(list(CONTENDERS)[1:]), default=list(CONTENDERS)[1:])
@click.option("--table", "tables", multiple=True, type=click.Choice(TABLES), default=TABLES)
@click.option("--rounds", default=7, help="Timed epochs for each contender and case.")
@click.option("--device", type=click.Choice(["cpu", "cuda"]), default="cpu")
def main(data_dir, workloads, priors, batch_sizes, peers, tables, rounds, device):
    contenders = ["ours", *peers]
    cache = os.path.join(tempfile.gettempdir(), "pyro_tprior_benchmark_cache")
    with tempfile.TemporaryDirectory() as folder:
        files = {name: Path(folder, f"{name}.npy") for name in workloads}
        for name, file in files.items():
            np.save(file, make_data(name, data_dir))
        if "steps" in tables:
            grid = itertools.product(workloads, batch_sizes)
            groups = [[(name, prior, size, files[name], device) for prior in priors] for name, size in grid]
            steady_state(groups, contenders, rounds, cache)
        if "command" in tables and "omniglot" in workloads:
            cases = [("omniglot", prior, 32, files["omniglot"], device) for prior in priors]
            through_the_command(cases, contenders, rounds, cache, data_dir)
        if "start-up" in tables:
            start_up([(name, priors[-1], batch_sizes[0], files[name], device) for name in workloads], contenders)


if __name__ == "__main__":
    main()

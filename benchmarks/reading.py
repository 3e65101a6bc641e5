"""How long a CSV file takes to read beside pandas, and how time and memory grow with its size.

python benchmarks/reading.py
"""

import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
from reporting import print_row, print_title

from pyro_tprior.data import read

WIDE = 2000


def seconds(function, *args, **options):
    """The best of three."""
    times = []
    for _ in range(3):
        start = time.perf_counter()
        function(*args, **options)
        times.append(time.perf_counter() - start)
    return min(times)


def beside_pandas(path):
    print_title(f"{WIDE:,} columns", "cells", "rows", "pandas s", "pyro_tprior s", "ratio")
    rng = np.random.default_rng(0)
    for rows in 200, 2000:
        numbers = pd.DataFrame(rng.normal(size=(rows, WIDE)).round(4)).add_prefix("c")
        cases = {
            "decimals": (numbers, {}),
            "digits": (numbers.abs().astype(int), {}),
            "a tenth NA": (numbers.mask(rng.random(numbers.shape) < 0.1), {"na_rep": "NA"}),
            "decimal commas": (numbers, {"sep": ";", "decimal": ","}),
        }
        for name, (frame, options) in cases.items():
            frame.to_csv(path, index=False, **options)
            options.pop("na_rep", None)
            theirs, ours = seconds(pd.read_csv, path, **options), seconds(read, path, categories=True)
            print_row(name, f"{rows:,}", theirs, ours, ours / theirs)


def megabytes(field):
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


def measure(path, small):
    """Seconds, and the peak of memory above that of a process which has read a tiny file. Linux only."""
    read(small, categories=True)
    before, start = megabytes("VmRSS"), time.perf_counter()
    read(path, categories=True)
    return time.perf_counter() - start, megabytes("VmHWM") - before


def write(path, rows, columns):
    values = np.random.default_rng(0).normal(size=(columns, rows)).round(4)
    pyarrow.csv.write_csv(pa.table(list(values), [f"c{index}" for index in range(columns)]), path)


def growth(path):
    print_title("Ten times the rows, and ten times the columns", "rows", "columns", "file MB", "s", "peak MB")
    write(small := path.with_name("small.csv"), 10, 2)
    for rows, columns in (50_000, 20), (500_000, 20), (500, WIDE), (5000, WIDE), (500, 10 * WIDE):
        write(path, rows, columns)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            figures = fresh.submit(measure, path, small).result()
        print_row(f"{rows:,}", f"{columns:,}", path.stat().st_size / 2**20, *figures)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        beside_pandas(Path(folder, "table.csv"))
        growth(Path(folder, "table.csv"))

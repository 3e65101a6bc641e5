"""What people wait for: a whole default `train` from the command line, in a new process with no cache."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click
import numpy as np
import pandas as pd
from commands import run_command
from reporting import print_row, print_title


@click.command(help=__doc__)
@click.option("--data-dir", envvar="PYRO_TPRIOR_DATA", required=True, help="Holds mixed/adult.csv.gz.")
def main(data_dir):
    rng, folder = np.random.default_rng(0), Path(tempfile.mkdtemp(prefix="pyro_tprior_whole_runs_"))
    small = rng.standard_t(4, (5000, 5)) @ rng.normal(size=(5, 20)) + rng.standard_t(4, (5000, 20))
    tables = {
        "5,000 x 20": pd.DataFrame(small).add_prefix("c"),
        "half of adult": pd.read_csv(Path(data_dir, "mixed", "adult.csv.gz")).sample(frac=0.5, random_state=0),
    }
    print_title("Seconds", "table", "default", "--compile off", "two at once", "peak MB")
    for index, (name, table) in enumerate(tables.items()):
        table.to_csv(file := folder / f"{index}.csv", index=False)

        def train(out, *options, file=file):
            return run_command("train", file, "--quiet", "--out", folder / f"{file.stem}-{out}", *options)

        (seconds, memory), (plain, _) = train("alone"), train("plain", "--compile", "off")
        with ThreadPoolExecutor(2) as pool:
            shared = max(each for each, _ in pool.map(train, ["first", "second"]))
        print_row(name, seconds, plain, shared, max(memory))


if __name__ == "__main__":
    main()

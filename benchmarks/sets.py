"""The data that the quality benchmarks share, and a folder that keeps their runs and figures so that they resume."""

import json
import shutil
import warnings
from dataclasses import dataclass
from pathlib import Path

import click
import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

import pyro_tprior as tp

PRIORS = ("mvt-diag", "mvt-full", "batch-st", "mvn-diag", "mvn-full")  # The default comes first.
MIXED = {
    "adult": "income",
    "card-default": "default_payment_next_month",
    "diamonds": "cut",
    "german-credit": "default",
    "shoppers": "Revenue",
}


@dataclass
class Bench:
    data_dir: Path
    out: Path
    develop: bool
    priors: tuple

    def trained(self, name, data, **options):
        """A run at the defaults, trained once."""
        path = self.out / "-".join([name, *(f"{value}" for value in options.values())])
        if not (path / "metrics.json").exists():
            shutil.rmtree(path, ignore_errors=True)
            tp.train(data, **options).save(path)
        return tp.load(path)

    def once(self, name, measure):
        """What `measure` gives, which must be JSON."""
        file = self.out / f"{name}.json"
        if not file.exists():
            self.out.mkdir(parents=True, exist_ok=True)
            file.write_text(json.dumps(measure(), default=lambda value: value.tolist()))
        return json.loads(file.read_text())

    def split(self, rows, labels, share):
        """With `develop`, the training part is split again, so that no test row is seen."""
        for _ in range(1 + self.develop):
            rows, test, labels, test_labels = train_test_split(
                rows, labels, test_size=share, random_state=42, stratify=labels
            )
        return rows, test, test_labels

    def anomaly_sets(self, *folders):
        """Each set's name, training rows, test rows and test labels. Anomalies stay in the training part."""
        for file in [file for folder in folders for file in sorted(Path(self.data_dir, folder).glob("*.npz"))]:
            arrays = np.load(file)
            yield file.stem, *self.split(arrays["X"].astype(float), arrays["y"].ravel(), 0.4)

    def clean_anomaly_sets(self):
        """Like `anomaly_sets`, but with no anomalies among the training rows. `develop` takes every other set."""
        for file in sorted(Path(self.data_dir, "anomaly-clean").glob("*.npz"))[:: 1 + self.develop]:
            arrays = np.load(file)
            yield file.stem, arrays["train"].astype(float), arrays["test"].astype(float), arrays["y"].ravel()

    def numeric_sets(self):
        """The eight sets in anomaly/, and wine."""
        for name, train, test, _ in self.anomaly_sets("anomaly"):
            yield name, train, test
        wine = pd.read_csv(Path(self.data_dir, "tables", "winequality-white.csv"), sep=";").drop(columns="quality")
        yield "wine", *self.split(wine.to_numpy(), np.zeros(len(wine)), 0.4)[:2]

    def mixed_sets(self):
        """Each table in halves."""
        for name in MIXED:
            table = pd.read_csv(Path(self.data_dir, "mixed", f"{name}.csv.gz")).drop(columns="ID", errors="ignore")
            yield name, *(half.reset_index(drop=True) for half in self.split(table, np.zeros(len(table)), 0.5)[:2])


def benchmark(text):
    """Makes a command of a function that takes a `Bench`."""

    def decorate(function):
        @click.command(help=text)
        @click.option("--data-dir", envvar="PYRO_TPRIOR_DATA", required=True, help="Holds the data sets' folders.")
        @click.option("--out", type=Path, default="runs/benchmarks", help="Keeps runs and figures. Delete it to redo.")
        @click.option("--develop", is_flag=True, help="Use the training rows alone, as for choosing defaults.")
        @click.option("--prior", "priors", multiple=True, type=click.Choice(PRIORS), default=PRIORS[:1])
        def main(data_dir, out, develop, priors):
            warnings.simplefilter("ignore")
            function(Bench(Path(data_dir), out / ("develop" if develop else "test"), develop, priors))

        return main

    return decorate

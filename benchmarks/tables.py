"""Anomaly detection, density and imputation on real tables, at the defaults, with peers beside them.

Each set is split 60/40, anomalies left in. `--develop` splits the training part again and scores that,
so that defaults can be chosen without seeing a test row.
"""

from pathlib import Path

import click
import numpy as np
import pandas as pd
from reporting import print_row, print_title
from sklearn.ensemble import IsolationForest
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer
from sklearn.metrics import roc_auc_score
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import train_test_split
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler

import pyro_tprior as tp

HIDDEN_SHARE = 0.2


def load_sets(data_dir, develop):
    """Each set's name, standardised training and test rows, and the test labels if it has any."""
    sets = {file.stem: np.load(file) for file in sorted(Path(data_dir, "anomaly").glob("*.npz"))}
    wine = pd.read_csv(Path(data_dir, "tables", "winequality-white.csv"), sep=";").drop(columns="quality")
    sets["wine"] = {"X": wine.to_numpy(), "y": np.zeros(len(wine))}
    for name, arrays in sets.items():
        train, labels = arrays["X"].astype(float), arrays["y"].ravel()
        for _ in range(1 + develop):
            train, test, labels, test_labels = train_test_split(
                train, labels, test_size=0.4, random_state=42, stratify=labels
            )
        scaler = StandardScaler().fit(train)
        yield name, scaler.transform(train), scaler.transform(test), test_labels


def anomaly(run, train, test, labels):
    if not labels.any():
        return [np.nan] * 4
    scores = [
        run.anomaly_score(test),
        -run.log_prob(test),
        -IsolationForest(random_state=0).fit(train).score_samples(test),
        NearestNeighbors(n_neighbors=5).fit(train).kneighbors(test)[0][:, -1],
    ]
    return [roc_auc_score(labels, score) for score in scores]


def density(run, train, test, labels):
    gaussian = tp.train(train, prior="mvn-diag", likelihood="normal")
    mixtures = [GaussianMixture(count, random_state=0).fit(train) for count in (1, 2, 3, 4, 6, 8, 12, 16, 24)]
    mixture = min(mixtures, key=lambda each: each.bic(train))
    return [run.log_prob(test).mean(), gaussian.log_prob(test).mean(), mixture.score(test)]


def imputation(run, train, test, labels):
    hidden = np.random.default_rng(0).random(test.shape) < HIDDEN_SHARE
    gappy = np.where(hidden, np.nan, test)
    filled = [run.impute(gappy), IterativeImputer(random_state=0).fit(train).transform(gappy)]
    return [np.abs(each - test)[hidden].mean() for each in filled]


MEASURES = {
    anomaly: ("ROC-AUC", "anomaly_score", "−log_prob", "IsolationForest", "5-NN distance"),
    density: ("Held-out log p(x) a row", "defaults", "mvn-diag, normal", "Gaussian mixture (BIC)"),
    imputation: ("Imputation error (MAE)", "impute", "IterativeImputer"),
}


@click.command(help=__doc__)
@click.option("--data-dir", envvar="PYRO_TPRIOR_DATA", required=True, help="Holds anomaly/ and tables/.")
@click.option("--develop", is_flag=True)
def main(data_dir, develop):
    results = {measure: {} for measure in MEASURES}
    for name, *parts in load_sets(data_dir, develop):
        run = tp.train(parts[0])
        for measure, rows in results.items():
            rows[name] = measure(run, *parts)
    for measure, (title, *columns) in MEASURES.items():
        print_title(title, "set", *columns)
        rows = {name: row for name, row in results[measure].items() if not np.isnan(row).all()}
        for name, row in (rows | {"mean": np.mean(list(rows.values()), 0)}).items():
            print_row(name, *(f"{value:.3f}" for value in row))


if __name__ == "__main__":
    main()

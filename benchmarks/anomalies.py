"""ROC-AUC on 25 anomaly sets beside three peers, and whether the p-values keep their promise.

Each set is split 60/40, with the anomalies left in the training part. Four candidate scores are built from the
anomaly score's terms. The last two columns choose for each set the candidate with the best mean on the other 24: on
their training parts alone, split again, and on their test parts.
"""

from dataclasses import replace

import numpy as np
import torch
from pyod.models.ecod import ECOD
from pyod.models.knn import KNN
from reporting import print_row, print_title
from sets import benchmark
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import StandardScaler

from pyro_tprior.data import read
from pyro_tprior.verbs import anomaly_score

CANDIDATES = ("anomaly_score", "both distances", "robust t alone", "near rows alone")
PEERS = ("IsolationForest", "ECOD", "kNN")


def candidates(run, test):
    terms = anomaly_score.terms(run._model, read(test))
    distances = run._model.fitted.detector.distances.terms(torch.from_numpy(test)).numpy()
    return [terms.sum(1), terms[:, 0], *distances.T]


def peers(train, test):
    scale = StandardScaler().fit(train).transform
    forest = -IsolationForest(random_state=0).fit(train).score_samples(test)
    return [forest, *(peer.fit(scale(train)).decision_function(scale(test)) for peer in (ECOD(), KNN()))]


def aucs(bench):
    rows = {}
    for name, train, test, labels in bench.anomaly_sets("anomaly", "anomaly-more"):

        def measure(name=name, train=train, test=test, labels=labels):
            scores = [*candidates(bench.trained(name, train), test), *peers(train, test)]
            return [roc_auc_score(labels, score) for score in scores]

        rows[name] = bench.once(f"anomalies-{name}", measure)
    return list(rows), np.array(list(rows.values()))


@benchmark(__doc__)
def main(bench):
    (names, table), (_, inner) = aucs(bench), aucs(replace(bench, develop=True, out=bench.out.with_name("develop")))
    choices = [(judge.sum(0) - judge)[:, : len(CANDIDATES)].argmax(1) for judge in (inner, table)]
    table = np.column_stack([table, *(table[np.arange(len(table)), choice] for choice in choices)])
    print_title("ROC-AUC", "set", *CANDIDATES, *PEERS, "chosen on training parts", "chosen on test parts")
    for name, row in zip([*names, "mean"], [*table, table.mean(0)]):
        print_row(name, *(f"{value:.3f}" for value in row))

    shares = {}
    for name, train, test in bench.mixed_sets():

        def flagged(name=name, train=train, test=test):
            p_values = bench.trained(name, train, prior=bench.priors[0]).score(test, 1).p_value
            return [(p_values <= level).mean() for level in (0.05, 0.01)]

        shares[name] = bench.once(f"p-values-{name}", flagged)
    print_title("The share of test rows that are flagged", "table", "p ≤ 0.05", "p ≤ 0.01")
    for name, row in (shares | {"mean": np.mean(list(shares.values()), 0)}).items():
        print_row(name, *(f"{value:.1%}" for value in row))


if __name__ == "__main__":
    main()

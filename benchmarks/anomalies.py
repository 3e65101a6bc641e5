"""ROC-AUC beside three peers, on sets with anomalies among their training rows and on clean ones, and whether the
p-values keep their promise. The first are split 60/40. The score's two terms are shown beside it.
"""

import numpy as np
from pyod.models.ecod import ECOD
from pyod.models.knn import KNN
from reporting import print_row, print_title
from sets import benchmark
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import StandardScaler

from pyro_tprior.data import read
from pyro_tprior.verbs import anomaly_score

OURS, PEERS = ("anomaly_score", "distance alone", "model alone"), ("IsolationForest", "ECOD", "kNN")


def ours(run, test):
    terms = anomaly_score.terms(run._model, read(test), run._model.fitted.detector)
    return [run.anomaly_score(test), *terms]


def peers(train, test):
    scale = StandardScaler().fit(train).transform
    forest = -IsolationForest(random_state=0).fit(train).score_samples(test)
    others = ECOD(), KNN(method="mean")
    return [forest, *(peer.fit(scale(train)).decision_function(scale(test)) for peer in others)]


def aucs(bench, title, sets):
    print_title(title, "set", *OURS, *PEERS)
    rows = {}
    for name, train, test, labels in sets:

        def measure(name=name, train=train, test=test, labels=labels):
            scores = [*ours(bench.trained(name, train), test), *peers(train, test)]
            return [roc_auc_score(labels, score) for score in scores]

        rows[name] = bench.once(f"anomalies-{name}", measure)
    for name, row in (rows | {"mean": np.mean(list(rows.values()), 0)}).items():
        print_row(name, *(f"{value:.3f}" for value in row))


@benchmark(__doc__)
def main(bench):
    aucs(bench, "ROC-AUC, with anomalies among the training rows", bench.anomaly_sets("anomaly", "anomaly-more"))
    aucs(bench, "ROC-AUC, with clean training rows", bench.clean_anomaly_sets())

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

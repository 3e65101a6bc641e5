"""Synthetic rows for five mixed tables, each split in halves, beside a Gaussian copula and synthpop's trees."""

from functools import partial

import numpy as np
import pandas as pd
from reporting import print_row, print_title
from scipy import stats
from scipy.spatial.distance import cdist
from sets import MIXED, benchmark
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

COPY_SAMPLES = 4000


def coded(rows, train):
    """As numbers, with each category as the position of its level among the training rows' levels."""
    levels = {name: np.unique(train[name].astype(str)) for name in train.select_dtypes(exclude="number")}
    codes = {name: pd.Index(each).get_indexer(rows[name].astype(str)) for name, each in levels.items()}
    return rows.assign(**codes)[train.columns].to_numpy(float), train.columns.isin(levels)


def gaussian_copula(train):
    rng, (values, _) = np.random.default_rng(0), coded(train, train)
    order = np.stack([np.lexsort([rng.random(len(train)), column]) for column in values.T], 1)
    scores = stats.norm.ppf((order.argsort(0) + 0.5) / len(train))
    drawn = stats.norm.cdf(rng.multivariate_normal(np.zeros(values.shape[1]), np.corrcoef(scores.T), len(train)))
    chosen = np.take_along_axis(order, (drawn * len(train)).astype(int), 0)
    return pd.DataFrame({name: train[name].to_numpy()[rows] for name, rows in zip(train, chosen.T)})


def synthpop(train, leaf):
    """Nowok, Raab and Dibben (2016): each column is a training value from the row's leaf in a tree on those before."""
    rng, (values, is_category) = np.random.default_rng(0), coded(train, train)
    donors = [rng.integers(len(train), size=len(train))]
    for index in range(1, values.shape[1]):
        tree = (DecisionTreeClassifier if is_category[index] else DecisionTreeRegressor)(min_samples_leaf=leaf)
        leaves = tree.set_params(random_state=0).fit(values[:, :index], values[:, index]).apply(values[:, :index])
        own, order = tree.apply(np.take_along_axis(values[:, :index], np.stack(donors, 1), 0)), leaves.argsort()
        donors.append(order[rng.integers(*(leaves[order].searchsorted(own, side) for side in ("left", "right")))])
    return pd.DataFrame({name: train[name].to_numpy()[rows] for name, rows in zip(train, donors)})


def codes_auc(run, train, test, label):
    """Of a logistic regression on `encode`'s codes, from a run that never saw the label."""
    codes, positive = [run.encode(rows.drop(columns=label)) for rows in (train, test)], train[label].mode()[0]
    model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=500)).fit(codes[0], train[label] == positive)
    return roc_auc_score(test[label] == positive, model.decision_function(codes[1]))


def figures(samples, train, test, label):
    """Detection, use, and the share of samples that lie nearest to a training row."""
    (fake, is_category), (real, _), (seen, _) = (coded(rows, train) for rows in (samples, test, train))
    classifier = HistGradientBoostingClassifier(categorical_features=is_category, random_state=0)
    both, folds = np.concatenate([real, fake[: len(real)]]), StratifiedKFold(3, shuffle=True, random_state=0)
    detection = cross_val_score(classifier, both, np.arange(len(both)) < len(real), cv=folds, scoring="roc_auc").mean()

    inputs, target = train.columns != label, train.columns.get_loc(label)
    positive = stats.mode(seen[:, target]).mode
    classifier.set_params(categorical_features=is_category[inputs]).fit(fake[:, inputs], fake[:, target] == positive)
    use = roc_auc_score(real[:, target] == positive, classifier.predict_proba(real[:, inputs])[:, 1])

    count, shares = min(len(seen), len(real)), []
    halves = np.concatenate([seen[:count], real[:count]])
    scale = np.ptp(halves, 0)[~is_category]
    for block in np.array_split(fake[:COPY_SAMPLES], 20):
        distances = cdist(block[:, ~is_category] / scale, halves[:, ~is_category] / scale, "cityblock")
        if is_category.any():
            distances += is_category.sum() * cdist(block[:, is_category], halves[:, is_category], "hamming")
        nearest = distances <= distances.min(1, keepdims=True) + 1e-12
        shares.append(nearest[:, :count].sum(1) / nearest.sum(1))
    return detection, use, np.concatenate(shares).mean()


@benchmark(__doc__)
def main(bench):
    results = {}
    for name, train, test in bench.mixed_sets():
        makers = {"Gaussian copula": gaussian_copula}
        makers |= {f"synthpop, leaves of {leaf}": partial(synthpop, leaf=leaf) for leaf in (50, 150)} | {
            prior: lambda rows, name=name, prior=prior: bench.trained(name, rows, prior=prior).sample(len(rows))
            for prior in bench.priors
        }
        for model, make in makers.items():
            parts = train, test, MIXED[name]
            row = bench.once(f"synthetic-{name}-{model}", lambda m=make, p=parts: figures(m(p[0]), *p))
            results.setdefault(model, []).append(row)
    titles = "Detection AUC (0.5 is best)", "Use: test AUC after training on samples", "Samples nearest a training row"
    for index, title in enumerate(titles):
        print_title(title, "model", *MIXED, "mean")
        for model, rows in results.items():
            values = np.array(rows)[:, index]
            print_row(model, *(f"{value:.3f}" for value in (*values, values.mean())))

    print_title("The label's AUC from the codes of a run without it", "model", *MIXED, "mean")
    for model, options in {"default": {}, "--no-links": {"links": False}}.items():
        values = []
        for name, train, test in bench.mixed_sets():

            def measure(name=name, train=train, test=test, options=options):
                run = bench.trained(f"unlabelled-{name}", train.drop(columns=MIXED[name]), **options)
                return codes_auc(run, train, test, MIXED[name])

            values.append(bench.once(f"codes-{name}-{model}", measure))
        print_row(model, *(f"{value:.3f}" for value in (*values, np.mean(values))))


if __name__ == "__main__":
    main()

"""Synthetic rows for five mixed tables, each split in halves, beside a Gaussian copula and arfpy's forests."""

import numpy as np
import pandas as pd
from reporting import print_row, print_title
from scipy import stats
from scipy.spatial.distance import cdist
from sets import MIXED, benchmark
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_score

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


def arfpy(train):
    """At its defaults. Numbers are then rounded as the real ones are, or that alone would give it away."""
    from arfpy.arf import arf

    np.random.seed(0)
    np.in1d = np.isin  # It still uses this name, which NumPy has dropped.
    words = train.select_dtypes(exclude="number").columns
    table = train.astype(dict.fromkeys(words, str)).astype(dict.fromkeys(words, "category"))
    forest = arf(table.set_axis(range(table.shape[1]), axis=1), verbose=False)  # It looks columns up by position.
    forest.forde()
    forest.params["sd"] = forest.params.sd.clip(lower=1e-12)  # It cannot draw from a leaf of equal values.
    rows = forest.forge(len(train)).set_axis(train.columns, axis=1)
    numbers = train.select_dtypes("number")
    decimals = {
        name: next((d for d in range(10) if numbers[name].round(d).equals(numbers[name])), 10) for name in numbers
    }
    return rows.astype(dict.fromkeys(numbers, float)).round(decimals)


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
        makers = {"Gaussian copula": gaussian_copula, "arfpy": arfpy} | {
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


if __name__ == "__main__":
    main()

"""Filling gaps, beside chained random forests (MissForest) and miceforest, and finding the cell that is wrong.

Every method is fitted to the complete training rows, and then fills a fifth of the cells of up to 1,000 test rows.
Those are hidden at random, or with a chance that depends on other columns, which are themselves kept.
"""

import time

import numpy as np
import pandas as pd
from reporting import print_row, print_title
from scipy import special, stats
from sets import benchmark
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

SHARE, TEST_ROWS, ROUNDS, FEW_ROWS = 0.2, 1000, 4, 200


def hidden_at_random(test, rng):
    return rng.random(test.shape) < SHARE


def hidden_by_other_columns(test, rng):
    """A logistic model on three columns in ten, with its intercept set to hide a fifth of the others' cells."""
    kept = rng.permutation(test.shape[1])[: max(1, round(0.3 * test.shape[1]))]
    ranks = stats.rankdata(np.stack([pd.factorize(test.iloc[:, j], sort=True)[0] for j in kept], 1), axis=0)
    logits = stats.zscore((ranks - ranks.mean(0)) @ rng.normal(size=(len(kept), test.shape[1])))
    hidden = rng.random(test.shape) < special.expit(np.nan_to_num(logits) + 1.2 * special.logit(SHARE))
    hidden[:, kept] = False
    return hidden


def missforest(train, gappy):
    """One forest a column. Its leaves and its share of the rows are bounded, or the largest tables would take hours."""
    levels = {name: train[name].cat.categories for name in train.select_dtypes("category")}
    known, *tables = (t.assign(**{n: t[n].cat.codes.replace(-1, np.nan) for n in levels}) for t in (train, *gappy))
    options = {"max_features": "sqrt", "max_samples": min(len(train), 10_000), "random_state": 0}
    forests = {
        name: (RandomForestClassifier if name in levels else RandomForestRegressor)(**options).fit(
            known.drop(columns=name), known[name]
        )
        for name in known
    }
    starts = {name: known[name].mode()[0] if name in levels else known[name].mean() for name in known}
    for table in tables:
        filled = table.fillna(starts).astype(float)
        for name in ROUNDS * list(table.columns[table.isna().any()]):
            gaps = table[name].isna()
            filled.loc[gaps, name] = forests[name].predict(filled[gaps].drop(columns=name))
        yield filled.assign(**{name: each[filled[name].astype(int)] for name, each in levels.items()})


def miceforest(train, gappy):
    """With no mean matching, which adds noise, since this is about the best single guess."""
    from miceforest import ImputationKernel

    for table in gappy:  # One at a time, or each would show it the cells that the other hides.
        together = pd.concat([train[:10_000], table], ignore_index=True)
        kernel = ImputationKernel(together, mean_match_candidates=0, save_all_iterations_data=False, random_state=0)
        kernel.mice(2, verbosity=-1)
        yield kernel.complete_data()[-len(table) :]


def errors(filled, truth, hidden, train):
    """The numbers' mean absolute error in standard deviations, and the share of wrong categories."""
    is_number = (train.dtypes != "category").to_numpy()
    numbers, words = train.columns[is_number], train.columns[~is_number]
    misses = np.abs(filled[numbers].to_numpy(float) - truth[numbers].to_numpy()) / train[numbers].std().to_numpy()
    wrong = np.not_equal(*(np.char.lower(rows[words].to_numpy(str)) for rows in (filled, truth)))
    return misses[hidden[:, is_number]].mean(), wrong[hidden[:, ~is_number]].mean() if len(words) else np.nan


def coverage(run, truth, hidden, train):
    """Of 90% intervals from 100 draws, on columns in which no value fills 1% of the rows."""
    names = [n for n in train.select_dtypes(float) if train[n].value_counts(normalize=True).iloc[0] < 0.01]
    draws = run.impute(truth.mask(hidden)[: 2 * FEW_ROWS], draws=100)
    low, high = np.quantile([draw[names].to_numpy(float) for draw in draws], [0.05, 0.95], 0)
    values, cells = (part[: len(low)] for part in (truth[names].to_numpy(), hidden[:, train.columns.isin(names)]))
    return ((low <= values) & (values <= high))[cells].mean() if names else np.nan


def found_first(run, truth, train):
    """How often `explain` ranks first the one cell that was moved by ten standard deviations."""
    rng, rows = np.random.default_rng(0), truth[:FEW_ROWS].to_numpy(copy=True)
    moved = rng.integers(rows.shape[1], size=len(rows))
    rows[np.arange(len(rows)), moved] += 10 * rng.choice([-1, 1], len(rows)) * train.std().to_numpy()[moved]
    return (run.explain(rows).argmax(1) == moved).mean()


def tables(bench):
    """Each set's run, and its training and test rows with text as categoricals."""
    for name, train, test in bench.numeric_sets():
        varying = np.ptp(train, 0) > 0
        train, test = train[:, varying], test[:TEST_ROWS, varying]
        yield name, bench.trained(name, train), *(pd.DataFrame(rows).add_prefix("x") for rows in (train, test))
    for name, train, test in bench.mixed_sets():
        run = bench.trained(name, train, prior=bench.priors[0])
        words = train.select_dtypes(exclude="number")
        kinds = dict.fromkeys(train, float) | {n: pd.CategoricalDtype(np.unique(words[n].astype(str))) for n in words}
        train, test = (rows.astype(dict.fromkeys(words, str)).astype(kinds) for rows in (train, test))
        yield name, run, train, test.dropna()[:TEST_ROWS].reset_index(drop=True)


@benchmark(__doc__)
def main(bench):
    results, extras = {}, {}
    for name, run, train, test in tables(bench):
        masks = [hide(test, np.random.default_rng(0)) for hide in (hidden_at_random, hidden_by_other_columns)]

        def measure(method, train=train, test=test, masks=masks, seconds=0.0):
            start = time.process_time()
            filled = list(method(train, [test.mask(mask) for mask in masks]))
            seconds += time.process_time() - start
            return [*np.ravel([errors(table, test, mask, train) for table, mask in zip(filled, masks)]), seconds]

        def ours(train, gappy, run=run):
            return [run.impute(table) for table in gappy]

        results[name] = [
            bench.once(f"impute-{name}-ours", lambda r=run: measure(ours, seconds=r.history.seconds.sum())),
            *(bench.once(f"impute-{name}-{m.__name__}", lambda m=m: measure(m)) for m in (missforest, miceforest)),
        ]
        parts = run, test, masks[0], train
        extras[name] = bench.once(
            f"draws-{name}",
            lambda p=parts: (coverage(*p), np.nan if p[0].schema.columns else found_first(*p[:2], p[3])),
        )
    figures, methods = np.array(list(results.values())), ("impute", "MissForest", "miceforest")
    headings = "MAE, at random", "errors, at random", "MAE, by other columns", "errors, by other columns"
    print_title("Means over the sets: numbers' MAE in standard deviations, and wrong categories", "method", *headings)
    for method, row in zip(methods, np.nanmean(figures, 0)):
        print_row(method, *(f"{value:.3f}" for value in row[:4]))
    print_title(
        "By set, hidden at random", "set", *(f"MAE, {m}" for m in methods), "90% intervals cover", "found first"
    )
    rows = dict(zip(results, np.hstack([figures[:, :, 0], list(extras.values())])))
    for name, row in (rows | {"mean": np.nanmean(list(rows.values()), 0)}).items():
        print_row(name, *("" if np.isnan(value) else f"{value:.3f}" for value in row))
    print_title("Seconds on one core for all sets, with fitting", *methods)
    print_row(*figures[:, :, 4].sum(0))


if __name__ == "__main__":
    main()

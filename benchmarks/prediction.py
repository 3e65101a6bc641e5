"""`predict` beside quantile boosting, a GLM and Poisson boosting, and ranges in `given` against exact answers."""

import time

import numpy as np
import pandas as pd
from reporting import print_row, print_title
from scipy import stats
from sets import benchmark
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import PoissonRegressor
from sklearn.metrics import mean_poisson_deviance
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, SplineTransformer
from tails import COLUMNS, CORRELATION, DF, multivariate_t

TARGETS = {"concrete": "y", "energy": "y", "power": "y", "kin8nm": "y", "injury-claims": "AggClaim"}
LEVELS = [*np.arange(5, 100, 10) / 100, 0.99]


def table(bench, name):
    rows = pd.read_csv(bench.data_dir / "predict" / f"{name}.csv.gz")
    rows = rows.drop(columns=[*rows.filter(like="Date"), "id"], errors="ignore")
    return rows.astype(dict.fromkeys(rows.select_dtypes(exclude="number"), "category"))


def split(bench, rows, share):
    return bench.split(rows, np.zeros(len(rows)), share)[:2]


def judged(predict, test, target):
    """CRPS, the 99% pinball loss, how often the 90% interval covers, and rows a second on one core."""
    inputs, actual = test.drop(columns=target), test[target].to_numpy()[:, None]
    misses = actual - (quantiles := predict(inputs))
    losses = np.maximum(misses * LEVELS, misses * np.subtract(LEVELS, 1)).mean(0)
    many, start = inputs.sample(10_000, replace=True, random_state=0), time.process_time()
    predict(many)
    speed = len(many) / (time.process_time() - start)
    return (
        2 * losses[:-1].mean(),
        losses[-1],
        ((quantiles[:, :1] <= actual) & (actual <= quantiles[:, 9:10])).mean(),
        speed,
    )


def boosting(train, target):
    options = {"loss": "quantile", "max_iter": 300, "random_state": 0}
    parts = train.drop(columns=target), train[target]
    models = [HistGradientBoostingRegressor(quantile=level, **options).fit(*parts) for level in LEVELS]
    return lambda rows: np.sort(np.stack([model.predict(rows) for model in models], 1))


def ours(run):
    return lambda rows: run.predict(rows, quantiles=LEVELS).filter(regex=r"_q0\.").to_numpy()


def quantiles(bench):
    print_title(
        "Ours over quantile boosting's", "set", "CRPS", "99% pinball loss", "rows a second", "90% intervals cover"
    )
    rows = {}
    for name, target in TARGETS.items():
        train, test = split(bench, table(bench, name), 0.2)
        makers = {
            "ours": lambda n=name, a=train, y=target: ours(bench.trained(f"predict-{n}", a, target=y)),
            "boosting": lambda a=train, y=target: boosting(a, y),
        }
        own, peer = (
            np.array(bench.once(f"predict-{name}-{model}", lambda m=make, b=test, y=target: judged(m(), b, y)))
            for model, make in makers.items()
        )
        rows[name] = [*(own / peer)[[0, 1, 3]], own[2]]
    figures = np.array(list(rows.values()))
    for name, row in (rows | {"mean": [*stats.gmean(figures[:, :3]), figures[:, 3].mean()]}).items():
        print_row(name, *(f"{value:.2f}" for value in row))


def claim_counts(bench):
    train, test = split(bench, table(bench, "belgian-motor").drop(columns="amount"), 0.3)
    inputs = train.columns.drop(["nclaims", "exposure"])
    words = train[inputs].select_dtypes("category").columns
    splines = make_column_transformer((OneHotEncoder(), words), remainder=SplineTransformer(knots="uniform"))

    def peer(model, weight):
        model.fit(train[inputs], train.nclaims / train.exposure, **{weight: train.exposure})
        return model.predict(test[inputs]) * test.exposure

    glm = make_pipeline(splines, PoissonRegressor(alpha=1e-4, solver="newton-cholesky"))
    models = {
        "ours": lambda: bench.trained("predict-nclaims", train, target="nclaims").predict(test).nclaims_mean,
        "GLM": lambda: peer(glm, "poissonregressor__sample_weight"),
        "boosting": lambda: peer(HistGradientBoostingRegressor(loss="poisson", random_state=0), "sample_weight"),
    }
    print_title("belgian-motor: the Poisson deviance of nclaims", *models)
    deviances = (
        bench.once(f"nclaims-{n}", lambda m=m: mean_poisson_deviance(test.nclaims, m())) for n, m in models.items()
    )
    print_row(*(f"{each:.4f}" for each in deviances))


def claim_amounts(bench):
    book = table(bench, "belgian-motor").drop(columns="nclaims")
    book = split(bench, book, 0.3)[0] if bench.develop else book

    def totals(fold, train, test):
        run = bench.trained(f"predict-amount-{fold}", book.iloc[train], target="amount")
        return run.predict(book.iloc[test]).amount_mean.sum(), book.amount.iloc[test].sum()

    folds = enumerate(KFold(5, shuffle=True, random_state=0).split(book))
    sums = np.array([bench.once(f"amount-{fold}", lambda f=fold, r=rows: totals(f, *r)) for fold, rows in folds])
    print_title("belgian-motor: predicted over actual amount", *(f"fold {fold + 1}" for fold in range(5)), "total")
    print_row(*(f"{predicted / actual:.3f}" for predicted, actual in (*sums, sums.sum(0))))


def far_quantile(bench):
    """20,000 rows with t noise of df 2.5, whose centre and scale follow the inputs."""
    rng = np.random.default_rng([bench.develop, 25])
    x = rng.normal(size=(22_000, 5))
    centre, scale = 2 * np.sin(x[:, 0]) + x[:, 1] * (x[:, 2] > 0), np.exp(0.5 * x[:, 3])
    rows = pd.DataFrame(x).add_prefix("x").assign(y=centre + scale * rng.standard_t(2.5, len(x)))
    truth = (centre + scale * stats.t(2.5).ppf(0.999))[20_000:]

    def error():
        run = bench.trained("predict-t", rows[:20_000], target="y")
        return np.median(np.abs(run.predict(rows[20_000:], quantiles=0.999)["y_q0.999"] / truth - 1))

    print_title("t noise: each row's 99.9% quantile", "median error")
    print_row(f"{bench.once('predict-t', error):.1%}")


def below_a_quantile(bench):
    print_title(
        "The multivariate t, given one column below a quantile: ours over the truth, as the median over columns, for "
        "three draws of the data",
        *("quantile", "the others' median", "the event's probability"),
    )
    for level in (1e-2, 1e-3):
        limit, rng = stats.t(DF).ppf(level), np.random.default_rng(0)
        given = stats.t(DF).ppf(level * rng.random(10**6))
        spread = ((DF + given**2) / (DF + 1) * (1 - CORRELATION**2)) ** 0.5
        exact = np.median(CORRELATION * given + spread * rng.standard_t(DF + 1, len(given)))

        def ratios(draw, level=level, limit=limit, exact=exact):
            rows = multivariate_t(np.random.default_rng([bench.develop, draw]), 5000)
            run, events = bench.trained(f"joint-{draw}", rows, prior=bench.priors[0]), range(0, COLUMNS, 2)
            medians = [np.median(np.delete(run.sample(2000, given={j: (None, limit)}), j, 1)) for j in events]
            return np.median(medians) / exact, np.median([run.probability({j: (None, limit)}) for j in events]) / level

        found = [bench.once(f"below-{level}-{draw}", lambda d=draw, f=ratios: f(d)) for draw in range(3)]
        print_row(f"{level:.1%}", *(", ".join(f"{value:.2f}" for value in each) for each in zip(*found)))


@benchmark(__doc__)
def main(bench):
    for part in quantiles, far_quantile, claim_counts, claim_amounts, below_a_quantile:
        part(bench)


if __name__ == "__main__":
    main()

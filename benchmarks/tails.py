"""Are the tails right? Each column's own, the joint ones, those of stock returns, and those given a crash."""

from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pyro
import torch
from reporting import print_row, print_title
from scipy import optimize, special, stats
from sets import benchmark
from sklearn.model_selection import KFold

from pyro_tprior.tables.links.noise import LinkedLikelihood

DRAWS, COLUMNS, DF, CORRELATION = 200_000, 20, 4, 0.3
PLAIN_VAE = {"prior": "mvn-diag", "likelihood": "normal"}


def models(bench):
    return {prior: {"prior": prior} for prior in bench.priors} | {"Gaussian VAE": PLAIN_VAE}


def joint_samples(bench, name, rows):
    """For the default model, the models with links and the peers: a function that gives samples and df."""

    def ours(label, **options):
        run = bench.trained(f"{name}{label}", rows, **options)
        return np.asarray(run.sample(DRAWS)), run.history.get("df", {}).get(run.best_epoch - 1, np.nan)

    def without_z(noise=LinkedLikelihood.noise):
        def sizeless(self, outputs, line, size, *columns):
            return noise(self, outputs, line, torch.ones_like(size), *columns)

        with patch.object(LinkedLikelihood, "noise", sizeless):
            return ours("-no-z", prior="mvn-diag", links=True)

    chosen = {prior: {"prior": prior} for prior in (*bench.priors, "mvn-diag")}
    chosen |= {f"{prior} with links": {"prior": prior, "links": True} for prior in ("mvt-diag", "mvn-diag")}
    makers = {model: lambda options=options: ours("", **options) for model, options in chosen.items()}
    peers = {"Gaussian VAE": lambda: ours("", **PLAIN_VAE), "t³-VAE": lambda: (t3_samples(rows), np.nan)}
    return makers | {"links with no z": without_z} | peers


def t3_samples(data):
    """The example's definitions, without its demonstration."""
    source, names = (Path(__file__).parent.parent / "examples" / "08_t3_vae.py").read_text("utf-8"), {}
    exec(source.partition("# ## Try it")[0], names)
    pyro.clear_param_store()
    pyro.set_rng_seed(0)
    return names["train_t3"](data)(DRAWS)


def own_tails(bench):
    """Hickling and Prangle (2025): 49 independent t columns, and a last one that is its neighbour plus N(0, 1)."""
    rows = {}
    for df in (0.5, 1, 2):
        rng, t = np.random.default_rng([bench.develop, int(2 * df)]), stats.t(df)
        x = rng.standard_t(df, (5000, 50))
        x[:, -1] = x[:, -2] + rng.normal(size=5000)
        train, test = x[:3000], x[3000:]
        truth = -(t.logpdf(test[:, :-1]).sum(1) + stats.norm.logpdf(test[:, -1] - test[:, -2])).mean() / 50

        def far(samples, t=t):
            return np.median(np.quantile(np.abs(samples), 0.999, 0)) / t.isf(0.0005)

        def measure(df=df, train=train, test=test, **options):
            run = bench.trained(f"own-{df}", train, **options)
            return -run.log_prob(test).mean() / 50, far(run.sample(DRAWS))

        rows.setdefault("truth", []).extend([truth, 1.0])
        for name, options in models(bench).items():
            rows.setdefault(name, []).extend(bench.once(f"own-{df}-{name}", lambda o=options: measure(**o)))
        rows.setdefault("t³-VAE", []).extend([np.nan, bench.once(f"own-{df}-t3", lambda x=train: far(t3_samples(x)))])
    headings = [f"df {df}: {figure}" for df in (0.5, 1, 2) for figure in ("NLL", "quantile")]
    print_title("NLL a column, and the samples' 99.9% quantile of |x| over the true one", "model", *headings)
    for name, row in rows.items():
        print_row(name, *("" if np.isnan(value) else f"{value:.3f}" for value in row))


def multivariate_t(rng, count):
    shape = (1 - CORRELATION) * np.eye(COLUMNS) + CORRELATION
    return stats.multivariate_t(np.zeros(COLUMNS), shape, DF).rvs(count, random_state=rng)


def joint_figures(rows):
    """P(column j is below its 1% quantile | column i is), over pairs, and the 99.9% quantile of the mean's loss."""
    low = (rows < np.quantile(rows, 0.01, 0)).astype(float)
    together = low.T @ low / low.sum(0)
    return np.array([together[~np.eye(len(together), dtype=bool)].mean(), -np.quantile(rows.mean(1), 0.001)])


def over_truth(samples, df, truth):
    return [*joint_figures(samples) / truth, df]


def real_joint_tails(bench):
    returns = pd.read_csv(bench.data_dir / "series" / "euro-stocks.csv.gz").select_dtypes(float).dropna().to_numpy()
    print_title(
        f"euro-stocks, {len(returns):,} days: samples over the data", "model", "tail dependence", "VaR 99.9%", "df"
    )
    for name, make in joint_samples(bench, "euro-stocks", returns).items():
        row = bench.once(f"euro-stocks-{name}", lambda make=make: over_truth(*make(), joint_figures(returns)))
        print_row(name, *("" if np.isnan(value) else f"{value:.2f}" for value in row))


def joint_tails(bench):
    print_title(
        "A 20-column multivariate t: samples over the truth, and the learned df, for three draws of the data",
        *("model", "tail dependence", "VaR 99.9%", "df"),
    )
    truth = joint_figures(multivariate_t(np.random.default_rng(99), 10 * DRAWS))
    sets = [multivariate_t(np.random.default_rng([bench.develop, draw]), 5000) for draw in range(3)]

    results = {}
    for draw, rows in enumerate(sets):
        for name, make in joint_samples(bench, f"joint-{draw}", rows).items():
            figures = bench.once(f"joint-{draw}-{name}", lambda make=make: over_truth(*make(), truth))
            results.setdefault(name, []).append(figures)
    for name, figures in results.items():
        print_row(name, *("" if np.isnan(each[0]) else ", ".join(f"{v:.2f}" for v in each) for each in zip(*figures)))
    return sets


def given_a_crash(bench, sets):
    print_title(
        "The same t, given one column: the others' median and interquartile range over the exact ones. "
        "The mean, and the range over three draws of the data and five given columns",
        *("given quantile", "median", "interquartile range", "both within 25%"),
    )
    runs = [bench.trained(f"joint-{draw}", rows, prior=bench.priors[0]) for draw, rows in enumerate(sets)]
    for level in (1e-2, 1e-3, 1e-4):
        value = stats.t(DF).ppf(level)
        spread = 2 * stats.t(DF + 1).ppf(0.75) * ((DF + value**2) / (DF + 1) * (1 - CORRELATION**2)) ** 0.5
        others = [np.delete(run.sample(4000, given={j: value}), j, 1) for run in runs for j in range(5)]
        ratios = [(np.median(x, 0).mean() / (CORRELATION * value), stats.iqr(x, 0).mean() / spread) for x in others]
        cells = [f"{np.mean(each):.2f} ({min(each):.2f} to {max(each):.2f})" for each in zip(*ratios)]
        print_row(f"{level:.2%}", *cells, f"{(np.abs(np.subtract(ratios, 1)) <= 0.25).all(1).sum()} of {len(ratios)}")


def t_by_em(x):
    loc, shape, df, width = x.mean(0), np.cov(x.T), 5.0, x.shape[1]
    for _ in range(100):
        squares = np.einsum("ij,ij->i", x - loc, np.linalg.solve(shape, (x - loc).T).T)

        def loss(df, squares=squares):
            constant = special.gammaln((df + width) / 2) - special.gammaln(df / 2) - width / 2 * np.log(df)
            return (df + width) / 2 * np.log1p(squares / df).mean() - constant

        df = optimize.minimize_scalar(loss, bounds=(1, 200)).x
        weights = (df + width) / (df + squares)
        loc = np.average(x, 0, weights)
        shape = (weights * (x - loc).T) @ (x - loc) / len(x)
    return stats.multivariate_t(loc, shape, df)


def stocks(bench):
    """Holidays repeat a price, so some returns are exactly 0. The model gives those a mass, which is no density."""
    given = pd.read_csv(bench.data_dir / "tails" / "eu-stock-returns.csv").select_dtypes(float).to_numpy()
    rng = np.random.default_rng(0)
    gaps = np.where(given == 0, np.inf, np.abs(given)).min(0)
    forms = {
        "as given": given,
        "zeros spread": np.where(given == 0, rng.uniform(-0.5, 0.5, given.shape) * gaps, given),
        "days without a zero": given[(given != 0).all(1)],
    }

    def validated(form, score):
        folds = KFold(5, shuffle=True, random_state=int(bench.develop)).split(forms[form])
        return np.concatenate(
            [score(i, forms[form][train], forms[form][test]) for i, (train, test) in enumerate(folds)]
        )

    print_title("eu-stock-returns: log p(x) a row, by five-fold cross-validation", "model", *forms)
    print_row(
        "multivariate t by EM", *(f"{validated(f, lambda _, a, b: t_by_em(a).logpdf(b)).mean():.3f}" for f in forms)
    )
    for name, options in models(bench).items():
        row = []
        for form in forms if name == bench.priors[0] else ["days without a zero"]:

            def score(fold, train, test, form=form, options=options):
                return bench.trained(f"stocks-{form}-{fold}", train, **options).log_prob(test)

            row.append(f"{bench.once(f'stocks-{form}-{name}', lambda f=form, s=score: validated(f, s).mean()):.3f}")
        print_row(name, *[""] * (len(forms) - len(row)), *row)


@benchmark(__doc__)
def main(bench):
    given_a_crash(bench, joint_tails(bench))
    real_joint_tails(bench)
    own_tails(bench)
    stocks(bench)


if __name__ == "__main__":
    main()

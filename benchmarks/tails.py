"""Train at the defaults on 0.6 t5(−2, 1) + 0.4 t5(2, 1), and compare the samples' far quantiles with the true ones."""

import click
import numpy as np
from reporting import print_row, print_title
from scipy import optimize, stats

import pyro_tprior as tp

LEVELS = (0.001, 0.999)


def true_quantile(level):
    return optimize.brentq(lambda x: 0.6 * stats.t(5, -2).cdf(x) + 0.4 * stats.t(5, 2).cdf(x) - level, -50, 50)


@click.command(help=__doc__)
@click.option("--seeds", default=3)
def main(seeds):
    truth = np.array([true_quantile(level) for level in LEVELS])
    print_title(
        f"Quantiles (truth: {truth[0]:.2f} and {truth[1]:.2f})", "seed", "model", "0.1%", "99.9%", "worst error"
    )
    for seed in range(seeds):
        rng = np.random.default_rng(seed)
        x = rng.standard_t(5, 200_000) + np.where(rng.random(200_000) < 0.6, -2, 2)
        for name, options in (("defaults", {}), ("mvn-diag, normal", {"prior": "mvn-diag", "likelihood": "normal"})):
            found = np.quantile(tp.train(x, seed=seed, **options).sample(1_000_000), LEVELS)
            print_row(seed, name, *found, f"{np.abs(found / truth - 1).max():.1%}")


if __name__ == "__main__":
    main()

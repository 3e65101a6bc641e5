"""Draws the README's picture, and runs the manual's task pages, which draw their own. Name some to draw only those."""

import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

import pyro_tprior as tp

DOCS = Path(__file__).resolve().parent.parent / "docs"
PAGES = ("tails", "pricing", "forecast", "stress-test", "anomalies", "imputation", "synthetic")
STOCKS, DAYS = 10, 20_000


def readme_picture():
    """Simulated daily returns: a multivariate t with df 3. The models see 5,000 days, and the picture shows others."""
    market = stats.multivariate_t(np.zeros(STOCKS), 0.4 + 0.6 * np.eye(STOCKS), df=3)
    history = market.rvs(5000, random_state=0)
    sources = {
        "Data": ("#555555", lambda count: market.rvs(count, random_state=1)),
        "pyro_tprior": ("#0072B2", tp.train(history).sample),
        "Gaussian VAE": ("#D55E00", tp.train(history, prior="mvn-diag", likelihood="normal").sample),
    }
    figure, (*panels, tail) = plt.subplots(1, 4, figsize=(12, 3.2), layout="constrained")
    for panel, (name, (colour, sample)) in zip(panels, sources.items()):
        panel.scatter(*sample(DAYS)[:, :2].T, s=4, color=colour, linewidths=0)
        panel.set(title=name, xlim=(-25, 25), ylim=(-25, 25), xlabel="stock 1 (%)", ylabel="stock 2 (%)")
        chances = np.geomspace(1e-4, 0.2, 60)
        tail.plot(np.quantile(-sample(500_000).mean(1), 1 - chances), chances, color=colour, label=name)
    tail.set(yscale="log", title="A portfolio of all ten", xlabel="loss in a day (%)", ylabel="chance of a larger loss")
    tail.legend(frameon=False)
    figure.savefig("tails.png", dpi=100)


if __name__ == "__main__":
    sys.path.append(str(DOCS.parent / "tests"))
    from pages import run_page

    for page in sys.argv[1:] or PAGES:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            plt.close("all")
            print(*([readme_picture()] if page == "tails" else run_page(DOCS / f"{page}.md")[1]), sep="\n")
            shutil.copy(f"{page}.png", DOCS)

"""On which real data does a t prior beat a Gaussian one, in a model whose tails can only be the prior's?

The networks are linear, the likelihood is normal, and all three priors have a diagonal posterior.
Run it again to resume.
"""

from pathlib import Path

import click
import pandas as pd
from reporting import print_row, print_title

from pyro_tprior.compare import compare
from pyro_tprior.compare.presenting import with_interval
from pyro_tprior.compare.statistics import LEVEL, half_interval, holm, paired_p

GAUSSIAN, HEAVY = "mvn-diag", ("mvt-diag", "batch-st")
LINEAR = {"network": "linear", "likelihood": "normal"}


def data_sets(data_dir):
    """Each set's file, and the options that it needs."""
    return {file.stem: (file, {}) for file in sorted(Path(data_dir, "anomaly").glob("*.npz"))} | {
        "wine": (Path(data_dir, "tables", "winequality-white.csv"), {"exclude": "quality"}),
        "penguins": (Path(data_dir, "tables", "penguins.csv"), {"exclude": "year"}),
        "mnist": (Path(data_dir, "mnist10k.npz"), {"likelihood": "bernoulli", "lr": 0.005}),
    }


def gains(folder):
    """Each t prior's gain in log p(x) over the Gaussian one, with its interval, p-value and df."""
    results = pd.read_csv(folder / "results.csv")
    by_seed, overlap = results.pivot(index="seed", columns="prior"), results.test_over_train.mean()
    for prior in HEAVY:
        gain = (by_seed.log_prob[prior] - by_seed.log_prob[GAUSSIAN]).to_numpy()
        yield {
            "gaussian": by_seed.log_prob[GAUSSIAN].mean(),
            "gain": with_interval(gain.mean(), half_interval(gain, overlap)),
            "wins": int((gain > 0).sum()),
            "p": paired_p(gain, overlap),
            "df": by_seed.df[prior].median(),
        }


def report(folders):
    """Holm's correction is over the whole table."""
    table = pd.DataFrame([{"set": name, **row} for name, folder in folders.items() for row in gains(folder)])
    table["gain"] = table.gain.mask(holm(table.p.to_numpy()) < LEVEL, "**" + table.gain + "**")
    columns = [column for prior in HEAVY for column in (f"{prior}: gain", "seeds won", "df")]
    print_title("Held-out log p(x) a row", "set", GAUSSIAN, *columns)
    for name, rows in table.groupby("set", sort=False):
        print_row(name, rows.gaussian.iloc[0], *rows[["gain", "wins", "df"]].to_numpy().ravel())


@click.command(help=__doc__)
@click.option("--data-dir", envvar="PYRO_TPRIOR_DATA", required=True, help="Holds anomaly/, tables/ and mnist10k.npz.")
@click.option("--out", type=Path, default="runs/priors")
@click.option("--set", "names", multiple=True, help="May be repeated. Default: all.")
def main(data_dir, out, names):
    folders = {}
    for name, (file, options) in data_sets(data_dir).items():
        if not names or name in names:
            folders[name] = out / name
            compare(file, out=folders[name], priors=[GAUSSIAN, *HEAVY], **LINEAR | options)
    report(folders)


if __name__ == "__main__":
    main()

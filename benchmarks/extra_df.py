"""What a posterior df of ν + δ gains over one of ν: on the paper's Omniglot model, and on the nine numeric tables."""

import json
from functools import partial
from pathlib import Path

import numpy as np
from density import prepared
from reporting import print_row, print_title
from sets import benchmark

import pyro_tprior as tp
from pyro_tprior.paper.omniglot import _OPTIONS

EPOCHS, SEEDS = 30, 3
KEPT = Path(__file__).parent.parent / "runs" / "paper" / "omniglot-30-epochs" / "results.jsonl"


def omniglot(bench):
    """The runs without δ are those of `reproduce omniglot --epochs 30 --df learned`, which the repository keeps."""
    title = f"Omniglot's test images after {EPOCHS} epochs: the mean and the standard deviation over {SEEDS} seeds"
    print_title(title, "prior", "δ", "ELBO", "SSIM", "ν")
    kept = {record["name"]: record["measures"] for record in map(json.loads, KEPT.read_text("utf-8").splitlines())}

    def measure(prior, seed):
        options = _OPTIONS | {"prior": prior, "seed": seed, "epochs": EPOCHS, "extra_df": "learned"}
        run = tp.train("omniglot", data_dir=bench.data_dir, **options)
        return run.metrics | {"df": run.vae.latent.df.item(), "extra_df": run.vae.latent.extra_df().item()}

    def show(prior, runs):
        def cell(name, digits):
            values = [run[name] for run in runs if name in run]
            return f"{np.mean(values):.{digits}f} ± {np.std(values, ddof=1):.{digits}f}" if values else ""

        print_row(prior, cell("extra_df", 0), cell("elbo", 0), cell("ssim", 3), cell("df", 1))

    for prior in ("mvn-diag", "mvt-diag", "mvt-full"):
        show(prior, [kept[f"prior-{prior}_seed-{seed}"] for seed in range(SEEDS)])
        if prior != "mvn-diag":
            show(
                prior, [bench.once(f"omniglot-{prior}-{seed}", partial(measure, prior, seed)) for seed in range(SEEDS)]
            )


def tables(bench):
    print_title("Held-out log p(x) a row, at the defaults", "set", "extra_df 0", "learned", "the default")
    for name, *parts in bench.numeric_sets():
        train, test = prepared(*parts)

        def measure(name=name, train=train, test=test, **options):
            return bench.trained(f"density-{name}", train, prior="mvt-diag", **options).log_prob(test).mean()

        row = [bench.once(f"density-{name}-mvt-diag-{e}", lambda e=e, m=measure: m(extra_df=e)) for e in (0, "learned")]
        print_row(name, *(f"{value:.2f}" for value in (*row, bench.once(f"density-{name}-mvt-diag", measure))))


@benchmark(__doc__)
def main(bench):
    omniglot(bench)
    tables(bench)


if __name__ == "__main__":
    main()

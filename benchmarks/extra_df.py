"""What a posterior df of ν + δ gains over one of ν: on the paper's Omniglot model, and on the nine numeric tables."""

import numpy as np
from density import prepared
from reporting import print_row, print_title
from sets import benchmark

import pyro_tprior as tp
from pyro_tprior.paper.omniglot import _OPTIONS

EPOCHS, SEEDS = 30, 3


def omniglot(bench):
    title = f"Omniglot's test images after {EPOCHS} epochs: the mean and the standard deviation over {SEEDS} seeds"
    print_title(title, "prior", "extra_df", "ELBO", "SSIM", "ν", "δ")

    def measure(**options):
        run = tp.train("omniglot", data_dir=bench.data_dir, epochs=EPOCHS, **_OPTIONS | options)
        extra = run.vae.latent.extra_df().item() if options["extra_df"] else 0.0
        return run.metrics["elbo"], run.metrics["ssim"], run.vae.latent.df.item(), extra

    for prior in ("mvt-diag", "mvt-full"):
        for extra_df in (0, "learned"):
            jobs = [{"prior": prior, "extra_df": extra_df, "seed": seed} for seed in range(SEEDS)]
            rows = [
                bench.once("-".join(map(str, ["omniglot", *job.values()])), lambda j=job: measure(**j)) for job in jobs
            ]
            figures = zip(np.mean(rows, 0), np.std(rows, 0, ddof=1), (1, 4, 1, 1))
            print_row(
                prior, extra_df, *(f"{mean:.{digits}f} ± {spread:.{digits}f}" for mean, spread, digits in figures)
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

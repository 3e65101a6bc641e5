"""What the exact KL buys over one sample, for batch-st on a table: gradient variance, final ELBO and time."""

import click
import numpy as np
import torch
from pyro.infer import Trace_ELBO, TraceMeanField_ELBO
from reporting import print_row, print_title

import pyro_tprior as tp
from pyro_tprior.compare.presenting import with_interval
from pyro_tprior.compare.statistics import half_interval
from pyro_tprior.data import read


def gradient_variance(run, data, elbo):
    """Summed over weights, for one batch, at the trained model: the encoder's, then df's."""
    x = run.schema.scaler(torch.device("cpu"))(torch.from_numpy(read(data, run.schema).values[:64]))
    weights = [*run.vae.encoder.parameters(), *run.vae.latent.parameters()]
    draws = [
        torch.autograd.grad(elbo.differentiable_loss(run.vae.model, run.vae.guide, x), weights) for _ in range(300)
    ]
    *encoder, df = (float(torch.stack(each).var(0).sum()) for each in zip(*draws))
    return sum(encoder), df


@click.command(help=__doc__)
@click.argument("data", default="ovals")
@click.option("--exclude", multiple=True)
@click.option("--seeds", default=5)
def main(data, exclude, seeds):
    torch.manual_seed(0)
    options = {"exclude": exclude or None, "likelihood": "student-t", "patience": 0, "device": "cpu"}
    tp.train(data, epochs=3, **options)  # The first traced run in a process loads more of torch.
    runs = {"mean-field": [], "trace": []}
    for seed in range(seeds):
        for elbo, own in runs.items():  # In turn, so that a drift in the machine's speed hits both.
            own.append(tp.train(data, elbo=elbo, seed=seed, **options))
    print_title(f"{seeds} seeds", "KL", "encoder's gradient variance", "df's", "held-out ELBO", "seconds")
    for (name, own), elbo in zip(runs.items(), (TraceMeanField_ELBO(), Trace_ELBO())):
        variances = np.mean([gradient_variance(run, data, elbo) for run in runs["mean-field"]], 0)
        print_row(
            name,
            *variances,
            np.mean([run.metrics["elbo"] for run in own]),
            np.mean([run.history.seconds.sum() for run in own]),
        )
    gains = np.array([exact.metrics["elbo"] - sampled.metrics["elbo"] for exact, sampled in zip(*runs.values())])
    print(f"\nELBO, exact − sampled, with its 95% interval: {with_interval(gains.mean(), half_interval(gains, 0))}")


if __name__ == "__main__":
    main()

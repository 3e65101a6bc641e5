"""`CompiledSVI` against `SVI` on a 784-400-50 Gaussian VAE in plain Pyro, and `--compile auto` against `off`."""

import statistics
import time

import click
import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro.infer import SVI, Trace_ELBO
from reporting import print_row, print_title
from torch import nn

import pyro_tprior as tp

STEPS_A_TURN = 50


def plain_vae(name, device):
    encoder = nn.Sequential(nn.Linear(784, 400), nn.Softplus(), nn.Linear(400, 100)).to(device)
    decoder = nn.Sequential(nn.Linear(50, 400), nn.Softplus(), nn.Linear(400, 784)).to(device)

    def model(x):
        with pyro.plate("data", len(x), device=device):
            z = pyro.sample("z", dist.Normal(x.new_zeros(50), x.new_ones(50)).to_event(1))
            pyro.sample("x", dist.Bernoulli(logits=pyro.module(f"{name}.decoder", decoder)(z)).to_event(1), obs=x)

    def guide(x):
        loc, log_scale = pyro.module(f"{name}.encoder", encoder)(x).chunk(2, dim=-1)
        with pyro.plate("data", len(x), device=device):
            pyro.sample("z", dist.Normal(loc, log_scale.exp()).to_event(1))

    return model, guide, pyro.optim.Adam({"lr": 1e-3}), Trace_ELBO()


def seconds(function, *args, **kwargs):
    start = time.perf_counter()
    function(*args, **kwargs)
    return time.perf_counter() - start


@click.command(help=__doc__)
@click.option("--device", default="cpu")
def main(device):
    batches = (torch.rand(STEPS_A_TURN, 128, 784, device=device) < 0.2).float()
    svis = {
        "SVI": SVI(*plain_vae("a", device)),
        "CompiledSVI": tp.CompiledSVI(*plain_vae("b", device)),
        "CompiledSVI(fuse_after=0)": tp.CompiledSVI(*plain_vae("c", device), fuse_after=0, cuda_graph=True),
    }
    turns = [[seconds(list, map(svi.step, batches)) for svi in svis.values()] for _ in range(12)]
    times = [1e3 * statistics.median(each[1:]) / STEPS_A_TURN for each in zip(*turns)]
    print_title("Batch 128", "", "ms a step", "speed-up")
    for name, milliseconds in zip(svis, times):
        print_row(name, milliseconds, times[0] / milliseconds)

    print_title("Seconds for tp.train on 1,000 x 10", "epochs", "auto", "off")
    x = np.random.default_rng(0).standard_t(4, (1000, 10))
    tp.train(x, epochs=1, device=device)
    for epochs in (1, 2, 5, 30):
        print_row(
            epochs, *(seconds(tp.train, x, epochs=epochs, compile=each, device=device) for each in ("auto", "off"))
        )


if __name__ == "__main__":
    main()

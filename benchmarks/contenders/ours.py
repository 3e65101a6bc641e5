"""The trainer behind `train --compile on`, an epoch at a time."""

import torch
from workloads import LEARNING_RATE

from pyro_tprior.data import Schema, read
from pyro_tprior.training.batches import Rows
from pyro_tprior.training.building import build
from pyro_tprior.training.defaults import resolve
from pyro_tprior.training.loop import Trainer
from pyro_tprior.training.modes import threads_for
from pyro_tprior.training.ranks import Ranks

THREADS = torch.get_num_threads()


def make(workload, prior, batch_size, data, device):
    device, dataset = torch.device(device, 0 if device == "cuda" else None), read(data)
    options = dict(
        prior=prior,
        latent_dim=workload.latent_dim,
        network="mlp" if workload.hidden else "linear",
        hidden=max(workload.hidden, default=None),
        bias=workload.bias,
        likelihood=workload.likelihood,
        scaling="pixels" if workload.likelihood == "bernoulli" else "none",
        batch_size=batch_size,
        lr=LEARNING_RATE,
        compile="on",
        **dict.fromkeys(["validation", "warmup", "decay", "clip_norm", "hide"], 0),
    )
    config = resolve({name: value for name, value in options.items() if value is not None}, dataset, {})
    split = dataset.split(0, 0)
    schema = Schema.fit(dataset, split[0], config.scaling)
    vae = build(config, schema, {}).to(device)
    vae.masks_missing = False
    trainer = Trainer(vae, config, "fused", Rows(dataset, schema, device), split, Ranks(device))

    torch.set_num_threads(THREADS)
    threads = threads_for(vae, config)

    def epoch():
        torch.set_num_threads(threads)  # As `Trainer.fit` does.
        trainer.epoch()
        return trainer.progress.history[-1]["loss"]

    return epoch

"""Chooses how steps run, from the options and the model's size. No clock is read, so resuming is exact."""

import math

import torch

from .._internals import has_hooks
from ..distributions import tridiagonal
from ..families import MVTFull
from ..vae import VAE
from .options import Config

# Compiling takes about 20 s. It saves 0.3 ms a step, and as much again for each 100,000 cells in a batch.
_FUSE_FROM_STEPS, _CELLS_LIKE_A_STEP = 60_000, 100_000
_CELLS_LIKE_AN_ENTRY = 10  # The full KL saves that much for each entry of Σ, allowing for its longer compiling.
_THREADS_FROM_MULTIPLIES, _THREADS_FROM_FEATURES = 2**27, 500


def choose_mode(config: Config, vae: VAE, training_rows: int) -> str:
    """Plain, traced or fused. Convolutions are nearly all of their step, so fusing would gain them nothing."""
    if config.compile != "auto":
        return "fused" if config.compile == "on" else "plain"
    batches = math.ceil(training_rows / config.batch_size)
    if not is_static(vae):
        return "plain"
    # The schedule decides and not --epochs, so that a run which is extended takes the steps of an unbroken one.
    certain_epochs = min(config.decay or config.epochs, config.patience or math.inf)
    cells = config.batch_size * config.particles * vae.likelihood.features
    if config.elbo == "mean-field" and isinstance(vae.latent, MVTFull) and vae.latent.dim in tridiagonal.DIMS:
        cells += _CELLS_LIKE_AN_ENTRY * config.batch_size * config.particles * vae.latent.dim**2
    pays = certain_epochs * batches * (1 + cells / _CELLS_LIKE_A_STEP) >= _FUSE_FROM_STEPS
    return "fused" if pays and config.network != "conv" else "traced"


def multiplies(vae: VAE, config: Config) -> int:
    """Roughly how many multiplications a step's forward pass takes, convolutions aside."""
    return config.batch_size * config.particles * sum(weight.numel() for weight in vae.parameters())


def threads_for(vae: VAE, config: Config) -> int:
    """How many threads a step gets. A second one only slows a small step, most of all on a busy machine."""
    large = multiplies(vae, config) >= _THREADS_FROM_MULTIPLIES or vae.likelihood.features >= _THREADS_FROM_FEATURES
    return torch.get_num_threads() if large or config.network == "conv" else 1


def is_static(vae: VAE) -> bool:
    """Whether every part is ours or one of torch's stock layers, with nothing hooked or patched on."""
    return all(
        type(part).__module__.startswith(("pyro_tprior.", "torch.nn.modules."))
        and not has_hooks(part)
        and not vars(part).keys() & {"forward", "model", "guide", "prior", "posterior"}
        for part in vae.modules()
    )

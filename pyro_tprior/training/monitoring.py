"""What is measured of the model at the end of each epoch."""

import math
import statistics
from contextlib import nullcontext
from functools import partial

import numpy as np
import pyro
import torch

from ..compiled import fast_products
from ..distributions.noise import seed_noise
from ..families import Mixture, StudentTFamily
from ..memory import rows_answered_at_once, rows_at_once
from ..params import publishing_once
from ..vae import VAE
from .batches import Rows
from .objective import ELBOS
from .options import Config
from .ranks import Ranks

_VALIDATION_MIN_DRAWS = 1000
_WIDENING_STEP, _WIDENED_UP_TO = 0.0625, 1500


@torch.no_grad()
def median_df(vae: VAE, rows: Rows, training_rows: np.ndarray) -> dict[str, float]:
    """The median over latent units. An amortized df is taken from a sample of rows, and kept in `vae.seen_df`."""
    latent, seen = vae.latent.family if isinstance(vae.latent, Mixture) else vae.latent, vae.seen_df
    if not isinstance(latent, StudentTFamily):
        return {}
    if not latent.amortized:
        return {"df": statistics.median(latent.df.flatten().tolist())}
    index = rows.index(training_rows[: len(seen)]).split(rows_at_once(vae))
    df = torch.cat([latent.df_from(vae.encoder_outputs(vae.argument(rows.take(each)))) for each in index])
    seen.copy_(df[torch.arange(len(seen), device=df.device) % len(df)])
    return {"df": float(df.median())}


@torch.no_grad()
def validation_loss(vae: VAE, config: Config, rows: Rows, validation_rows: np.ndarray, ranks: Ranks) -> float:
    """−ELBO a row, with the same noise every epoch, so that a change is the model's.

    A model of few rows misses them by less than it misses new ones. So if its noise can be widened, that moves a
    step toward what these rows ask for.
    """
    loss = partial(_loss, vae, config, rows, validation_rows, ranks)
    if (widening := vae.widening) is None or len(validation_rows) > _WIDENED_UP_TO:
        return loss()
    losses, start = {}, float(widening)
    for value in {max(0.0, start + step) for step in (-_WIDENING_STEP, 0, _WIDENING_STEP)}:
        widening.fill_(value)
        losses[value] = loss()
    widening.fill_(best := min(sorted(losses), key=losses.__getitem__))
    return losses[best]


def _loss(vae: VAE, config: Config, rows: Rows, validation_rows: np.ndarray, ranks: Ranks) -> float:
    own = ranks.share(rows.index(validation_rows))
    draws = min(16, math.ceil(_VALIDATION_MIN_DRAWS / len(validation_rows)))
    draws = max(draws, config.particles) if config.elbo == "importance" else draws
    repeats = draws if config.links else 1  # Each draw then needs an order of its own.
    elbo = ELBOS[config.elbo](draws // repeats, rows.device)
    seed_noise(rows.device, config.seed, ranks.rank)
    quickly = fast_products() if config.links and rows.device.type == "cpu" else nullcontext()
    with pyro.validation_enabled(False), publishing_once(), quickly:
        for index in own.split(rows_answered_at_once(vae, draws)) if len(own) else ():
            elbo.differentiable_loss(
                vae.model, vae.guide, vae.argument(vae.exercise(rows.take(index).repeated(repeats)))
            )
    ranks.sum_all([elbo.sums])
    return float(elbo.sums[0]) / len(validation_rows) / repeats

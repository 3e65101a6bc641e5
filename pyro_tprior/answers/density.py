"""log p(x) and the ELBO, by importance sampling."""

import math
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

import pyro
import torch
from torch import Tensor

from ..distributions.noise import rewinding
from ..vae import VAE
from .passes import draws_at_once
from .sharing import SharedNoise
from .traces import log_density, trace


def log_prob(vae: VAE, x: Tensor, particles: int) -> Tensor:
    """log p(x) over the observed cells, by importance sampling from the guide. It errs low."""
    missing = vae.cells(x).isnan()
    # An encoder that is not told of gaps is too sure of itself, so the prior proposes half the particles.
    blind = missing.any(1) & (not getattr(vae.encoder, "marks_missing", False))
    totals = x.new_empty(len(x))
    for rows, share in ((blind, 0.5), (~blind, 0.0)):
        if rows.any():
            with rewinding(x.device):
                sums = [log_weights.logsumexp(0) for log_weights, _ in draws(vae, x[rows], particles, share)]
            totals[rows] = torch.stack(sums).logsumexp(0) - math.log(particles)
    return totals.masked_fill(missing.all(1), 0.0)


def elbo(vae: VAE, x: Tensor, particles: int) -> Tensor:
    weighted = draws(vae, x, particles, shared=False)
    return torch.stack([log_weights.sum(0) for log_weights, _ in weighted]).sum(0) / particles


def draws(
    vae: VAE, x: Tensor, particles: int, prior_share: float = 0.0, shared: bool = True
) -> Iterator[tuple[Tensor, Any]]:
    """Log importance weights of shape (draws, rows), each with the model's trace, in passes of bounded size.

    The proposal is the guide, mixed with a share of draws from the prior. With `shared`, all rows get one noise.
    """
    # Someone else's guide may be unable to score a draw that it did not make.
    from_prior = int(prior_share * particles) if type(vae).guide is VAE.guide else 0
    at_once = draws_at_once(vae, x.device)
    for leader, count in ((vae.guide, particles - from_prior), (vae.model, from_prior)):
        for start in range(0, count, at_once):
            plate = pyro.plate("particles", min(at_once, count - start), dim=-2)
            with SharedNoise() if shared else nullcontext():
                first = trace(plate(leader), x)
            if leader == vae.guide:
                guide, model = first, trace(plate(vae.model), x, replaying=first)
            else:
                guide, model = trace(plate(vae.guide), x, replaying=first), first
            log_proposal = log_density(guide)
            if share := from_prior / particles:
                log_prior = log_density(model, observed=False)
                log_proposal = torch.logaddexp(log_proposal + math.log1p(-share), log_prior + math.log(share))
            yield (log_density(model) - log_proposal).nan_to_num(-math.inf), model

"""log p(x), the ELBO and expected cells, by importance sampling."""

import math
from collections.abc import Iterator
from typing import Any

import pyro
import torch
from torch import Tensor

from ..vae import VAE
from .passes import draws_at_once
from .traces import center, log_density, trace


def log_prob(vae: VAE, x: Tensor, particles: int) -> Tensor:
    """log p(x) over the observed cells, by importance sampling from the guide. It errs low."""
    weighted = draws(vae, x, particles, _prior_particles(vae, particles))
    totals = [log_weights.logsumexp(0) for log_weights, _ in weighted]
    return (torch.stack(totals).logsumexp(0) - math.log(particles)).masked_fill(x.isnan().all(1), 0.0)


def elbo(vae: VAE, x: Tensor, particles: int) -> Tensor:
    return torch.stack([log_weights.sum(0) for log_weights, _ in draws(vae, x, particles)]).sum(0) / particles


def impute(vae: VAE, x: Tensor, particles: int) -> Tensor:
    """Each cell's expected value given the row's observed cells, by importance sampling."""
    total, mean = torch.full_like(x[:, 0], -math.inf), torch.zeros_like(x)
    for log_weights, model in draws(vae, x, particles, _prior_particles(vae, particles)):
        joined = torch.logaddexp(total, log_weights.logsumexp(0))
        weighted = (log_weights - joined).exp().unsqueeze(-1) * center(model.nodes["x"]["fn"])
        mean, total = mean * (total - joined).exp().unsqueeze(-1) + weighted.sum(0), joined
    return mean


def draws(vae: VAE, x: Tensor, particles: int, from_prior: int = 0) -> Iterator[tuple[Tensor, Any]]:
    """Log importance weights of shape (draws, rows), each with the model's trace, in passes of bounded size.

    The proposal is the guide, or a mixture in which `from_prior` of the particles come from the prior.
    """
    at_once = draws_at_once(vae, x)
    for leader, count in ((vae.guide, particles - from_prior), (vae.model, from_prior)):
        for start in range(0, count, at_once):
            plate = pyro.plate("particles", min(at_once, count - start), dim=-2)
            first = trace(plate(leader), x)
            if leader == vae.guide:
                guide, model = first, trace(plate(vae.model), x, replaying=first)
            else:
                guide, model = trace(plate(vae.guide), x, replaying=first), first
            log_proposal = log_density(guide)
            if share := from_prior / particles:
                log_prior = log_density(model, observed=False)
                log_proposal = torch.logaddexp(log_proposal + math.log1p(-share), log_prior + math.log(share))
            yield log_density(model) - log_proposal, model


def _prior_particles(vae: VAE, particles: int) -> int:
    """An encoder that is not told of gaps is too sure of itself, so the prior proposes half the particles."""
    blind = vae.masks_missing and not getattr(vae.encoder, "marks_missing", False)
    # Someone else's guide may be unable to score a draw that it did not make.
    return particles // 2 if blind and type(vae).guide is VAE.guide else 0

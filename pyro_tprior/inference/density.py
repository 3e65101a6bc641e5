"""log p(x) and the ELBO, by importance sampling."""

import math
from collections.abc import Iterator
from contextlib import nullcontext
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from ..batch import Batch
from ..distributions.noise import rewinding
from ..distributions.sharing import SharedNoise
from ..memory import draws_at_once
from ..vae import VAE
from .traces import log_density, trace


def log_prob(vae: VAE, batch: Batch, particles: int, shared: bool = True) -> Tensor:
    """log p(x) over the observed cells, by importance sampling from the guide. It errs low."""
    missing = batch.cells.isnan()
    # An encoder that is not told of gaps is too sure of itself, so the prior proposes half the particles. So it
    # does for the rows of an event, which have their own noise and few cells.
    blind = missing.any(1) & (not (shared and getattr(vae.encoder, "marks_missing", False)))
    totals = batch.cells.new_empty(batch.size)
    for rows, share in ((blind, 0.5), (~blind, 0.0)):
        if rows.any():
            with rewinding(totals.device):
                sums = [
                    weights.logsumexp(0) for weights, _ in weighted(vae, batch.select(rows), particles, share, shared)
                ]
            totals[rows] = torch.stack(sums).logsumexp(0) - math.log(particles)
    return totals.masked_fill(~vae.scored(batch.cells).any(1), 0.0)


def elbo(vae: VAE, batch: Batch, particles: int) -> Tensor:
    passes = weighted(vae, batch, particles, shared=False)
    return torch.stack([log_weights.sum(0) for log_weights, _ in passes]).sum(0) / particles


def weighted(
    vae: VAE, batch: Batch, particles: int, prior_share: float = 0.0, shared: bool = True, hint: Batch | None = None
) -> Iterator[tuple[Tensor, Any]]:
    """Log importance weights of shape (draws, rows), each with the model's trace, in passes of bounded size.

    The proposal is the guide, mixed with a share of draws from the prior, and with a quarter from the guide for
    `hint`: the same rows with more of their cells. With `shared`, all rows get the same noise.
    """
    others = [(vae.model, batch, int(prior_share * particles))]
    others += [] if hint is None else [(vae.guide, hint, particles // 4)]
    # Someone else's guide may be unable to score a draw that it did not make, and an amortized df cannot.
    others = [each for each in others if each[2] and type(vae).guide is VAE.guide and not vae.latent.amortized]
    proposals = [(vae.guide, batch, particles - sum(count for *_, count in others)), *others]
    at_once = draws_at_once(vae)
    for leader, (program, rows, total) in enumerate(proposals):
        for start in range(0, total, at_once):
            size = min(at_once, total - start)
            with SharedNoise() if shared else nullcontext():
                first = trace(vae, program, rows, size)
            model = first if program == vae.model else trace(vae, vae.model, batch, size, replaying=first)
            terms = []
            for index, (other, its_rows, count) in enumerate(proposals):
                scored = first if index == leader else model if other == vae.model else None
                scored = trace(vae, other, its_rows, size, replaying=first) if scored is None else scored
                terms.append(log_density(scored, observed=other != vae.model) + math.log(count / particles))
            yield (log_density(model) - reduce(torch.logaddexp, terms)).nan_to_num(-math.inf), model

"""p(unknown cells | known cells): the one computation behind `impute`, `sample(given=)` and `explain`."""

from itertools import islice
from typing import Any, NamedTuple

import pyro
import torch
from pyro import poutine
from torch import Tensor

from ..distributions.noise import seeded
from ..vae import VAE
from .density import draws
from .moves import move
from .traces import bare, log_density, trace

MAX_KEPT = 1024
_PRIOR_SHARE = 0.25
_MIN_EFFECTIVE, _CHAINS, _BURN_IN = 32, 32, 6


class Conditional(NamedTuple):
    """A weighted mixture over particles: `cells` has shape (particles, rows, features), and `weights` ends in 1."""

    cells: Any
    weights: Tensor


def condition(vae: VAE, x: Tensor, particles: int, hint: Tensor | None = None) -> Conditional:
    """Each row's cells given its observed ones. All rows get the same noise.

    `hint` holds values for the missing cells. It does not change the answer, but makes it accurate near them. The
    particles are then not moved, as moves would take them away from there.
    """
    sites, weights = _weighted_draws(vae, x, particles, True, hint)
    guesses, poor = (
        sites[vae.latent.name],
        _effective(weights) < (min(_MIN_EFFECTIVE, particles / 4) if hint is None else 0),
    )
    if particles > MAX_KEPT:
        sites, weights = _resample(sites, weights, MAX_KEPT, True), weights.new_full((MAX_KEPT, len(x)), 1 / MAX_KEPT)
    # The moves have a stream of their own, or later noise would depend on whether any row needed them.
    with seeded(x.device, int(torch.randint(2**62, ()))):
        if len(sites) == 1 and poor.any():
            z, chains = sites[vae.latent.name], min(_CHAINS, len(weights))
            (starts,) = _resample({"z": z[:, poor]}, weights[:, poor], chains, shared=True).values()
            states = list(islice(_moves(vae, x[poor], starts, guesses[:, poor], True), _BURN_IN // 2, _BURN_IN))
            z[:, poor] = torch.cat(states)[torch.arange(len(z)) % (len(states) * chains)]
            weights[:, poor] = 1 / len(z)
    return Conditional(_cells(vae, x, sites), weights.unsqueeze(-1))


def draw(vae: VAE, x: Tensor, count: int, particles: int) -> Any:
    """The distribution of `count` independent draws of each row's cells, given its observed ones."""
    proposals, weights = _weighted_draws(vae, x, max(particles, 4 * count), shared=False)
    # Few rows may well be drawn from few particles. Many would repeat them.
    poor = _effective(weights) < max(_MIN_EFFECTIVE, count / 4)
    sites = _resample(proposals, weights, max(count, _CHAINS), shared=False)
    if len(sites) == 1 and poor.any():
        z, guesses = sites[vae.latent.name], proposals[vae.latent.name][:, poor]
        rounds = _BURN_IN * (3 if len(x) == 1 else 1)
        z[:, poor] = next(islice(_moves(vae, x[poor], z[:, poor], guesses, shared=False), rounds - 1, None))
    return _cells(vae, x, {name: values[:count] for name, values in sites.items()})


def _weighted_draws(
    vae: VAE, x: Tensor, particles: int, shared: bool, hint: Tensor | None = None
) -> tuple[dict[str, Tensor], Tensor]:
    """The latent sites' values and their normalised weights, each with leading shape (particles, rows)."""
    share = _PRIOR_SHARE if getattr(vae.encoder, "marks_missing", False) else 2 * _PRIOR_SHARE
    parts = [
        (log_weights, {name: model.nodes[name]["value"] for name in model.stochastic_nodes})
        for log_weights, model in draws(vae, x, particles, share, shared, hint)
    ]
    sites = {name: torch.cat([values[name] for _, values in parts]) for name in parts[0][1]}
    return sites, torch.cat([log_weights for log_weights, _ in parts]).softmax(0)


def _effective(weights: Tensor) -> Tensor:
    return 1 / weights.square().sum(0)


def _resample(sites: dict[str, Tensor], weights: Tensor, count: int, shared: bool) -> dict[str, Tensor]:
    """Evenly spaced through the weights if the noise is shared, and otherwise independently."""
    rows = weights.size(1)
    points = weights.new_empty(rows, count)
    points = points.copy_((torch.arange(count) + 0.5) / count) if shared else points.uniform_()
    chosen = torch.searchsorted(weights.t().cumsum(1).contiguous(), points).clamp_(max=len(weights) - 1).t()
    return {name: values[chosen, torch.arange(rows, device=chosen.device)] for name, values in sites.items()}


def _moves(vae: VAE, x: Tensor, z: Tensor, guesses: Tensor, shared: bool) -> Any:
    from_guide = guesses[: max(1, len(guesses) // 2)]
    return move(lambda z: log_density(_model_at(vae, x, {vae.latent.name: z})), z, from_guide, shared)


def _cells(vae: VAE, x: Tensor, sites: dict[str, Tensor]) -> Any:
    return bare(_model_at(vae, x, sites).nodes["x"]["fn"])


def _model_at(vae: VAE, x: Tensor, sites: dict[str, Tensor]) -> Any:
    plate = pyro.plate("particles", len(sites[vae.latent.name]), dim=-2)
    return trace(plate(poutine.condition(vae.model, sites)), x)

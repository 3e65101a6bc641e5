"""Answers of any model, from weighted draws of z and, where few of those carry the weight, Hamiltonian steps."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

import torch
from pyro import poutine
from torch import Tensor

from ..batch import Batch
from ..distributions.noise import rewinding, seeded
from ..distributions.sharing import SharedNoise
from ..distributions.summaries import bare, center
from ..likelihoods import Predictive
from ..memory import draws_at_once, rows_answered_at_once, rows_at_once
from ..tables.vae import TableVAE
from ..vae import VAE
from . import density
from .climbing import climb
from .hmc import hmc
from .traces import log_density, trace

MAX_KEPT = 1024
_PRIOR_SHARE = 0.25
STARTS, _CLIMB_STEPS, _ORDINARY_SCORE = 8, 4, 8.0
_MIN_EFFECTIVE, _CHAINS, _BURN_IN = 32, 32, 6
# Past this many cells, several that lie far apart are hidden at once, so that the cost grows linearly with the width.
_MAX_GROUPS = 48


class Sampling:
    """An `Inference` by importance sampling from the guide."""

    cheap_draws, in_turn = 8, False

    def __init__(self, vae: VAE) -> None:
        self.vae = vae

    def rows_at_once(self, particles: int, conditions: bool) -> int:
        return rows_answered_at_once(self.vae, particles if conditions else min(particles, draws_at_once(self.vae)))

    def refresh(self) -> None:
        pass

    def log_prob(self, batch: Batch, particles: int, shared: bool = True) -> Tensor:
        return density.log_prob(self.vae, batch, particles, shared)

    def predictive(self, batch: Batch, particles: int) -> Predictive:
        return _predictive(self.vae, batch, particles)

    def best_guess(self, batch: Batch, particles: int) -> Tensor:
        """An ordinary row with most of its cells pins z down, so a few modes serve as well as many draws."""
        vae, missing, guesses = self.vae, batch.cells.isnan(), torch.zeros_like(batch.cells)
        is_pinned = torch.zeros_like(missing[:, 0])
        if type(vae) is TableVAE and not vae.latent.amortized:
            gaps, known = (missing & ~vae.likelihood.is_input).sum(1), vae.scored(batch.cells).sum(1)
            is_pinned = (gaps < known) & ~(batch.cells[:, : vae.likelihood.numbers].abs() > _ORDINARY_SCORE).any(1)
        ways = (is_pinned, _at_modes, STARTS), (~is_pinned, partial(_predictive, particles=particles), particles)
        for chosen, answer, cost in ways:
            for rows in (
                chosen.nonzero()[:, 0].split(self.rows_at_once(min(cost, MAX_KEPT), True)) if chosen.any() else ()
            ):
                with rewinding(guesses.device):
                    guesses[rows] = answer(vae, batch.select(rows)).best_guess(missing[rows])
        return guesses

    def surprises(self, batch: Batch, particles: int) -> Tensor:
        cells, missing = batch.cells, batch.cells.isnan()
        surprises, positions = torch.full_like(cells, math.nan), torch.arange(cells.size(1), device=cells.device)
        is_target = self.vae.scored(torch.zeros_like(cells[0]))
        for group in range(min(_MAX_GROUPS, cells.size(1))):
            if not missing[:, (hidden := is_target & (positions % _MAX_GROUPS == group))].all():
                with rewinding(cells.device):
                    predictive = _predictive(self.vae, batch.hiding(hidden), particles, hint=batch)
                values = torch.where(missing, self.vae.likelihood.filler(predictive.cells, cells), cells)
                surprises[:, hidden] = predictive.surprise(values, hidden)
        return surprises

    def draws(
        self, batch: Batch, count: int, particles: int, noise: bool = True, gaps: bool = False
    ) -> Iterator[Tensor]:
        vae, at_once = self.vae, 4 * draws_at_once(self.vae)
        for start in range(0, count, at_once):
            cells = _cells(vae, batch, _latents(vae, batch, min(at_once, count - start), min(particles, 4 * at_once)))
            yield cells.sample() if noise else center(cells)

    def new_rows(self, batch: Batch, count: int, noise: bool) -> Iterator[Tensor]:
        for start in range(0, count, rows := rows_at_once(self.vae)):
            own = batch.cycled(start, min(start + rows, count))
            site = trace(self.vae, poutine.uncondition(self.vae.model), own).nodes["x"]
            yield site["value"] if noise else center(site["fn"])


def _predictive(vae: VAE, batch: Batch, particles: int, hint: Batch | None = None) -> Predictive:
    """The distribution of each gap, given its row's observed cells. All rows get the same noise.

    `hint` holds values for the gaps. It does not change the answer, but makes it accurate near them. The particles
    then get no Hamiltonian steps, which would take them away from there.
    """
    sites, weights = _weighted_draws(vae, batch, particles, True, hint)
    guesses = sites[vae.latent.name]
    poor = _effective(weights) < (min(_MIN_EFFECTIVE, particles / 4) if hint is None else 0)
    if particles > MAX_KEPT:
        sites = _resample(sites, weights, MAX_KEPT, True)
        weights = weights.new_full((MAX_KEPT, batch.size), 1 / MAX_KEPT)
    # The chains have a stream of their own, or later noise would depend on whether any row needed them.
    with seeded(weights.device, int(torch.randint(2**62, ()))):
        if len(sites) == 1 and poor.any():
            z, chains = sites[vae.latent.name], min(_CHAINS, len(weights))
            (starts,) = _resample({"z": z[:, poor]}, weights[:, poor], chains, shared=True).values()
            walk = _chains(vae, batch.select(poor), starts, guesses[:, poor], shared=True)
            states = list(islice(walk, _BURN_IN // 2, _BURN_IN))
            z[:, poor] = torch.cat(states)[torch.arange(len(z)) % (len(states) * chains)]
            weights[:, poor] = 1 / len(z)
    return vae.predictive(_cells(vae, batch, sites), weights.unsqueeze(-1))


def _at_modes(vae: VAE, batch: Batch) -> Predictive:
    """The gaps' distribution at the modes of z that are reached from a few of the guide's draws."""
    with SharedNoise():
        site = trace(vae, vae.guide, batch, 2 * STARTS).nodes[name := vae.latent.name]
    offsets = site["value"] - (middle := center(site["fn"])[:1])
    starts = middle + torch.cat([offsets[: STARTS // 2], -offsets[: STARTS // 2]])
    spread = offsets.square().mean(0).sqrt()
    z, heights = climb(lambda z: log_density(_model_at(vae, batch, {name: z})), starts, spread, _CLIMB_STEPS)
    # The heights are tempered, since a climb that has not arrived may be on its way to as good a mode.
    return vae.predictive(_cells(vae, batch, {name: z}), (heights / 2).softmax(0).unsqueeze(-1))


def _latents(vae: VAE, batch: Batch, count: int, particles: int) -> dict[str, Tensor]:
    proposals, weights = _weighted_draws(vae, batch, max(particles, 4 * count), shared=False)
    # Few rows may well be drawn from few particles. Many would repeat them.
    poor = _effective(weights) < max(_MIN_EFFECTIVE, count / 4)
    sites = _resample(proposals, weights, max(count, _CHAINS), shared=False)
    if len(sites) == 1 and poor.any():
        z, guesses = sites[vae.latent.name], proposals[vae.latent.name][:, poor]
        rounds = _BURN_IN * (3 if batch.size == 1 else 1)
        z[:, poor] = next(islice(_chains(vae, batch.select(poor), z[:, poor], guesses, False), rounds - 1, None))
    return {name: values[:count] for name, values in sites.items()}


def _weighted_draws(
    vae: VAE, batch: Batch, particles: int, shared: bool, hint: Batch | None = None
) -> tuple[dict[str, Tensor], Tensor]:
    """The latent sites' values and their normalised weights, each with leading shape (particles, rows)."""
    share = _PRIOR_SHARE if getattr(vae.encoder, "marks_missing", False) else 2 * _PRIOR_SHARE
    parts = [
        (log_weights, {name: model.nodes[name]["value"] for name in model.stochastic_nodes})
        for log_weights, model in density.weighted(vae, batch, particles, share, shared, hint)
    ]
    sites = {name: torch.cat([values[name] for _, values in parts]) for name in parts[0][1]}
    return sites, torch.cat([log_weights for log_weights, _ in parts]).softmax(0)


def _effective(weights: Tensor) -> Tensor:
    return 1 / weights.square().sum(0)


def _resample(sites: dict[str, Tensor], weights: Tensor, count: int, shared: bool) -> dict[str, Tensor]:
    """Choose particles by weight: evenly spaced if the noise is shared, and otherwise independently."""
    rows = weights.size(1)
    points = weights.new_empty(rows, count)
    points = points.copy_((torch.arange(count) + 0.5) / count) if shared else points.uniform_()
    chosen = torch.searchsorted(weights.t().cumsum(1).contiguous(), points).clamp_(max=len(weights) - 1).t()
    return {name: values[chosen, torch.arange(rows, device=chosen.device)] for name, values in sites.items()}


def _chains(vae: VAE, batch: Batch, z: Tensor, guesses: Tensor, shared: bool) -> Iterator[Tensor]:
    from_guide = guesses[: max(1, len(guesses) // 2)]
    return hmc(lambda z: log_density(_model_at(vae, batch, {vae.latent.name: z})), z, from_guide, shared)


def _cells(vae: VAE, batch: Batch, sites: dict[str, Tensor]) -> Any:
    return bare(_model_at(vae, batch, sites).nodes["x"]["fn"])


def _model_at(vae: VAE, batch: Batch, sites: dict[str, Tensor]) -> Any:
    return trace(vae, poutine.condition(vae.model, sites), batch, len(sites[vae.latent.name]))

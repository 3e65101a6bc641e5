"""Answers of a model with links. Its rows depend on z's size alone, so a few fixed draws of z integrate it out."""

import math
from collections.abc import Iterator

import torch
from pyro import poutine
from torch import Tensor

from ..batch import Batch
from ..distributions.noise import seeded
from ..distributions.sharing import shared_draw
from ..likelihoods import Predictive
from ..memory import rows_in
from ..tables.links.chain import Chain, Snap
from ..tables.links.vae import LinkedVAE
from .traces import trace

_POOL = 100_000
# The logits of the sizes' ranks at which the draws stand. The pool reaches the first ones, and the rest extend them.
_DRAWN, _EXTENDED = [level - 4.5 for level in range(14)], [10.0, 12.0, 14.0, 16.0, 18.0, 20.0]
_SLOPE_LEVELS = 4
_DRAWS_AT_ONCE = 2**14
_CLEARLY_WRONG, _WILD_SCORE = math.log(1e4), math.log(1e3)


class Quadrature:
    """An `Inference` that takes no particles. `snap` rounds a drawn number before the decoder reads it."""

    cheap_draws, in_turn = 1, True

    def __init__(self, vae: LinkedVAE, snap: Snap) -> None:
        self.vae, self.snap = vae, snap
        self._prior: list[float] | None = None

    def rows_at_once(self, particles: int, conditions: bool) -> int:
        cells, hidden = self.vae.likelihood.features, self.vae.decoder.first.out_features
        return rows_in(cells * (32 * hidden + 160 * len(_DRAWN + _EXTENDED)), self.vae)

    def refresh(self) -> object:
        """Draw z again if the prior has changed."""
        prior = [float(each.sum()) for each in self.vae.latent.parameters()]
        if prior != self._prior:
            self._prior, (self.z, self.log_masses) = prior, self._nodes()
        return tuple(prior)

    def log_prob(self, batch: Batch, particles: int, shared: bool = True) -> Tensor:
        site = self._trace(batch).nodes["x"]
        return (site["fn"].log_prob(site["value"]) + self.log_masses).logsumexp(0)

    def predictive(self, batch: Batch, particles: int) -> Predictive:
        chain = self._trace(batch).nodes["x"]["fn"]
        return self.vae.predictive(chain.given(), self._posterior(chain).unsqueeze(-1))

    def best_guess(self, batch: Batch, particles: int) -> Tensor:
        return self.predictive(batch, particles).best_guess(batch.cells.isnan())

    def surprises(self, batch: Batch, particles: int) -> Tensor:
        """Two passes, because a wrong cell misleads the decoder about the others, and so about z, which excuses it.

        The second hides each row's likeliest culprit. It judges that cell and, if that is wildly out, the others.
        """
        first, scored = self._each_cells_surprise(batch, batch), self.vae.scored(batch.cells)
        extremes = batch.cells.abs()
        extremes[:, self.vae.likelihood.numbers :] = 0
        blame = (first.clamp(min=1e-6).log() + extremes / 2).masked_fill(~scored, -math.inf)
        is_culprit = torch.zeros_like(scored).scatter(1, blame.argmax(1, keepdim=True), True) & scored
        second = self._each_cells_surprise(batch.hiding(is_culprit), batch)
        is_wild = is_culprit & (second > _CLEARLY_WRONG) & (extremes > _WILD_SCORE)
        return torch.where(is_culprit | is_wild.any(1, keepdim=True), second, first)

    def draws(
        self, batch: Batch, count: int, particles: int, noise: bool = True, gaps: bool = False
    ) -> Iterator[Tensor]:
        weights, at_once = self._posterior(self._trace(batch).nodes["x"]["fn"]), max(1, _DRAWS_AT_ONCE // batch.size)
        for start in range(0, count, at_once):
            chosen = weights.t().multinomial(min(at_once, count - start), replacement=True).t()
            yield self._trace(batch, self.z[chosen, 0]).nodes["x"]["fn"].complete(self.snap, noise, gaps)

    def new_rows(self, batch: Batch, count: int, noise: bool) -> Iterator[Tensor]:
        batch = batch.hiding(self.vae.scored(batch.cells))
        for start in range(0, count, _DRAWS_AT_ONCE):
            model = trace(self.vae, self.vae.model, batch.cycled(start, min(start + _DRAWS_AT_ONCE, count)))
            yield model.nodes["x"]["fn"].complete(self.snap, noise)

    def _each_cells_surprise(self, known: Batch, batch: Batch) -> Tensor:
        """Each cell's z is weighted by how well the other known cells fit, each given the rest."""
        cells, values = self._trace(known).nodes["x"]["fn"].given_the_others(), batch.cells.nan_to_num(0.0)
        terms = cells.log_prob(values).masked_fill(~self.vae.scored(known.cells), 0.0).double()
        weights = (terms.sum(-1, keepdim=True) - terms + self.log_masses[..., None]).softmax(0).to(values.dtype)
        return self.vae.predictive(cells, weights).surprise(values, torch.ones_like(values[0], dtype=torch.bool))

    def _trace(self, batch: Batch, z: Tensor | None = None) -> poutine.Trace:
        z = self.z if z is None else z
        return trace(self.vae, poutine.condition(self.vae.model, {self.vae.latent.name: z}), batch, len(z))

    def _posterior(self, chain: Chain) -> Tensor:
        """The weight of each draw, given each row's observed cells."""
        if not self.vae.scored(chain.batch.cells).any():
            return self.log_masses.exp().expand(-1, chain.batch.size)
        return (chain.in_orders(chain.batch.cells, chain.orders[:1])[0] + self.log_masses).softmax(0)

    def _nodes(self) -> tuple[Tensor, Tensor]:
        """Draws of z, shaped (draws, 1, dim), and the log of the prior's mass that each stands for."""
        with seeded(self.vae.orders.device, 0):
            pool = shared_draw(self.vae.prior().expand((_POOL, 1)))
        levels = torch.tensor(_DRAWN + _EXTENDED, dtype=torch.float64, device="cpu")
        sizes, order = pool.norm(dim=-1)[:, 0].sort()
        ranks = (levels[: len(_DRAWN)].sigmoid() * _POOL).long().to(pool.device)
        slope = (sizes[ranks[-1]] / sizes[ranks[-1 - _SLOPE_LEVELS]]) ** (1 / _SLOPE_LEVELS)
        z, beyond = pool[order[ranks]], pool.new_tensor(_EXTENDED)[:, None, None] - _DRAWN[-1]
        above = torch.cat([levels.new_ones(1), (-(levels[1:] + levels[:-1]) / 2).sigmoid(), levels.new_zeros(1)])
        return torch.cat([z, z[-1] * slope**beyond]), (-above.diff()).log().to(pool.dtype).to(pool.device)[:, None]

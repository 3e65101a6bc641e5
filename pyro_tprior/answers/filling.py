"""The best single guess for each missing cell."""

import torch
from torch import Tensor

from ..distributions.cells import Cells, WarpedLogistic
from ..vae import VAE
from .conditional import condition
from .sharing import shared_draw

_HALVINGS, _NOISE_DRAWS = 14, 4


def impute(vae: VAE, x: Tensor, particles: int) -> Tensor:
    """A number's conditional median, a category's likeliest class, or a pixel's mean. Observed cells are arbitrary."""
    cells, weights = condition(vae, x, particles)
    if isinstance(cells, torch.distributions.Bernoulli):
        return (weights * cells.mean).sum(0)
    guesses, missing = torch.zeros_like(vae.cells(x)), vae.cells(x).isnan()
    if not isinstance(cells, Cells):
        values = torch.cat([shared_draw(cells)[:, missing] for _ in range(_NOISE_DRAWS)])
        shares = weights.expand(-1, *missing.shape)[:, missing].repeat(_NOISE_DRAWS, 1) / _NOISE_DRAWS
        return guesses.masked_scatter(missing, _median_of_draws(values, shares))
    rows, columns = missing[:, : cells.count].nonzero(as_tuple=True)
    guesses[rows, columns] = _median_of_mixture(cells.numbers.part(rows, columns), weights[:, rows, 0])
    for position, probs in enumerate(cells.class_probs(), cells.count):
        guesses[:, position] = (weights * probs[..., :-1]).sum(0).argmax(-1)
    return guesses


def _median_of_draws(values: Tensor, weights: Tensor) -> Tensor:
    values, order = values.sort(0)
    middle = (weights.gather(0, order).cumsum(0) < 0.5).sum(0, keepdim=True)
    return values.gather(0, middle)[0]


def _median_of_mixture(parts: WarpedLogistic, weights: Tensor) -> Tensor:
    """By halving, between the medians of the parts."""
    low, high = parts.at_logit(0.0).aminmax(dim=0)
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        too_low = (weights * parts.logit_cdf(middle).sigmoid()).sum(0) < 0.5
        low, high = torch.where(too_low, middle, low), torch.where(too_low, high, middle)
    return (low + high) / 2

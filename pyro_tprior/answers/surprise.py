"""How surprising each cell is, given the rest of its row."""

import math
from itertools import compress

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from ..distributions.cells import Cells
from ..distributions.noise import rewinding
from ..vae import VAE
from .conditional import Conditional, condition
from .traces import center

# Past this many cells, several that lie far apart are hidden at once, so that the cost grows linearly with the width.
MAX_GROUPS = 48


def explain(vae: VAE, x: Tensor, particles: int) -> Tensor:
    """In nats, 0 or more. A missing cell gets NaN."""
    values = vae.cells(x)
    surprises, positions = torch.full_like(values, math.nan), torch.arange(x.size(1), device=x.device)
    for group in range(min(MAX_GROUPS, values.size(1))):
        hidden = (positions % MAX_GROUPS == group) & (positions < values.size(1))
        chosen = hidden[: values.size(1)]
        if not values[:, chosen].isnan().all():
            with rewinding(x.device):
                given = condition(vae, x.masked_fill(hidden, math.nan), particles, hint=x)
            surprises[:, chosen] = _surprise(vae, given, values, chosen)
    return surprises.clamp(min=0).masked_fill(values.isnan(), math.nan)


def _surprise(vae: VAE, given: Conditional, values: Tensor, chosen: Tensor) -> Tensor:
    cells, weights = given

    def mixed(log_probs: Tensor) -> Tensor:
        return (log_probs + weights.log()).logsumexp(0)

    values = torch.where(values.isnan(), vae.likelihood.filler(cells, values), values)
    if not isinstance(cells, Cells):
        # With no distribution function to ask, the log density's fall from the centre stands for the tail.
        usual = center(cells)[weights.argmax(0)[:, 0], torch.arange(len(values))]
        usual = (
            usual.round() if cells.support.is_discrete or isinstance(cells, torch.distributions.Bernoulli) else usual
        )
        return mixed(cells.log_prob(usual)[..., chosen]) - mixed(cells.log_prob(values)[..., chosen])
    numbers = chosen[: cells.count]
    lower, upper = (cells.numbers.part(numbers).logit_cdf(end[:, numbers]) for end in cells.interval(values))
    tails = [math.log(2) + torch.minimum(mixed(logsigmoid(upper)), mixed(logsigmoid(-lower)))]
    for position, each in compress(enumerate(cells.class_probs(), cells.count), chosen[cells.count :].tolist()):
        probs = (weights * each).sum(0)
        no_likelier = probs <= probs.gather(1, values[:, position, None].long())
        tails.append((probs * no_likelier).sum(1, keepdim=True).log())
    return -torch.cat(tails, 1)

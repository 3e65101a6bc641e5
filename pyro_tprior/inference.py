"""Questions for a trained VAE about one batch, in the model's own units. All go through its model and guide."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from pyro.poutine.util import prune_subsample_sites
from torch import Tensor

from .distributions import DiagMultivariateStudentT
from .footprint import draws_at_once
from .vae import VAE

_CENTER_DRAWS = 101
_SYMMETRIC = (
    torch.distributions.Normal,
    torch.distributions.StudentT,
    torch.distributions.Cauchy,
    dist.MultivariateStudentT,
    DiagMultivariateStudentT,
)


def encode(vae: VAE, x: Tensor) -> Tensor:
    """The centre of q(z | x)."""
    return _center(_trace(vae.guide, x).nodes[vae.latent.name]["fn"])


def reconstruct(vae: VAE, x: Tensor) -> Tensor:
    """The centre of p(x | z), at the centre of q(z | x)."""
    guide = _trace(vae.guide, x)
    site = guide.nodes[vae.latent.name]
    site["value"] = _center(site["fn"])
    return _center(_trace(vae.model, x, replaying=guide).nodes["x"]["fn"])


def decode(vae: VAE, z: Tensor, like: Tensor) -> Tensor:
    """The centre of p(x | z). `like` only gives the model the shape of x."""
    model = poutine.condition(vae.model, {vae.latent.name: z})
    return _center(_trace(model, like).nodes["x"]["fn"])


def sample(vae: VAE, like: Tensor, noise: bool) -> Tensor:
    """New rows, as many as `like` has. Without `noise`, the centre of p(x | z) stands for a draw from it."""
    site = _trace(poutine.uncondition(vae.model), like).nodes["x"]
    return site["value"] if noise else _center(site["fn"])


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
        weighted = (log_weights - joined).exp().unsqueeze(-1) * _center(model.nodes["x"]["fn"])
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
            first = _trace(plate(leader), x)
            if leader == vae.guide:
                guide, model = first, _trace(plate(vae.model), x, replaying=first)
            else:
                guide, model = _trace(plate(vae.guide), x, replaying=first), first
            log_proposal = _log_density(guide)
            if share := from_prior / particles:
                log_prior = _log_density(model, observed=False)
                log_proposal = torch.logaddexp(log_proposal + math.log1p(-share), log_prior + math.log(share))
            yield _log_density(model) - log_proposal, model


def _prior_particles(vae: VAE, particles: int) -> int:
    """An encoder that is not told of gaps is too sure of itself, so the prior proposes half the particles."""
    blind = vae.masks_missing and not getattr(vae.encoder, "marks_missing", False)
    # Someone else's guide may be unable to score a draw that it did not make.
    return particles // 2 if blind and type(vae).guide is VAE.guide else 0


def _trace(program: Callable[[Tensor], None], x: Tensor, replaying: Any = None) -> Any:
    program = program if replaying is None else poutine.replay(program, replaying)
    return prune_subsample_sites(poutine.trace(program).get_trace(x))


def _log_density(trace: Any, observed: bool = True) -> Tensor:
    trace.compute_log_prob()
    sites = [site for site in trace.nodes.values() if site["type"] == "sample"]
    terms = [site["log_prob"] for site in sites if observed or not site["is_observed"]]
    return sum(terms[1:], terms[0])


def _center(distribution: Any) -> Tensor:
    """The location of a symmetric distribution, else its mean, else the median of some draws."""
    while isinstance(distribution, (torch.distributions.Independent, dist.MaskedDistribution)):
        distribution = distribution.base_dist
    if isinstance(distribution, _SYMMETRIC):
        return distribution.loc
    try:
        if (mean := distribution.mean).isfinite().all():
            return mean
    except NotImplementedError:
        pass
    return distribution.sample((_CENTER_DRAWS,)).median(0).values

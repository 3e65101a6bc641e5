"""The importance-weighted bound, taken row by row."""

import math
from collections.abc import Callable
from operator import itemgetter
from typing import Any

import torch
from pyro.infer import Trace_ELBO
from pyro.infer.util import torch_item
from torch import Tensor


class ImportanceELBO(Trace_ELBO):
    """The bound E log(1/k Σ p(x, zᵢ) / q(zᵢ | x)) on log p(x), which tightens as k grows (Burda et al., 2016).

    Each element of the plates that hold every site, such as each row of a batch, weights its own k draws. Pyro's
    `RenyiELBO` is the same bound, but does not allow for subsampling. Every site of the guide must be
    reparameterised, and the model must accept one more batch dimension on the left.

    Args:
        num_particles: k, the number of draws.
        **kwargs: As for `Trace_ELBO`. The particles are always vectorised.

    Example:
        >>> import pyro, pyro.distributions as dist
        >>> def model(x):
        ...     pyro.sample("x", dist.Normal(pyro.sample("z", dist.Normal(0.0, 1.0)), 1.0), obs=x)
        >>> def guide(x):
        ...     pyro.sample("z", dist.Normal(0.0, 1.0))
        >>> round(ImportanceELBO(100_000).loss(model, guide, torch.tensor(1.0)), 1)  # −log N(1; 0, 2)
        1.5
    """

    def __init__(self, num_particles: int = 4, **kwargs: Any) -> None:
        super().__init__(num_particles=num_particles, **kwargs | {"vectorize_particles": True})

    def loss(self, model: Callable, guide: Callable, *args: Any, **kwargs: Any) -> float:
        with torch.no_grad():
            return torch_item(self.differentiable_loss(model, guide, *args, **kwargs))

    def _differentiable_loss_particle(self, model_trace: Any, guide_trace: Any) -> tuple[float, Tensor]:
        if sites := guide_trace.nonreparam_stochastic_nodes:
            raise ValueError(f"the importance-weighted bound needs a reparameterised guide, and {sites[0]!r} is not")
        loss = self.negative_bound(model_trace, guide_trace, itemgetter("log_prob"))
        return torch_item(loss), loss

    def negative_bound(self, model_trace: Any, guide_trace: Any, log_prob: Callable[[dict], Tensor]) -> Tensor:
        """The loss, times the number of particles, where `log_prob` gives each site's term."""
        signed = [(site, sign) for trace, sign in ((model_trace, 1), (guide_trace, -1)) for site in _samples(trace)]
        plates = [{frame for frame in site["cond_indep_stack"] if frame.vectorized} for site, _ in signed]
        shared = set.intersection(*plates)
        # A subsampled plate scales each row's bound, not the weights inside it.
        scale = math.prod((frame.full_size or frame.size) / frame.size for frame in shared)
        kept, log_weights = {frame.dim for frame in shared}, None
        for site, sign in signed:
            term = log_prob(site)
            if summed := [dim for dim in range(-term.dim(), 0) if dim not in kept]:
                term = term.sum(summed, keepdim=True)
            log_weights = sign * term if log_weights is None else torch.add(log_weights, term, alpha=sign)
        assert log_weights is not None
        if self.num_particles > 1:
            log_weights = log_weights / scale if scale != 1 else log_weights
            bounds = log_weights.logsumexp(-self.max_plate_nesting) - math.log(self.num_particles)
            log_weights = bounds * (scale * self.num_particles)  # Pyro divides by the number of particles.
        return -log_weights.sum()


def _samples(trace: Any) -> list[dict[str, Any]]:
    return [site for site in trace.nodes.values() if site["type"] == "sample"]

"""The three ELBOs, keeping running sums for the history, and the handler that weights the KL."""

from typing import Any

import torch
from pyro.infer import Trace_ELBO, TraceMeanField_ELBO
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample
from torch import Tensor

from .._internals import WatchedELBO
from ..importance import ImportanceELBO


class _Summing(WatchedELBO):
    """Adds each loss and its reconstruction term to `sums`, on the device, where a replay does it too.

    The first sum exceeds the second by `kl_weight` times what it would with no weight on the latent sites.
    """

    def __init__(self, particles: int, device: torch.device, kl_weight: Tensor | None = None) -> None:
        vectorised = particles > 1 or isinstance(self, ImportanceELBO)
        options = {"vectorize_particles": True, "max_plate_nesting": 1} if vectorised else {}
        super().__init__(num_particles=particles, **options)
        self.sums = torch.zeros(2, dtype=torch.float64, device=device)
        self.kl_weight = kl_weight

    def watch(self, model_trace: Any, guide_trace: Any, loss: Tensor) -> None:
        terms = torch.stack([loss, _reconstruction(model_trace)]).detach()
        self.sums.add_(terms, alpha=1 / self.num_particles)


class ExactELBO(_Summing, TraceMeanField_ELBO):
    pass


class SampledELBO(_Summing, Trace_ELBO):
    pass


class WeightedELBO(_Summing, ImportanceELBO):
    @torch.no_grad()
    def watch(self, model_trace: Any, guide_trace: Any, loss: Tensor) -> None:
        if (weight := self.kl_weight) is not None:  # This bound is not linear in the weight, so it is taken again.

            def unweighted(site: dict[str, Any]) -> Tensor:
                return site["log_prob"] if site["is_observed"] else site["log_prob"] / weight

            bound = self.negative_bound(model_trace, guide_trace, unweighted)
            reconstruction = _reconstruction(model_trace)
            loss = reconstruction + weight * (bound - reconstruction)
        super().watch(model_trace, guide_trace, loss)


def _reconstruction(model_trace: Any) -> Tensor:
    observed = [model_trace.nodes[name]["log_prob_sum"] for name in model_trace.observation_nodes]
    return -sum(observed[1:], observed[0])


ELBOS = {"mean-field": ExactELBO, "trace": SampledELBO, "importance": WeightedELBO}


class WeightLatents(Messenger):
    """Scales every latent site by a tensor that may change in place. It goes around model and guide alike."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.weight = weight

    def _pyro_sample(self, msg: dict[str, Any]) -> None:
        if not msg["is_observed"] and not site_is_subsample(msg):
            msg["scale"] = self.weight * msg["scale"]

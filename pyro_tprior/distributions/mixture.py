"""A mixture of shifted and rescaled copies of one distribution."""

from collections.abc import Sequence

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import constraints

from . import standard_t
from .student_t import DiagMultivariateStudentT


class LocScaleMixture(dist.TorchDistribution):
    """`locs[k] + exp(log_scales[k]) * base`, with k drawn from `logits`. `base` is one vector, with no batch."""

    arg_constraints: dict[str, constraints.Constraint] = {}
    support = constraints.real_vector

    def __init__(
        self, base: dist.Distribution, logits: Tensor, locs: Tensor, log_scales: Tensor, batch_shape: Sequence[int] = ()
    ) -> None:
        self.base, self.logits, self.locs, self.log_scales = base, logits, locs, log_scales
        super().__init__(torch.Size(batch_shape), base.event_shape, validate_args=False)

    def expand(self, batch_shape: Sequence[int], _instance: None = None) -> "LocScaleMixture":
        return LocScaleMixture(self.base, self.logits, self.locs, self.log_scales, batch_shape)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape = (*sample_shape, *self.batch_shape)
        chosen = torch.bucketize(self.logits.new_empty(shape).uniform_(), self.logits.softmax(0).cumsum(0)[:-1])
        return (self.locs[chosen] + self.log_scales[chosen].exp() * self.base.sample(shape)).detach()

    def log_prob(self, value: Tensor) -> Tensor:
        log_weights = self.logits.log_softmax(0) - self.log_scales.sum(-1)
        if type(self.base) is DiagMultivariateStudentT:
            terms = self._spherical_t(value, log_weights)
        else:
            terms = self.base.log_prob((value.unsqueeze(-2) - self.locs) * (-self.log_scales).exp()) + log_weights
        return terms.logsumexp(-1).expand(torch.broadcast_shapes(value.shape[:-1], self.batch_shape))

    def _spherical_t(self, value: Tensor, log_weights: Tensor) -> Tensor:
        """The default prior needs only each component's squared distance, which one matrix product gives."""
        base, scales = self.base, self.log_scales.exp()
        locs, precisions = self.locs + scales * base.loc, (scales * base.scale) ** -2
        weights = torch.cat([precisions, -2 * precisions * locs], -1)
        squares = torch.nn.functional.linear(
            torch.cat([value * value, value], -1), weights, (precisions * locs * locs).sum(-1)
        )
        log_det = base.scale.log().sum() - log_weights
        return standard_t.log_density(squares.clamp(min=0), base.df, self.event_shape[0], log_det)

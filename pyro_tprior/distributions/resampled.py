"""A stand-in prior for a value that the guide hands to the model."""

from collections.abc import Sequence

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import constraints


class Resampled(dist.TorchDistribution):
    """Draws one of the given rows at random. Its `log_prob` is zero, so it adds nothing to an ELBO."""

    arg_constraints: dict[str, constraints.Constraint] = {}

    def __init__(self, rows: Tensor, batch_shape: Sequence[int] = ()) -> None:
        self.rows = rows
        super().__init__(torch.Size(batch_shape), rows.shape[1:], validate_args=False)

    @property
    def support(self) -> constraints.Constraint:
        return constraints.independent(constraints.real, self.event_dim)

    def expand(self, batch_shape: Sequence[int], _instance: None = None) -> "Resampled":
        return Resampled(self.rows, batch_shape)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.rows[torch.randint(len(self.rows), (*sample_shape, *self.batch_shape), device=self.rows.device)]

    def log_prob(self, value: Tensor) -> Tensor:
        return value.new_zeros(value.shape[: value.dim() - self.event_dim])

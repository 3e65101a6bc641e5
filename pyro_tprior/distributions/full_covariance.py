"""Normal and Student's t with a triangular scale, whose density at their own draw is always finite."""

import math
from collections.abc import Sequence

import pyro.distributions as dist
import torch
from torch import Tensor

from . import standard_t
from .broadcast import cast_like, unexpand
from .student_t import standard_draw


def log_det(scale_tril: Tensor) -> Tensor:
    return scale_tril.diagonal(dim1=-2, dim2=-1).log().sum(-1)


def whiten(scale_tril: Tensor, vector: Tensor) -> Tensor:
    return torch.linalg.solve_triangular(scale_tril, vector.unsqueeze(-1), upper=False).squeeze(-1)


class _RemembersDraw(dist.TorchDistribution):
    """Keeps the noise behind the last draw: solving for it overflows when the scale is ill-conditioned."""

    _draw: Tensor | None = None

    def _colour(self, noise: Tensor) -> Tensor:
        draw = self.loc + (unexpand(self.scale_tril, 2) @ noise.unsqueeze(-1)).squeeze(-1)
        self._draw, self._noise, self._has_graph = draw, noise, torch.is_grad_enabled()
        return draw

    def _squared_norm(self, value: Tensor) -> Tensor:
        # A draw made without a graph is a constant, whose density must still depend on the parameters.
        if value is self._draw and (self._has_graph or not torch.is_grad_enabled()):
            return self._noise.square().sum(-1)
        if self._validate_args:
            self._validate_sample(value)
        squared_norm = whiten(unexpand(self.scale_tril, 2), value - self.loc).square().sum(-1)
        return squared_norm.nan_to_num(math.inf, math.inf)  # An overflow may end in inf − inf.


class MultivariateNormal(_RemembersDraw, dist.MultivariateNormal):
    """Pyro's `MultivariateNormal`, with an exact KL to independent normals."""

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._colour(self.loc.new_empty(self._extended_shape(sample_shape)).normal_())

    def log_prob(self, value: Tensor) -> Tensor:
        constant = self.event_shape[0] * math.log(2 * math.pi)
        return -(self._squared_norm(value) + constant) / 2 - log_det(self.scale_tril)

    def expand(self, batch_shape: Sequence[int], _instance: None = None) -> "MultivariateNormal":
        loc = self.loc.expand(*batch_shape, -1)
        return type(self)(loc, scale_tril=unexpand(self.scale_tril, 2), validate_args=False)


class MultivariateStudentT(_RemembersDraw, dist.MultivariateStudentT):
    """Pyro's `MultivariateStudentT`, with an entropy and a `log_prob` that is accurate in float32."""

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._colour(standard_draw(self.df, self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        squared_norm = self._squared_norm(value)
        return standard_t.log_density(squared_norm, self.df, self.event_shape[0], log_det(self.scale_tril))

    def entropy(self) -> Tensor:
        return cast_like(standard_t.entropy(self.df, self.event_shape[0]), self.loc) + log_det(self.scale_tril)

    @property
    def mode(self) -> Tensor:
        return self.loc

"""Student's t with a diagonal scale: one variable, or a vector that shares one χ² draw."""

from collections.abc import Sequence

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import constraints

from . import standard_t
from .broadcast import cast_like, unexpand


class StudentT(dist.StudentT):
    """Pyro's `StudentT`, with a `log_prob` whose df gradient stays accurate in float32."""

    def log_prob(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        scale = unexpand(self.scale)
        return standard_t.log_density(((value - self.loc) / scale).square(), self.df, 1, scale.log())


class DiagMultivariateStudentT(dist.TorchDistribution):
    """The multivariate t(df, loc, diag(scale²)), at O(d) cost.

    A draw is `loc + scale * ε * sqrt(df / w)` with ε ~ N(0, I) and one w ~ χ²(df), so its
    coordinates are uncorrelated but not independent.

    Args:
        df: Degrees of freedom, of the batch's shape.
        loc: Location, of shape `batch + (d,)`.
        scale: Scale of each coordinate, not squared.

    Example:
        >>> t = DiagMultivariateStudentT(4.0, torch.zeros(5, 3), torch.ones(3))
        >>> t.log_prob(t.rsample()).shape
        torch.Size([5])
    """

    arg_constraints = {
        "df": constraints.positive,
        "loc": constraints.real_vector,
        "scale": constraints.independent(constraints.positive, 1),
    }
    support = constraints.real_vector
    has_rsample = True

    def __init__(
        self, df: Tensor | float, loc: Tensor, scale: Tensor | float, validate_args: bool | None = None
    ) -> None:
        loc, scale = torch.distributions.utils.broadcast_all(loc, scale)
        if loc.dim() == 0:
            raise ValueError("loc must have at least one dimension")
        df = cast_like(df, loc) if isinstance(df, Tensor) else loc.new_full((), df)
        self.df = torch.broadcast_tensors(df, loc[..., 0])[0]
        self.loc = loc.expand(*self.df.shape, -1)
        self.scale = scale.expand(*self.df.shape, -1)
        super().__init__(self.df.shape, loc.shape[-1:], validate_args=validate_args)

    def expand(self, batch_shape: Sequence[int], _instance: None = None) -> "DiagMultivariateStudentT":
        return type(self)(self.df.expand(batch_shape), self.loc, self.scale, self._validate_args)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.loc + self.scale * standard_draw(self.df, self._extended_shape(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        squared_norm = ((value - self.loc) / self.scale).square().sum(-1)
        return standard_t.log_density(squared_norm, self.df, self.event_shape[0], self.scale.log().sum(-1))

    def entropy(self) -> Tensor:
        return cast_like(standard_t.entropy(self.df, self.event_shape[0]), self.loc) + self.scale.log().sum(-1)

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def mean(self) -> Tensor:
        return self._marginals().mean

    @property
    def variance(self) -> Tensor:
        return self._marginals().variance

    def _marginals(self) -> StudentT:
        return StudentT(self.df.unsqueeze(-1), self.loc, self.scale)


def standard_draw(df: Tensor, shape: Sequence[int]) -> Tensor:
    """Reparameterised draws of t(df, 0, I), one along each last dimension of `shape`."""
    noise = torch.randn(tuple(shape), dtype=df.dtype, device=df.device)
    chi2 = dist.Chi2(df.expand(shape[:-1]), validate_args=False).rsample()
    return noise * torch.rsqrt(chi2 / df).unsqueeze(-1)

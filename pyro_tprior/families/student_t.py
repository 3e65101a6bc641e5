"""The three Student's t families, whose prior and posterior share df."""

import math

import pyro.distributions as dist
import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from ..distributions import DiagMultivariateStudentT, MultivariateStudentT, StudentT
from ..params import BoundedParam, FixedParam
from . import scales
from .family import Family, register_family

DF_MIN = 2.1
DF_MAX = 1000.0
_DF_START_ABOVE_MIN, _EXTRA_DF_START = 6.0, 10.0


class StudentTFamily(Family):
    """What the t families share: one df tensor, with its gradient attached in prior and posterior alike.

    Args:
        name: The sample site's name. A learned df is `pyro.param(f"{name}.df")`.
        dim: The size of the latent vector.
        df: `"learned"`, a fixed number, or `"amortized"`: the encoder's last outputs give it, row by row.
        df_min: The floor of a learned or amortized df. Keep it above 4 under a normal likelihood,
            or the gradient's variance is infinite.
        prior_scale: The prior's scale in every coordinate.
        extra_df: δ, by which the posterior's df exceeds the prior's: a number, or `"learned"` for
            `pyro.param(f"{name}.extra_df")`. Observing n cells of a multivariate t adds n to its df, so a
            posterior is usually lighter than its prior.

    Example:
        >>> latent = BatchStudentT("z", dim=3)
        >>> q = latent.posterior(torch.zeros(5, latent.num_inputs))
        >>> torch.distributions.kl_divergence(q, latent.prior()).shape
        torch.Size([5])
    """

    def __init__(
        self,
        name: str,
        dim: int,
        *,
        df: str | float = "learned",
        df_min: float = DF_MIN,
        prior_scale: float = 1.0,
        extra_df: str | float = 0.0,
    ) -> None:
        super().__init__(name, dim, prior_scale=prior_scale)
        if not 0 < df_min < DF_MAX - _DF_START_ABOVE_MIN:
            raise ValueError(f"df_min must lie between 0 and {DF_MAX - _DF_START_ABOVE_MIN:g}, not {df_min}")
        self.df_min = df_min
        self.amortized = df == "amortized"
        self.df_source: BoundedParam | FixedParam
        if df == "learned":
            start = torch.full(self.df_shape, df_min + _DF_START_ABOVE_MIN)
            self.df_source = BoundedParam(f"{name}.df", start, df_min, DF_MAX)
        elif not isinstance(df, str) and 0 < df < math.inf:
            self.df_source = FixedParam(torch.full(self.df_shape, float(df)))
        elif not self.amortized:
            raise ValueError(f"df must be 'learned', 'amortized' or a positive number, not {df!r}")
        self.extra_df: nn.Module | None = None
        if extra_df == "learned":
            self.extra_df = BoundedParam(f"{name}.extra_df", torch.full(self.df_shape, _EXTRA_DF_START), 0.0, DF_MAX)
        elif isinstance(extra_df, str) or not 0 <= extra_df < math.inf:
            raise ValueError(f"extra_df must be 'learned' or a number, 0 or more, not {extra_df!r}")
        elif extra_df:
            self.extra_df = FixedParam(torch.full(self.df_shape, float(extra_df)))

    @property
    def df_shape(self) -> tuple[int, ...]:
        return ()

    @property
    def df(self) -> Tensor:
        """The learned or fixed df."""
        if self.amortized:
            raise ValueError("an amortized df comes from the encoder: use latent.prior(latent.df_from(inputs))")
        return self.df_source()

    @property
    def num_inputs(self) -> int:
        return scales.num_inputs(self.dim, self.full_covariance) + self.amortized * math.prod(self.df_shape)

    def df_from(self, inputs: Tensor) -> Tensor:
        """The prior's df for these encoder outputs. The posterior has it too, plus any `extra_df`."""
        if not self.amortized:
            return self.df
        raw = inputs[..., -self.dim :] if self.df_shape else inputs[..., -1]
        return (softplus(raw) + self.df_min).clamp(max=DF_MAX)

    def prior(self, df: Tensor | None = None) -> dist.Distribution:
        """p(z). An amortized family needs the `df` of the same rows' posterior."""
        return self.diagonal(self.df if df is None else df, self.prior_loc, self.prior_scale)

    def posterior(self, inputs: Tensor) -> dist.Distribution:
        df = self.df_from(inputs) if self.extra_df is None else self.df_from(inputs) + self.extra_df()
        if self.amortized:
            inputs = inputs[..., : -math.prod(self.df_shape)]
        loc, scale = scales.loc_and_scale(inputs, self.dim, self.full_covariance)
        return MultivariateStudentT(df, loc, scale) if self.full_covariance else self.diagonal(df, loc, scale)

    def diagonal(self, df: Tensor, loc: Tensor, scale: Tensor) -> dist.Distribution:
        """This family's member with a diagonal scale."""
        return DiagMultivariateStudentT(df, loc, scale)


@register_family("mvt-diag")
class MVTDiag(StudentTFamily):
    """Prior t(ν, 0, I) and posterior t(ν, μ, diag σ²): all coordinates are extreme together.

    It takes `StudentTFamily`'s arguments.

    Example:
        >>> latent = MVTDiag("z", dim=3)
        >>> latent.num_inputs, latent.df.shape
        (6, torch.Size([]))
    """


@register_family("mvt-full")
class MVTFull(StudentTFamily):
    """Prior t(ν, 0, I) and posterior t(ν, μ, L Lᵀ).

    It takes `StudentTFamily`'s arguments.

    Example:
        >>> latent = MVTFull("z", dim=3)
        >>> latent.num_inputs, latent.df.shape
        (9, torch.Size([]))
    """

    full_covariance = True


@register_family("batch-st")
class BatchStudentT(StudentTFamily):
    """Prior ∏ t(νᵢ, 0, 1) and posterior ∏ t(νᵢ, μᵢ, σᵢ²): each coordinate has its own tails.

    It takes `StudentTFamily`'s arguments.

    Example:
        >>> latent = BatchStudentT("z", dim=3)
        >>> latent.num_inputs, latent.df.shape
        (6, torch.Size([3]))
    """

    @property
    def df_shape(self) -> tuple[int, ...]:
        return (self.dim,)

    def diagonal(self, df: Tensor, loc: Tensor, scale: Tensor) -> dist.Distribution:
        return StudentT(df, loc, scale).to_event(1)

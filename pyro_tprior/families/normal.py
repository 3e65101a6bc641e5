"""The two Gaussian families."""

import pyro.distributions as dist
from torch import Tensor

from ..distributions import MultivariateNormal
from . import scales
from .family import Family, register_family


class NormalFamily(Family):
    """What the families with prior N(0, I) share."""

    @property
    def num_inputs(self) -> int:
        return scales.num_inputs(self.dim, self.full_covariance)

    def prior(self) -> dist.Distribution:
        return dist.Normal(self.prior_loc, self.prior_scale).to_event(1)


@register_family("mvn-diag")
class MVNDiag(NormalFamily):
    """Prior N(0, I) and posterior N(μ, diag σ²): the standard VAE.

    It takes `Family`'s arguments.

    Example:
        >>> latent = MVNDiag("z", dim=3)
        >>> latent.num_inputs, latent.prior().event_shape
        (6, torch.Size([3]))
    """

    def posterior(self, inputs: Tensor) -> dist.Distribution:
        return dist.Normal(*scales.loc_and_scale(inputs, self.dim)).to_event(1)


@register_family("mvn-full")
class MVNFull(NormalFamily):
    """Prior N(0, I) and posterior N(μ, L Lᵀ).

    It takes `Family`'s arguments.

    Example:
        >>> latent = MVNFull("z", dim=3)
        >>> latent.num_inputs, latent.prior().event_shape
        (9, torch.Size([3]))
    """

    full_covariance = True

    def posterior(self, inputs: Tensor) -> dist.Distribution:
        loc, scale_tril = scales.loc_and_scale(inputs, self.dim, full_covariance=True)
        return MultivariateNormal(loc, scale_tril=scale_tril)

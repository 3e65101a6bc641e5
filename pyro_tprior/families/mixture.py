"""Any family, with a learned mixture of its prior in the prior's place."""

import pyro.distributions as dist
import torch
from torch import Tensor, nn

from ..distributions.mixture import LocScaleMixture
from .family import Family

_START_SPREAD, _START_LOG_SCALE = 0.5, -0.3


class Mixture(Family):
    """The prior Σₖ πₖ p((z − μₖ) / σₖ), where p is another family's prior, with that family's posterior.

    The components share the family's df, and have equal volumes. If one could be wider than the rest, it would
    take over the data's tails, and df would no longer describe them. The KL has no closed form, so train with
    `Trace_ELBO` or `ImportanceELBO`.

    Args:
        family: Any `Family` whose df is not amortized.
        components: How many components there are.

    Example:
        >>> from pyro_tprior import MVTDiag
        >>> latent = Mixture(MVTDiag("z", dim=3), components=8)
        >>> latent.prior().log_prob(latent.posterior(torch.zeros(5, latent.num_inputs)).rsample()).shape
        torch.Size([5])
    """

    def __init__(self, family: Family, components: int) -> None:
        super().__init__(family.name, family.dim)
        if family.amortized or components < 1:
            raise ValueError("a mixture needs at least one component, and a family whose df is not amortized")
        self.family, self.full_covariance = family, family.full_covariance
        self.logits = nn.Parameter(torch.zeros(components))
        self.locs = nn.Parameter(_START_SPREAD * torch.randn(components, family.dim))
        self.log_shapes = nn.Parameter(torch.zeros(components, family.dim))
        self.log_scale = nn.Parameter(torch.tensor(_START_LOG_SCALE))

    @property
    def df(self) -> Tensor:
        """The family's df, if it has one."""
        return self.family.df  # type: ignore[return-value]

    @property
    def num_inputs(self) -> int:
        return self.family.num_inputs

    def prior(self) -> dist.Distribution:
        log_scales = self.log_shapes + (self.log_scale - self.log_shapes.mean(-1, keepdim=True))
        return LocScaleMixture(self.family.prior(), self.logits, self.locs, log_scales)

    def posterior(self, inputs: Tensor) -> dist.Distribution:
        return self.family.posterior(inputs)

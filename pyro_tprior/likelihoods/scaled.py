"""Likelihoods for rows in which every cell is one scaled number."""

import pyro.distributions as dist
import torch
from torch import Tensor, nn

from ..distributions import GreyBernoulli, StudentT
from ..params import BoundedParam, FixedParam
from .likelihood import Likelihood

# In standardised units. Without a floor, a column of tied values drives its scale to zero. A low start makes
# the latents learn the data before the noise can explain it away.
_SCALE_MIN, _SCALE_START, _SCALE_MAX = 0.01, 0.1, 1e6
_DF_MIN, _DF_START, _DF_MAX = 2.1, 8.0, 1000.0


class BernoulliLikelihood(Likelihood):
    """For values in [0, 1], such as black-and-white or grey pixels. The inputs are logits.

    Args:
        features: The number of values in one row.

    Example:
        >>> BernoulliLikelihood(2)(torch.zeros(2)).mean
        tensor([0.5000, 0.5000])
    """

    def forward(self, inputs: Tensor) -> dist.Distribution:
        return GreyBernoulli(logits=inputs)


class NormalLikelihood(Likelihood):
    """Normal noise around the inputs, with one scale a feature: `pyro.param("x.scale")`, or a fixed number.

    Args:
        features: The number of values in one row.
        scale: `"learned"`, or a fixed scale for every feature.

    Example:
        >>> NormalLikelihood(2, scale=0.5)(torch.zeros(2)).stddev
        tensor([0.5000, 0.5000])
    """

    df_min = 4.1  # At 4 and below, the gradient of a squared error has infinite variance.

    def __init__(self, features: int, scale: str | float = "learned") -> None:
        super().__init__(features)
        self.scale: nn.Module
        if scale == "learned":
            self.scale = BoundedParam("x.scale", torch.full((features,), _SCALE_START), _SCALE_MIN, _SCALE_MAX)
        else:
            self.scale = FixedParam(torch.full((features,), float(scale)))

    def forward(self, inputs: Tensor) -> dist.Distribution:
        return dist.Normal(inputs, self.scale())


class StudentTLikelihood(NormalLikelihood):
    """Student's t noise around the inputs. Each feature also learns its df: `pyro.param("x.df")`.

    Args:
        features: The number of values in one row.
        scale: `"learned"`, or a fixed scale for every feature.

    Example:
        >>> StudentTLikelihood(3)(torch.zeros(5, 3)).batch_shape
        torch.Size([5, 3])
    """

    df_min = Likelihood.df_min

    def __init__(self, features: int, scale: str | float = "learned") -> None:
        super().__init__(features, scale)
        self.df = BoundedParam("x.df", torch.full((features,), _DF_START), _DF_MIN, _DF_MAX)

    def forward(self, inputs: Tensor) -> dist.Distribution:
        return StudentT(self.df(), inputs, self.scale())

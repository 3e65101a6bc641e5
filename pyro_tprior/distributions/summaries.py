"""What can be read off any distribution."""

from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor

from .student_t import DiagMultivariateStudentT

_CENTER_DRAWS = 101
_SYMMETRIC = (
    torch.distributions.Normal,
    torch.distributions.StudentT,
    torch.distributions.Cauchy,
    dist.MultivariateStudentT,
    DiagMultivariateStudentT,
)


def bare(distribution: Any) -> Any:
    """The distribution without its mask and its event dimensions."""
    while isinstance(distribution, (torch.distributions.Independent, dist.MaskedDistribution)):
        distribution = distribution.base_dist
    return distribution


def center(distribution: Any) -> Tensor:
    """Its own `center`, else the location of a symmetric distribution, else its mean, else the median of draws."""
    if hasattr(type(distribution := bare(distribution)), "center"):
        return distribution.center
    if isinstance(distribution, _SYMMETRIC):
        return distribution.loc
    try:
        if (mean := distribution.mean).isfinite().all():
            return mean
    except NotImplementedError:
        pass
    return distribution.sample((_CENTER_DRAWS,)).median(0).values

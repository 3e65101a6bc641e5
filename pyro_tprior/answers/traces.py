"""Runs a model or a guide, and reads its trace."""

from collections.abc import Callable
from typing import Any

import pyro.distributions as dist
import torch
from pyro import poutine
from pyro.poutine.util import prune_subsample_sites
from torch import Tensor

from ..distributions import DiagMultivariateStudentT
from ..distributions.cells import Cells

_CENTER_DRAWS = 101
_SYMMETRIC = (
    torch.distributions.Normal,
    torch.distributions.StudentT,
    torch.distributions.Cauchy,
    dist.MultivariateStudentT,
    DiagMultivariateStudentT,
)


def trace(program: Callable[[Tensor], None], x: Tensor, replaying: Any = None) -> Any:
    program = program if replaying is None else poutine.replay(program, replaying)
    return prune_subsample_sites(poutine.trace(program).get_trace(x))


def log_density(trace: Any, observed: bool = True) -> Tensor:
    trace.compute_log_prob()
    sites = [site for site in trace.nodes.values() if site["type"] == "sample"]
    terms = [site["log_prob"] for site in sites if observed or not site["is_observed"]]
    return sum(terms[1:], terms[0])


def bare(distribution: Any) -> Any:
    """Without its mask and its event dimensions."""
    while isinstance(distribution, (torch.distributions.Independent, dist.MaskedDistribution)):
        distribution = distribution.base_dist
    return distribution


def center(distribution: Any) -> Tensor:
    """The location of a symmetric distribution, else its mean, else the median of some draws."""
    if isinstance(distribution := bare(distribution), Cells):
        return distribution.mode
    if isinstance(distribution, _SYMMETRIC):
        return distribution.loc
    try:
        if (mean := distribution.mean).isfinite().all():
            return mean
    except NotImplementedError:
        pass
    return distribution.sample((_CENTER_DRAWS,)).median(0).values

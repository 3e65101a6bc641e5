"""The Bernoulli likelihood of VAEs on images."""

import pyro.distributions as dist
from torch.distributions import constraints


class GreyBernoulli(dist.Bernoulli):
    """A Bernoulli that scores any value in [0, 1] by cross-entropy. It is normalised only on 0 and 1."""

    support = constraints.unit_interval

"""The base class of likelihoods."""

import pyro.distributions as dist
import torch
from torch import Tensor, nn
from torch.distributions import constraints, transform_to


class Likelihood(nn.Module):
    """p(x | z). A subclass writes `forward`, and `num_inputs` if it needs more than one output a feature.

    Args:
        features: The number of values in one row of data.

    Attributes:
        df_min: The floor of a t prior's df that `train` takes by default under this likelihood.

    Example:
        >>> class Counts(Likelihood):
        ...     def forward(self, inputs):
        ...         return dist.Poisson(inputs.exp())
        >>> Counts(3).default_scaling()
        'none'
    """

    df_min = 2.1

    def __init__(self, features: int) -> None:
        super().__init__()
        self.features = features

    @property
    def num_inputs(self) -> int:
        """How many decoder outputs `forward` takes."""
        return self.features

    def forward(self, inputs: Tensor) -> dist.Distribution:
        """One scalar distribution a cell, not yet an event, so that missing cells can be masked."""
        raise NotImplementedError

    def default_scaling(self) -> str:
        """How `train` scales the data by default: in a way that keeps it inside the distribution's support."""
        inputs = next(self.parameters(), torch.empty(0)).new_ones(2, self.num_inputs)
        support = self(inputs).support
        if support is constraints.real:
            return "standard"
        return "pixels" if support in (constraints.unit_interval, constraints.boolean) else "none"

    def filler(self, cells: dist.Distribution, x: Tensor) -> Tensor | float:
        """A harmless value for the missing cells of `x`. They are masked, but a NaN would poison the gradients."""
        if cells.support.is_discrete:
            return getattr(cells.support, "lower_bound", 0.0)
        return transform_to(cells.support)(x.new_zeros(())).detach()

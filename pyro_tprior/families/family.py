"""The base class of families, and the registry that knows them by name."""

from collections.abc import Callable
from functools import wraps
from importlib.metadata import entry_points
from typing import Any, TypeVar

import pyro
import torch
from pyro.distributions import Distribution
from torch import Tensor, nn

from .._internals import handlers, stored
from ..params import module, needs_publishing

PAPER_PRIORS = ("mvn-diag", "mvn-full", "mvt-diag", "mvt-full", "batch-st")
_ENTRY_POINTS = "pyro_tprior.families"


class Family(nn.Module):
    """A prior over one latent vector, and the posteriors that go with it.

    A subclass writes `num_inputs`, `prior` and `posterior`. It builds its prior from the buffers
    `prior_loc` and `prior_scale`, which follow the module to its device and dtype. Its own `nn.Parameter`s
    train with no more ado, because `prior` and `posterior` show them to Pyro.

    Args:
        name: The sample site's name, and the prefix of the family's own `pyro.param`s.
        dim: The size of the latent vector.
        prior_scale: The prior's scale in every coordinate.

    Example:
        >>> class Laplace(Family):
        ...     num_inputs = 4
        ...     def prior(self):
        ...         return pyro.distributions.Laplace(self.prior_loc, self.prior_scale).to_event(1)
        ...     def posterior(self, inputs):
        ...         return pyro.distributions.Laplace(inputs[..., :2], inputs[..., 2:].exp()).to_event(1)
        >>> Laplace("z", dim=2).posterior(torch.zeros(5, 4)).batch_shape
        torch.Size([5])
    """

    prior_loc: Tensor
    prior_scale: Tensor
    amortized = False
    full_covariance = False

    def __init__(self, name: str, dim: int, *, prior_scale: float = 1.0) -> None:
        super().__init__()
        if dim < 1 or not prior_scale > 0:
            raise ValueError(f"dim and prior_scale must be positive, not {dim} and {prior_scale}")
        self.name, self.dim = name, dim
        self.register_buffer("prior_loc", torch.zeros(dim), persistent=False)
        self.register_buffer("prior_scale", torch.full((dim,), float(prior_scale)), persistent=False)

    def __init_subclass__(cls) -> None:
        for method in vars(cls).keys() & {"prior", "posterior"}:
            setattr(cls, method, _publishing(vars(cls)[method]))

    @property
    def num_inputs(self) -> int:
        """How many encoder outputs `posterior` takes."""
        raise NotImplementedError

    def prior(self) -> Distribution:
        """p(z), with event shape `(dim,)`."""
        raise NotImplementedError

    def posterior(self, inputs: Tensor) -> Distribution:
        """q(z | x), from unconstrained encoder outputs of shape `batch + (num_inputs,)`."""
        raise NotImplementedError

    def extra_repr(self) -> str:
        return f"{self.name!r}, dim={self.dim}"


def _publishing(method: Callable) -> Callable:
    """Under a Pyro handler, first show Pyro the family's own weights, so that SVI trains them."""

    @wraps(method)
    def publishing(family: Family, *args: Any, **kwargs: Any) -> Any:
        if handlers() and needs_publishing(family):
            names = {pyro.get_param_store().param_name(w): w for w in family.parameters() if w.requires_grad}
            if any(stored(name) is not weight for name, weight in names.items()):
                module(family.name, family)
            else:
                for name in names:  # They may be there as part of a larger model.
                    pyro.param(name)
        return method(family, *args, **kwargs)

    return publishing


FamilyType = TypeVar("FamilyType", bound=type[Family])
_registry: dict[str, type[Family]] = {}


def register_family(name: str) -> Callable[[FamilyType], FamilyType]:
    """A class decorator that makes a family available as `prior=name`.

    Args:
        name: The name, in any letter case. It must not belong to another class.

    Returns:
        The decorator.

    Example:
        >>> from pyro_tprior import MVNDiag
        >>> get_family("MVN-diag") is register_family("mvn-diag")(MVNDiag)
        True
    """

    def register(family: FamilyType) -> FamilyType:
        taken = _registry.get(name.lower(), family)
        # The same class defined again, as in a notebook, replaces itself.
        if (taken.__module__, taken.__qualname__) != (family.__module__, family.__qualname__):
            raise ValueError(f"the prior name {name!r} belongs to {taken.__module__}.{taken.__qualname__}")
        _registry[name.lower()] = family
        return family

    return register


def _family_names() -> list[str]:
    """The registered names, then those that installed packages offer."""
    return list(dict.fromkeys([*_registry, *(point.name.lower() for point in entry_points(group=_ENTRY_POINTS))]))


def get_family(name: str) -> type[Family]:
    """The family of this name, in any letter case."""
    key = name.lower()
    if key not in _registry:
        offered = [point for point in entry_points(group=_ENTRY_POINTS) if point.name.lower() == key]
        if not offered:
            raise ValueError(
                f"unknown prior {name!r}: choose from {', '.join(_family_names())}, "
                "or import the module that registers it"
            )
        _registry[key] = offered[0].load()
    return _registry[key]

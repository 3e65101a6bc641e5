"""Modules own their tensors, and Pyro's param store mirrors them."""

from typing import Any, TypeVar

import pyro
from pyro.params import param_with_module_name
from pyro.poutine.trace_messenger import TraceMessenger
from torch import Tensor, nn
from torch.distributions import constraints, transform_to
from torch.utils.weak import WeakIdKeyDictionary

from . import _internals as internals

Module = TypeVar("Module", bound=nn.Module)

# The tensors that this library put in the store, with their names. It replaces no others.
_published = WeakIdKeyDictionary()


class BoundedParam(nn.Module):
    """A learned tensor between two bounds. Under a Pyro handler, calling it gives `pyro.param(name)`."""

    def __init__(self, name: str, initial: Tensor, low: float, high: float) -> None:
        super().__init__()
        self.name = name
        self.constraint = constraints.interval(low, high)
        self.unconstrained = nn.Parameter(transform_to(self.constraint).inv(initial))

    def forward(self) -> Tensor:
        if internals.handlers() and self.unconstrained.requires_grad:
            return self.publish()
        return transform_to(self.constraint)(self.unconstrained)

    def publish(self) -> Tensor:
        return _publish(self.name, self.unconstrained, self.constraint)


class FixedParam(nn.Module):
    """A constant that stands where a `BoundedParam` could."""

    value: Tensor

    def __init__(self, value: Tensor) -> None:
        super().__init__()
        self.register_buffer("value", value)

    def forward(self) -> Tensor:
        return self.value


class PublishedModule(nn.Module):
    """A module that can show Pyro all its weights, and still be copied and pickled afterwards."""

    def publish(self) -> None:
        """Point Pyro's param store at this model's weights and df."""
        module("tprior", self)

    def __getstate__(self) -> dict[str, Any]:
        for weight in self.parameters():
            vars(weight).pop("unconstrained", None)  # Pyro's weak reference, which it renews and `pickle` refuses.
        return super().__getstate__()


def module(name: str, network: Module) -> Module:
    """Like `pyro.module`, but a new network under an old name replaces the old one, and so it trains.

    Args:
        name: The prefix of the weights' names in the param store.
        network: Any `nn.Module`. It is returned.

    Example:
        >>> first, second = nn.Linear(2, 1), nn.Linear(3, 1)
        >>> module("net", first) is first and module("net", second) is second
        True
        >>> pyro.param("net$$$weight") is second.weight
        True
    """
    bounded = bounded_params(network)
    for key, weight in network.named_parameters():
        if weight.requires_grad and id(weight) in bounded:
            bounded[id(weight)].publish()
        elif weight.requires_grad:
            _publish(param_with_module_name(name, key), weight, constraints.real)
    return network


def bounded_params(network: nn.Module) -> dict[int, BoundedParam]:
    """Those in a network, by the `id` of their weight."""
    return {id(part.unconstrained): part for part in network.modules() if isinstance(part, BoundedParam)}


def newest() -> list[Tensor]:
    """The store's unconstrained tensors, the latest first."""
    return [tensor for _, tensor in pyro.get_param_store().named_parameters()][::-1]


def _publish(name: str, tensor: Tensor, constraint: constraints.Constraint) -> Tensor:
    current = internals.stored(name)
    if current is not tensor:
        if current is not None:
            _check_replaceable(name, current)
        internals.store(name, tensor, constraint)
        _published.setdefault(tensor, set()).add(name)
    return pyro.param(name)


def _check_replaceable(name: str, current: Tensor) -> None:
    if name not in _published.get(current, ()):
        raise ValueError(
            f"the param store already holds a pyro.param({name!r}) that pyro_tprior did not make: "
            f"rename one of them, or run del pyro.get_param_store()[{name!r}]"
        )
    if any(isinstance(handler, TraceMessenger) and name in handler.trace for handler in internals.handlers()):
        raise ValueError(f"two different tensors are named {name!r} in one trace: give each its own name")

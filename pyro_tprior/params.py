"""Modules own their tensors, and Pyro's param store mirrors them."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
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
# An attribute of those tensors. It is saved with them, so that they are known again in a checkpoint.
_MARK = "published_by_pyro_tprior"
_shown: ContextVar[set[nn.Module] | None] = ContextVar("shown", default=None)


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
        if _is_from_checkpoint(self.name, self.constraint) and self.unconstrained.requires_grad:
            self.publish()
        return transform_to(self.constraint)(self.unconstrained)

    def publish(self, resumes: bool = True) -> Tensor:
        return _publish(self.name, self.unconstrained, self.constraint, resumes)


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
        """Point Pyro's param store at this model's weights and df.

        Under a Pyro handler, the model first takes the values of a checkpoint that was loaded into the store.
        Called on its own, as `train` and `load` call it, it keeps its values.
        """
        if needs_publishing(self):
            _publish_all("tprior", self, resumes=bool(internals.handlers()))

    def __getstate__(self) -> dict[str, Any]:
        for weight in self.parameters():
            vars(weight).pop("unconstrained", None)  # Pyro's weak reference, which it renews and `pickle` refuses.
        return super().__getstate__()


def module(name: str, network: Module) -> Module:
    """Like `pyro.module`, but a new network under an old name replaces the old one, and so it trains.

    After `pyro.get_param_store().load(...)`, the network takes the checkpoint's values.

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
    _publish_all(name, network, resumes=True)
    return network


@contextmanager
def publishing_once() -> Iterator[None]:
    """For traces that train nothing, and so need not list the weights, which takes longer than a small pass."""
    token = _shown.set(set())
    try:
        yield
    finally:
        _shown.reset(token)


def needs_publishing(network: nn.Module) -> bool:
    """Always, but for a second time under `publishing_once`."""
    if (shown := _shown.get()) is None:
        return True
    is_new = network not in shown
    shown.add(network)
    return is_new


def _publish_all(name: str, network: nn.Module, resumes: bool) -> None:
    bounded = bounded_params(network)
    for key, weight in network.named_parameters():
        if weight.requires_grad and id(weight) in bounded:
            bounded[id(weight)].publish(resumes)
        elif weight.requires_grad:
            _publish(param_with_module_name(name, key), weight, constraints.real, resumes)


def bounded_params(network: nn.Module) -> dict[int, BoundedParam]:
    """Those in a network, by the `id` of their weight."""
    return {id(part.unconstrained): part for part in network.modules() if isinstance(part, BoundedParam)}


def _publish(name: str, tensor: Tensor, constraint: constraints.Constraint, resumes: bool) -> Tensor:
    current = internals.stored(name)
    if current is not tensor:
        if _is_from_checkpoint(name, constraint):
            if resumes:
                _take_values(name, tensor, constraint)
        elif current is not None:
            _check_replaceable(name, current)
        internals.store(name, tensor, constraint)
        _published.setdefault(tensor, set()).add(name)
        setattr(tensor, _MARK, True)
    return pyro.param(name)


def _is_from_checkpoint(name: str, constraint: constraints.Constraint) -> bool:
    """Whether the store holds a saved copy of one of our tensors under this name, and not the user's own."""
    entry = internals.stored(name)
    if not isinstance(entry, nn.Parameter) or entry in _published:
        return False
    # `copy.deepcopy` drops the mark. Pyro puts `unconstrained` on the weights that `pyro.module` has in use.
    is_copy = hasattr(entry, _MARK) or not hasattr(entry, "unconstrained")
    return is_copy and type(internals.stored_constraint(name)) is type(constraint)


def _take_values(name: str, tensor: Tensor, constraint: constraints.Constraint) -> None:
    saved, saved_constraint = internals.stored(name), internals.stored_constraint(name)
    assert saved is not None
    values = transform_to(saved_constraint)(saved.detach())
    if values.shape != tensor.shape or not constraint.check(values).all():
        raise ValueError(
            f"the param store holds a loaded {name!r} whose shape or bounds do not fit this model: "
            f"build the model as it was saved, or run del pyro.get_param_store()[{name!r}]"
        )
    same_bounds = vars(saved_constraint) == vars(constraint)
    tensor.detach().copy_(saved.detach() if same_bounds else transform_to(constraint).inv(values))


def _check_replaceable(name: str, current: Tensor) -> None:
    if name not in _published.get(current, ()):
        raise ValueError(
            f"the param store already holds a pyro.param({name!r}) that pyro_tprior did not make: "
            f"rename one of them, or run del pyro.get_param_store()[{name!r}]"
        )
    if any(isinstance(handler, TraceMessenger) and name in handler.trace for handler in internals.handlers()):
        raise ValueError(f"two different tensors are named {name!r} in one trace: give each its own name")

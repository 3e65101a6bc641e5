"""Takes a step back, and compares the outcomes of two steps."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from ... import _internals as internals

# Rounding moves a gradient by far less than this share of its norm; a wrong one is off by far more.
_TOLERANCE = 2e-3


class Checkpoint:
    """The random state of the CPU and of some accelerators, the values of some tensors and the gradients of others."""

    def __init__(
        self, devices: Iterable[torch.device], written: Iterable[Tensor] = (), leaves: Iterable[Tensor] = ()
    ) -> None:
        self.cpu_state = torch.get_rng_state()
        self.generators = {device: _random_state(device) for device in devices}
        self.values = [(tensor.detach(), tensor.detach().clone()) for tensor in written]
        self.grads = {leaf: leaf.grad for leaf in leaves}

    def add_generator(self, device: torch.device) -> None:
        """Keep an accelerator's random state too, unless it is kept already."""
        if device.type not in ("cpu", "meta"):
            device = torch.empty(0, device=device).device if device.index is None else device
            if device not in self.generators:
                self.generators[device] = _random_state(device)

    def has_same_random_state(self) -> bool:
        same = (torch.equal(_random_state(device), state) for device, state in self.generators.items())
        return torch.equal(torch.get_rng_state(), self.cpu_state) and all(same)

    def restore(self) -> None:
        torch.set_rng_state(self.cpu_state)
        for device, state in self.generators.items():
            torch.get_device_module(device).set_rng_state(state, device)
        with internals.below_autograd():
            for tensor, value in reversed(self.values):
                tensor.copy_(value)
        for leaf, grad in self.grads.items():
            leaf.grad = grad


def _random_state(device: torch.device) -> Tensor:
    return torch.get_device_module(device).get_rng_state(device)


def are_close(actual: Sequence[Tensor], expected: Sequence[Tensor]) -> bool:
    """Whether two lists of tensors differ by no more than rounding would explain."""
    norms = [float(tensor.norm()) for tensor in expected]
    # A small gradient is often a difference of large terms, so the others' size gives it some room.
    room = 1e-4 + 0.01 * _TOLERANCE * sum(norms)
    return not any(
        float((got - want).norm()) > _TOLERANCE * norm + room or not torch.equal(got.isfinite(), want.isfinite())
        for got, want, norm in zip(actual, expected, norms)
    )

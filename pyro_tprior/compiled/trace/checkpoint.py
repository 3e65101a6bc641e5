"""Takes a step back, and compares the outcomes of two steps."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from ... import _internals as internals

# Rounding moves a gradient by far less than this share of its norm; a wrong one is off by far more.
_TOLERANCE = 2e-3


class Checkpoint:
    """torch's random state, the values of some tensors and the gradients of others."""

    def __init__(self, gpus: Iterable[int], written: Iterable[Tensor] = (), leaves: Iterable[Tensor] = ()) -> None:
        self.cpu_state = torch.get_rng_state()
        self.gpu_states = {gpu: torch.cuda.get_rng_state(gpu) for gpu in gpus}
        self.values = [(tensor.detach(), tensor.detach().clone()) for tensor in written]
        self.grads = {leaf: leaf.grad for leaf in leaves}

    def restore(self) -> None:
        torch.set_rng_state(self.cpu_state)
        for gpu, state in self.gpu_states.items():
            torch.cuda.set_rng_state(state, gpu)
        with internals.below_autograd():
            for tensor, value in reversed(self.values):
                tensor.copy_(value)
        for leaf, grad in self.grads.items():
            leaf.grad = grad


def are_close(actual: Sequence[Tensor], expected: Sequence[Tensor]) -> bool:
    norms = [float(tensor.norm()) for tensor in expected]
    # A small gradient is often a difference of large terms, so the others' size gives it some room.
    room = 1e-4 + 0.01 * _TOLERANCE * sum(norms)
    return not any(
        float((got - want).norm()) > _TOLERANCE * norm + room or not torch.equal(got.isfinite(), want.isfinite())
        for got, want, norm in zip(actual, expected, norms)
    )

"""A plain step that can be undone, for comparing with a replay."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
from pyro import poutine
from pyro.infer import SVI
from torch import Tensor

from ... import _internals as internals
from ..trace.checkpoint import Checkpoint, are_close
from ..trace.graph import Layout, find, storage
from ..trace.weak import WeakNotes


def loss_and_grads(svi: SVI, args: tuple, kwargs: dict[str, Any]) -> Any:
    """`svi.loss_and_grads`, but a decaying baseline changes in place, where Pyro replaces its entry in the store."""
    averages = internals.baseline_averages()
    loss = svi.loss_and_grads(svi.model, svi.guide, *args, **kwargs)
    for name, old in averages.items():
        new = internals.stored(name)
        # With a gradient, the optimiser would step the average that Pyro drops.
        if new is not None and new is not old and Layout.of(new) == Layout.of(old) and old.grad is None:
            old.detach().copy_(new.detach())
            internals.store(name, old, internals.stored_constraint(name))
    return loss


class Trial(internals.OperatorMode):
    """Runs the loss and the backward pass as SVI does, on construction. No optimiser has stepped yet.

    The step runs within `watch`, and `watched` is what that yields. `operators` counts its calls to torch.
    """

    def __init__(self, loss_and_grads: Callable[[], Any], watch: AbstractContextManager) -> None:
        super().__init__()
        self.before = Checkpoint(())
        self.operators = 0
        self._seen: WeakNotes[bool] = WeakNotes()
        self._outside: set[int] = set()  # The addresses of memory that was there before the step.
        self._saved: set[tuple] = set()
        self._functions: set[Any] = {None}
        with poutine.trace(param_only=True) as capture, watch as self.watched, self:
            self.loss = loss_and_grads()
        self._functions.clear()
        self.names = list(capture.trace.nodes)
        self.params = list(dict.fromkeys(site["value"].unconstrained() for site in capture.trace.nodes.values()))
        self.leaves = list(self.before.grads)
        self.after = Checkpoint(self.before.generators, [tensor for tensor, _ in self.before.values], self.leaves)

    def call(self, op: Any, args: tuple, kwargs: dict) -> Any:
        for tensor in find(Tensor, (*args, *kwargs.values()) if op is not torch.ops.aten.lift_fresh.default else ()):
            if not self._seen.get(tensor):
                self._meet(tensor)
        for tensor in internals.written_arguments(op, args, kwargs):
            self._save(tensor)
        if kwargs and kwargs.get("device"):
            self.before.add_generator(kwargs["device"])
        result = op(*args, **kwargs)
        self.operators += 1
        for tensor in find(Tensor, [result]):
            self._seen[tensor] = True
        return result

    def agrees_with(self, loss: Any, grads: dict[Tensor, Tensor]) -> bool:
        """Whether a replay that has just run from `before` gave this step's loss, gradients and random state."""
        drew_the_same = self.after.has_same_random_state()
        actual = {leaf: _total(self.before.grads[leaf], grads.get(leaf)) for leaf in self.leaves}
        actual = {leaf: None if grad is None else grad.clone() for leaf, grad in actual.items()}
        self.after.restore()
        expected = [leaf.grad for leaf in self.leaves]
        return (
            drew_the_same
            and grads.keys() <= actual.keys()
            and [grad is None for grad in actual.values()] == [grad is None for grad in expected]
            and are_close([_as_tensor(loss)], [_as_tensor(self.loss)])
            and are_close(find(Tensor, actual.values()), find(Tensor, expected))
        )

    def _save(self, tensor: Tensor) -> None:
        """Keep an outside tensor's values from before the first write. What the step has made needs no undoing."""
        if storage(tensor) in self._outside:
            place = (tensor.data_ptr(), Layout.of(tensor)) if tensor.layout == torch.strided else (id(tensor),)
            if place not in self._saved:
                self._saved.add(place)
                self.before.values.append((tensor.detach(), tensor.detach().clone()))

    def _meet(self, tensor: Tensor) -> None:
        """Note the leaves behind a tensor from outside. A prior that was built outside the model may hide some."""
        self._seen[tensor] = True
        self._outside.add(storage(tensor))
        self.before.add_generator(tensor.device)
        if tensor.requires_grad and tensor.is_leaf:
            self.before.grads.setdefault(tensor, tensor.grad)
        pending: list[Any] = [tensor.grad_fn]
        while pending:
            if (function := pending.pop()) not in self._functions:
                self._functions.add(function)
                pending += [source for source, _ in function.next_functions]
                if hasattr(function, "variable"):
                    self.before.grads.setdefault(function.variable, function.variable.grad)


def _total(first: Tensor | None, second: Tensor | None) -> Tensor | None:
    return second if first is None else first if second is None else first + second


def _as_tensor(loss: Any) -> Tensor:
    return torch.as_tensor(loss).detach().cpu().reshape(())

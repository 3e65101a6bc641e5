"""A whole training step as one graph: the loss, its gradients and the optimiser's update."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from typing import Any

import pyro
import torch
from pyro import poutine
from pyro.infer import SVI
from torch import Tensor

from ..distributions.tridiagonal import for_a_compiler
from .backends import replay
from .trace.batches import Batch, form_of, tensors_of, with_tensors
from .trace.checkpoint import Checkpoint, are_close
from .trace.graph import Graph, Node, substitute
from .trace.guards import NotStaticError, require_internals
from .trace.recording import record
from .trace.simplify import base, is_operator, simplified

Step = Callable[[Batch], Any]
Outcome = tuple[Tensor, list[list[Tensor]]]


class WholeStep:
    """Stands in for `svi.step`, on CPU batches like `batch`. Raises `NotStaticError` if it cannot.

    A step checks only its batch's shapes and dtypes, so the program must read no Python state that changes.

    Args:
        svi: Its optimiser has `apply_gradients`.
        batch: A tensor, or a NamedTuple of tensors and None. The step is tried on it, and then taken back.
        weights: The parameters that the step trains.
        state: The other tensors that it may change, in groups of like size. A replay must leave these as a plain
            step does. The weights are not compared, since Adam turns a rounding error in a gradient into a full step.

    Attributes:
        traced: Takes a step on a batch.
    """

    def __init__(self, svi: SVI, batch: Batch, weights: Sequence[Tensor], state: Sequence[Sequence[Tensor]]) -> None:
        require_internals()
        self._svi, self._batch, self._weights, self._state = svi, batch, weights, state
        self._expected = self._outcome(svi.step)
        try:
            self.traced = self._checked(replay.on_cpu(self._graph(folds=True)))
        except Exception as error:  # The plain step has worked, so the fault is not the program's.
            raise NotStaticError(str(error)) from error

    def fused(self) -> Step:
        """Compile the step. It is checked against the plain one, so ask for it before taking any."""
        with for_a_compiler():
            graph = self._graph(folds=False)
        with self._taking_back():
            step = replay.fused_on_cpu(graph, tensors_of(self._batch))
        return self._checked(step)

    def _graph(self, folds: bool) -> Graph:
        """The gradients and then the update. They are simplified apart, so that the weights are fixed in the first."""

        def gradients(stand_ins: list[Tensor]) -> float:
            with poutine.trace(param_only=True):
                self._svi.loss_and_grads(self._svi.model, self._svi.guide, with_tensors(self._batch, stand_ins))
            return 0.0

        def update(grads: list[Tensor]) -> float:
            self._svi.optim.apply_gradients(backward.leaves, grads)
            return 0.0

        with pyro.validation_enabled(False), self._taking_back():
            backward = record(gradients, tensors_of(self._batch), list(self._weights), validates=False)
            if not all(is_operator(node.op) for node in backward.graph.nodes):
                raise NotStaticError("its Python code reads values of tensors")
            updating = record(update, [leaf.grad for leaf in backward.leaves], [], validates=False)
        first, second = simplified(backward.graph, folds), simplified(updating.graph, folds)
        return Graph(first.arguments, first.nodes + _copied(second, first.outputs[1:]), [])

    def _outcome(self, step: Step) -> Outcome:
        """The random state and `state` after a step."""
        with self._taking_back():
            step(self._batch)
            return torch.get_rng_state(), [
                [each.to(torch.float32, copy=True) for each in group] for group in self._state
            ]

    def _checked(self, replayed: replay.Replay) -> Step:
        """The replay as a function of a batch, once it has given what the plain step gives."""
        form = form_of(self._batch)

        def step(batch: Batch) -> None:
            if form_of(batch) != form:
                raise ValueError(f"the step was recorded for batches of {form}, not {form_of(batch)}")
            replayed(tensors_of(batch))

        (noise, state), expected = self._outcome(step), self._expected
        if not (torch.equal(noise, expected[0]) and all(map(are_close, state, expected[1]))):
            raise NotStaticError("it did not give plain SVI's loss and gradients")
        return step

    @contextmanager
    def _taking_back(self) -> Iterator[None]:
        before = Checkpoint((), chain(self._weights, *self._state), self._weights)
        try:
            yield
        finally:
            before.restore()


def _copied(graph: Graph, arguments: Sequence[Node]) -> list[Node]:
    """A graph's calls, on other arguments."""
    new = dict(zip(graph.arguments, arguments))
    for node in graph.nodes:
        args, kwargs = substitute(Node, lambda source: new.get(source, source), (node.args, node.kwargs))
        # The optimiser may scale a gradient in place, but only after the last look at it.
        new[node] = replace(node, args=args, kwargs=kwargs, mutable=node.mutable and base(node) not in graph.arguments)
    return [new[node] for node in graph.nodes]

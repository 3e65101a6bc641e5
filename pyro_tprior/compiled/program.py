"""The loss and gradients of one Pyro program, for one kind of arguments, as a replayed graph."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import pyro
import torch
from pyro import poutine
from pyro.infer import SVI, Trace_ELBO
from torch import Tensor

from .. import _internals as internals
from .. import params
from . import replay
from .arguments import Arguments
from .guards import NotStaticError
from .recorder import Recorder, Recording, record, rehearsal, storage

# Rounding moves a gradient by far less than this share of its norm; a wrong one is off by far more.
_TOLERANCE = 2e-3


class HiddenStateError(RuntimeError):
    """The model or guide depends on Python state that changes, which a replayed step would miss."""


class Weights(NamedTuple):
    """What one recording found to differentiate."""

    names: list[str]  # Of every `pyro.param` that was read.
    params: list[Tensor]  # Those that have a gradient, for the optimiser.
    others: list[Tensor]  # Leaves outside the param store, whose gradients accumulate as under `backward`.


class Program:
    """Records on construction. Raises `NotStaticError` unless the replay gives what plain SVI gives."""

    def __init__(self, svi: SVI, objective: Any, arguments: Arguments, recheck: bool) -> None:
        self.svi, self.objective = svi, objective
        self.steps = 0
        self.like = _prototype(arguments)
        self.recording, self.weights = self._record(arguments)
        if recheck:
            self.recheck(arguments)
        self.state = self._state()
        self.replay = replay.traced(self.recording)
        self._verify(self.replay, arguments)

    def __call__(self, arguments: Arguments) -> tuple[Tensor, list[Tensor]]:
        """The loss, and the gradients of `self.weights.params`."""
        self.steps += 1
        loss, *grads = self.replay(arguments.tensors(self.like))
        count = len(self.weights.params)
        for leaf, grad in zip(self.weights.others, grads[count:]):
            leaf.grad = grad.clone() if leaf.grad is None else leaf.grad + grad
        return loss, grads[:count]

    def matches_modes(self) -> bool:
        return all(module.training == mode for module, mode in self.recording.modes.items())

    def is_stale(self) -> bool:
        """Whether a parameter was replaced, moved, frozen or thawed since the recording."""
        return self.state != self._state()

    def recheck(self, arguments: Arguments) -> None:
        """Record again, and stop if a single operator or number differs."""
        reason = self.recording.difference(self._record(arguments)[0])
        if reason:
            raise HiddenStateError(
                f"the model or guide depends on Python state that changes: {reason}. "
                "Pass changing values as arguments of step(), or use pyro.infer.SVI."
            )

    def accelerate(self, arguments: Arguments, cuda_graph: bool) -> None:
        """Switch to each faster replay that builds and passes the check against plain SVI."""
        self._try("fused", lambda: replay.fused(self.recording), arguments)
        if cuda_graph and self.like.is_cuda:
            self._try("captured in a CUDA graph", lambda: replay.captured(self.replay, self.recording), arguments)

    def _try(self, description: str, build: Callable[[], replay.Replay], arguments: Arguments) -> None:
        with replay.attempt(description):
            with rehearsal(self.recording.inputs, self.recording.written):
                candidate = build()
            self._verify(candidate, arguments)
            self.replay = candidate

    def _state(self) -> list:
        stored = [id(internals.stored(name)) for name in self.weights.names]
        return stored + [(tensor.data_ptr(), tensor.requires_grad) for tensor in self.recording.captured]

    def _record(self, arguments: Arguments) -> tuple[Recording, Weights]:
        # Fresh aliases keep an argument apart from the same tensor reached another way.
        tensors = [tensor.detach() for tensor in arguments.tensors(self.like)]
        args, kwargs = arguments.replaced(tensors)

        def loss_and_grads(recorder: Recorder) -> tuple[list[Tensor], Weights]:
            with poutine.trace(param_only=True) as capture:
                loss = self._loss(args, kwargs)
            sites = capture.trace.nodes
            stored = dict.fromkeys(site["value"].unconstrained() for site in sites.values())
            leaves = [t for t in dict.fromkeys([*stored, *recorder.captured]) if t.requires_grad and t.is_leaf]
            if not (isinstance(loss, Tensor) and loss.requires_grad):
                raise NotStaticError("its loss is not a tensor with a gradient")
            grads = torch.autograd.grad(loss, leaves, allow_unused=True)
            used = {leaf: grad for leaf, grad in zip(leaves, grads) if grad is not None}
            weights = Weights(list(sites), [t for t in used if t in stored], [t for t in used if t not in stored])
            return [loss, *_own_memory(used, recorder.arguments + recorder.captured)], weights

        with rehearsal([self.like, *tensors]), pyro.validation_enabled(False):
            return record(loss_and_grads, tensors)

    def _loss(self, args: tuple, kwargs: dict) -> Any:
        model, guide = self.svi.model, self.svi.guide
        if not isinstance(self.objective, Trace_ELBO):
            return self.objective(model, guide, *args, **kwargs)
        losses = []
        for guide_trace, loss in internals.particles(self.objective, model, guide, args, kwargs):
            if guide_trace.nonreparam_stochastic_nodes:
                raise NotStaticError(f"site {guide_trace.nonreparam_stochastic_nodes[0]!r} is not reparameterised")
            losses.append(loss / self.objective.num_particles)
        return sum(losses[1:], losses[0])

    def _verify(self, candidate: replay.Replay, arguments: Arguments) -> None:
        tensors = arguments.tensors(self.like)
        written = self.recording.written
        if set(written) & set(self.recording.arguments):
            written = written + tensors
        with rehearsal(self.recording.inputs, written):
            expected = self._plain(arguments)
        with rehearsal(self.recording.inputs, written):
            actual = candidate(tensors)
        if not (_close(actual[:1], expected[:1]) and _close(actual[1:], expected[1:])):
            raise NotStaticError("its replay did not give plain SVI's loss and gradients")

    def _plain(self, arguments: Arguments) -> list[Tensor]:
        leaves = self.weights.params + self.weights.others
        kept = [leaf.grad for leaf in leaves]
        try:
            for leaf in leaves:
                leaf.grad = None
            loss = self.svi.loss_and_grads(self.svi.model, self.svi.guide, *arguments.args, **arguments.kwargs)
            grads = [torch.zeros_like(leaf) if leaf.grad is None else leaf.grad for leaf in leaves]
            return [torch.as_tensor(loss, device=self.like.device).detach(), *grads]
        finally:
            for leaf, grad in zip(leaves, kept):
                leaf.grad = grad


def _prototype(arguments: Arguments) -> Tensor:
    """An empty tensor with the dtype and device in which the program computes."""
    tensors = [leaf for leaf in arguments.leaves + params.newest() if isinstance(leaf, Tensor)]
    return next((tensor.new_empty(0) for tensor in tensors if tensor.is_floating_point()), torch.empty(0))


def _own_memory(grads: dict[Tensor, Tensor], inputs: list[Tensor]) -> list[Tensor]:
    """Optimisers change gradients in place and expect each laid out like its parameter."""
    taken = set(map(storage, inputs))
    result = []
    for leaf, grad in grads.items():
        if grad.is_sparse:
            raise NotStaticError("a gradient is sparse")
        if grad.stride() != leaf.stride() or storage(grad) in taken:
            grad = torch.empty_like(leaf).copy_(grad)
        taken.add(storage(grad))
        result.append(grad)
    return result


def _close(actual: Sequence[Tensor], expected: Sequence[Tensor]) -> bool:
    norms = [float(tensor.double().norm()) for tensor in expected]
    # A small gradient is often a difference of large terms, so the others' size gives it some room.
    room = 1e-4 + 0.01 * _TOLERANCE * sum(norms)
    return not any(
        float((got.double() - want).norm()) > _TOLERANCE * norm + room
        or (bool(want.isfinite().all()) and not got.isfinite().all())
        for got, want, norm in zip(actual, expected, norms)
    )

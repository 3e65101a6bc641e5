"""The loss and gradients of one Pyro program, for one kind of arguments and one Python state, as a replayed graph."""

import operator
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import pyro
from pyro import poutine
from pyro.infer import SVI
from torch import Tensor

from ... import _internals as internals
from ..backends import replay
from ..trace.checkpoint import Checkpoint
from ..trace.graph import Recording
from ..trace.guards import GuardError, NotStaticError, expect
from ..trace.recording import record
from .arguments import Arguments
from .state import GEOMETRY, Snapshot
from .trial import Trial, loss_and_grads


class Program:
    """Records the step that `trial` has just taken. Raises `NotStaticError` unless the replay gives the same.

    Args:
        svi: Has the model, the guide and the loss.
        arguments: Those of the trial.
        trial: A plain step that had no side effect, so that running it again does no harm.
        state: The Python state that the step can reach. None trusts it, and the data too: nothing is validated.
        lifted: The positions of the numbers among the arguments that the graph should follow.
    """

    def __init__(
        self, svi: SVI, arguments: Arguments, trial: Trial, state: Snapshot | None, lifted: Sequence[int]
    ) -> None:
        self.state, self.steps = state, 0
        self.state_differed = False  # Whether a snapshot has shown other state since the last replay.
        self.params, self._names, self._devices = trial.params, trial.names, list(trial.before.generators)
        # A snapshot holds the modules' train/eval flags. Without one, the trial has collected the modules.
        self._modes = {module: module.training for module in trial.watched} if state is None else {}
        self.lifted = dict.fromkeys(lifted)
        try:
            self.recording = self._record(svi, arguments, trial, follows_items=True)
        except Exception:  # Some functions take only real numbers, so each value gets its own graph.
            self.lifted = {}
            self.recording = self._record(svi, arguments, trial, follows_items=False)
        self._pinned = self.pinned(arguments)
        self._written_arguments = [i for i, node in enumerate(self.recording.graph.arguments) if node.mutable]
        self._written = [each for each in self.recording.written if any(each is t for t in self.recording.captured)]
        self._has_guards = state is not None or any(node.op is expect for node in self.recording.graph.nodes)
        self._tensors = list(dict.fromkeys([*self.recording.captured, *self.recording.leaves, *self.params]))
        held = set(self._tensors)
        self._names = self._names + [name for name, tensor in _stored().items() if tensor in held]
        self._names = list(dict.fromkeys(self._names))
        self._entries = internals.stored_with_constraints(self._names)
        self._reached = state.reaches(arguments.tensors) if state else []
        trial.before.restore()
        self._surroundings = self._look_around()
        self._replay = replay.traced(self.recording)
        if not self.reproduces(trial, arguments):
            raise NotStaticError("its replay did not give plain SVI's loss and gradients")

    def __call__(self, arguments: Arguments) -> tuple[Any, Sequence[Tensor]]:
        """The loss, and the gradients of `recording.leaves`. If a guard fails, it is as if nothing had run."""
        inputs = arguments.inputs(self.lifted)
        return self._guarded(inputs)[1] if self._has_guards else self._run(self._replay, inputs)

    def rehearse(self, arguments: Arguments) -> None:
        """Raise `GuardError` if a replay would, and change nothing."""
        self._guarded(arguments.inputs(self.lifted))[0].restore()

    def pinned(self, arguments: Arguments) -> tuple:
        """The numbers among the arguments that the graph holds as constants."""
        return tuple([number for index, number in enumerate(arguments.numbers) if index not in self.lifted])

    def mismatch(self, arguments: Arguments) -> str | None:
        """Why this graph does not fit the next step, if it does not. Python state is checked apart."""
        if self.pinned(arguments) != self._pinned:
            return "its Python code needs the value of a number that keeps changing"
        if any(module.training != mode for module, mode in self._modes.items()):
            return "its modules keep changing between train and eval mode"
        if any(leaf.grad is not None and leaf.grad.any() for leaf in self.recording.inspected):
            return "its loss reads gradients that were accumulated before the step"
        if self.state is None:
            return None
        if not all(map(operator.is_, internals.stored_with_constraints(self._names), self._entries)):
            return "its entries in the param store keep being replaced"
        if self.state.reaches(arguments.tensors) != self._reached:  # The program may ask `x is train_x`.
            return "an argument is only sometimes a tensor that it also reaches by itself"
        if self._look_around() != self._surroundings:
            return "its tensors keep being moved, frozen or given hooks"
        return None

    def reproduces(self, trial: Trial, arguments: Arguments) -> bool:
        """Whether the graph gives what the trial gave, or else does once it rounds in the same way."""
        return self._agrees(self._replay, trial, arguments) or (
            self.steps > 0 and self._agrees(replay.verbatim(self.recording), trial, arguments)
        )

    def accelerate(self, trial: Trial, arguments: Arguments, cuda_graph: bool) -> None:
        """Switch to each faster replay that builds and gives what the trial gave."""
        builders = {"fused": lambda: replay.fused(self.recording)}
        if cuda_graph and self.recording.device.type == "cuda":
            builders["captured in a CUDA graph"] = lambda: replay.captured(self._replay, self.recording)
        for description, build in builders.items():
            with replay.attempt(description):
                if not self._agrees(candidate := build(), trial, arguments):
                    raise NotStaticError("it did not give plain SVI's loss and gradients")
                self._replay = candidate

    def _guarded(self, inputs: Sequence[Any]) -> tuple[Checkpoint, tuple[Any, Sequence[Tensor]]]:
        start = Checkpoint(self._devices, self._written + [inputs[index] for index in self._written_arguments])
        try:
            return start, self._run(self._replay, inputs)
        except Exception as error:  # If the data is at fault, the plain step that follows raises Pyro's own error.
            start.restore()
            raise error if isinstance(error, GuardError) else GuardError(f"its replay raised {error!r}") from None

    def _run(self, function: replay.Replay, inputs: Sequence[Any]) -> tuple[Any, Sequence[Tensor]]:
        outputs, end = function(inputs), 1 + len(self.recording.leaves)
        if len(outputs) > end and not outputs[end]:
            raise GuardError("a value that its Python code reads keeps changing")
        return outputs[0], outputs[1:end]

    def _agrees(self, function: replay.Replay, trial: Trial, arguments: Arguments) -> bool:
        trial.before.restore()
        loss, grads = self._run(function, arguments.inputs(self.lifted))
        return trial.agrees_with(loss, dict(zip(self.recording.leaves, grads)))

    def _look_around(self) -> list[Any]:
        return [
            internals.settings(),
            [leaf.grad is None for leaf in self.recording.inspected],
            list(map(Tensor.data_ptr, self._tensors)),
            list(map(GEOMETRY, self._tensors)),
            list(map(Tensor.stride, self._tensors)),
            list(map(internals.gradient_hooks, self.recording.leaves)),
        ]

    def _record(self, svi: SVI, arguments: Arguments, trial: Trial, follows_items: bool) -> Recording:
        def step(stand_ins: list[Any]) -> Any:
            count, numbers = len(arguments.tensors), list(arguments.numbers)
            for position, symbol in zip(self.lifted, stand_ins[count:]):
                numbers[position] = symbol
            with arguments.replaced(stand_ins[:count], numbers) as (args, kwargs), poutine.trace(param_only=True):
                return loss_and_grads(svi, args, kwargs)

        checked = self.state is not None
        trial.before.restore()
        try:
            with nullcontext() if checked else pyro.validation_enabled(False):
                return record(step, arguments.inputs(self.lifted), trial.leaves, checked, follows_items)
        finally:
            # Storing an argument changes nothing in a trial that repeats it, but here it leaves a stand-in behind.
            if self.state is not None and (changed := self.state.changed()):
                self.state.restore()
                raise NotStaticError(f"it changes its own Python state ({changed})")


def _stored() -> dict[str, Tensor]:
    return dict(pyro.get_param_store().named_parameters())

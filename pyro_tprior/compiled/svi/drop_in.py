"""`CompiledSVI` decides, step by step, whether to replay, record, re-check or run plain Pyro."""

import inspect
import sys
import warnings
from collections.abc import Callable, Hashable, Iterable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any

import pyro
import torch
from pyro.infer import ELBO, SVI
from pyro.infer.util import torch_item, zero_grads
from pyro.optim import PyroOptim
from torch import Tensor, nn

from ... import _internals as internals
from ..trace.graph import storage
from ..trace.guards import GuardError, NotStaticError, frames, require_internals
from . import budget
from .arguments import Arguments
from .effects import modules_with_modes, side_effects
from .program import Program
from .slots import Slot
from .state import Snapshot
from .trial import Trial, loss_and_grads
from .update import update

RECHECK_EVERY = 1024
_EARLY_RECHECKS = (1, 16, 128)
_MAX_SIGNATURES = 64
_MAX_PROGRAMS = 16
_MAX_FOLLOWED = 32
_MAX_OPERATORS = 50_000  # Each takes some kilobytes while the graph is simplified and written out.
_PAID_AFTER_STEPS = 128
# Past these counts of plain steps, a warning says why they are plain.
_MAX_SILENT_STEPS, _MAX_NEW_IN_A_ROW = 200, 12
# For each operator that it runs, a plain step costs about as much as checking, or finding, this many attributes.
_STATE_PER_OPERATOR, _SNAPSHOT_PER_OPERATOR = 200, 4
_TOO_MANY_KINDS = "its arguments come in too many shapes or types to record, or are new objects at each step"


class HiddenStateError(RuntimeError):
    """A re-check found that replayed steps may have missed a change, in state that Python does not expose.

    The step that raises it is not taken. Pass the changing value to `step`, or use `pyro.infer.SVI`.

    Example:
        >>> import ctypes, pyro
        >>> hidden = ctypes.c_double(0.0)  # Its value lives in C.
        >>> def model():
        ...     pyro.factor("fit", -((pyro.param("near", torch.zeros(())) - hidden.value) ** 2))
        >>> svi = CompiledSVI(model, lambda: None, pyro.optim.Adam({}), pyro.infer.Trace_ELBO())
        >>> losses = [svi.step() for _ in range(5)]
        >>> hidden.value = 1.0
        >>> losses = [svi.step() for _ in range(20)]  # doctest: +IGNORE_EXCEPTION_DETAIL
        Traceback (most recent call last):
        HiddenStateError: a plain step no longer gives what its replay gives
    """


@dataclass
class _Signature:
    """What is known about one kind of arguments."""

    arguments: Arguments  # The first of its kind. Holding it keeps the identities in the key unique.
    demand: budget.Demand
    programs: dict[Program, budget.Merit] = field(default_factory=dict)
    varying: set[int] = field(default_factory=set)  # The positions of the numbers that have been seen to change.
    wait: int = 0  # Plain steps before the next recording.
    failures: int = 0
    reason: str = ""  # Why the last recording did not fit.

    def notes_varying(self, arguments: Arguments) -> bool:
        """Note which of the step's own numbers differ from the first ones. True if one does for the first time."""
        first, known = self.arguments.numbers, len(self.varying)
        self.varying.update(i for i in range(arguments.own_numbers) if arguments.numbers[i] != first[i])
        return len(self.varying) > known


class CompiledSVI(SVI):
    """A drop-in for `pyro.infer.SVI` that records the step once and replays it without Pyro's overhead.

    Before each replay it checks the arguments, the parameters, and the Python state that the model, the guide
    and the loss can reach. A change is followed by another recording. A step that cannot be replayed, because it
    prints or changes its own state for example, runs as plain SVI, and one warning says why.

    Args:
        model: As for `SVI`, like `guide`, `optim`, `loss` and `loss_and_grads`.
        fuse_after: After this many replays, compile the graph with Inductor, which takes tens of seconds
            and a C++ compiler. 0 compiles at once, and None never.
        cuda_graph: Also capture the step in a CUDA graph, when it is fused.
        recheck: False trusts that Python state and parameters stay put, that the step has no side effects and
            that the data is valid. A replay then checks none of that, and never waits for a GPU.
        plain_steps: How many steps run plainly before recording. Pyro creates parameters in the first.

    Attributes:
        replayed_steps: How many steps so far were replayed.

    Example:
        >>> import pyro, pyro.distributions as dist
        >>> def model(x):
        ...     pyro.sample("x", dist.Normal(pyro.param("loc", torch.zeros(())), 1.0), obs=x)
        >>> svi = CompiledSVI(model, lambda x: None, pyro.optim.Adam({"lr": 0.1}), pyro.infer.Trace_ELBO())
        >>> losses = [svi.step(torch.tensor(3.0)) for _ in range(200)]
        >>> round(pyro.param("loc").item(), 2), svi.replayed_steps
        (3.0, 199)
    """

    def __init__(
        self,
        model: Callable,
        guide: Callable,
        optim: PyroOptim,
        loss: ELBO | Callable,
        loss_and_grads: Callable | None = None,
        *args: Any,
        fuse_after: int | None = 20_000,
        cuda_graph: bool = False,
        recheck: bool = True,
        plain_steps: int = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, guide, optim, loss, loss_and_grads, *args, **kwargs)
        self.fuse_after, self.cuda_graph = fuse_after, cuda_graph
        self.recheck, self.plain_steps = recheck, plain_steps
        self.replayed_steps = 0
        self._signatures: dict[Hashable, _Signature] = {}
        self._budget = budget.Budget()
        self._followed: tuple[Slot, ...] = ()  # Python state that changes often, and is passed like arguments.
        self._first_state: Snapshot | None = None  # What changes from it by the next step is followed from the start.
        self._misses: list[tuple] = []  # Why each recording did not fit the step under way.
        self._postponed = self._new_in_a_row = 0
        self._warned: set[str] = set()

    def step(self, *args: Any, **kwargs: Any) -> float:
        """Take one gradient step, and return the loss."""
        loss = self._step(args, kwargs)
        return loss.item() if isinstance(loss, Tensor) else loss

    def step_without_sync(self, *args: Any, **kwargs: Any) -> Tensor | float:
        """Like `step`, but a replayed step leaves its loss on the device, where the next may overwrite it."""
        replayed = self.replayed_steps
        loss = self._step(args, kwargs)
        is_read = self.replayed_steps > replayed and not isinstance(loss, Tensor)  # On the CPU, reading is free.
        return torch.scalar_tensor(loss, dtype=torch.float64, device="cpu") if is_read else loss

    def __getstate__(self) -> dict[str, Any]:
        """A copy must record its own tensors."""
        return vars(self) | {"_signatures": {}, "_followed": (), "_first_state": None}

    def _step(self, args: tuple, kwargs: dict[str, Any]) -> Any:
        replayed, signature = self.replayed_steps, None
        try:
            require_internals()
            autocast = any(map(torch.is_autocast_enabled, ("cpu", "cuda", "mps", "xpu")))
            if internals.handlers() or autocast or not torch.is_grad_enabled():
                raise NotStaticError("step() was called under an effect handler, autocast or no_grad")
            signature = self._signature(arguments := Arguments(args, kwargs, self._followed))
            loss = self._replay_or_record(signature, arguments)
        except NotStaticError as reason:
            self._warn(str(reason))
            loss = None
        if loss is None:
            with signature.demand.measuring() if signature else nullcontext():
                loss = SVI.step(self, *args, **kwargs)
            if signature and self.recheck and self._budget.now == self.plain_steps - 1:
                with suppress(NotStaticError):
                    self._first_state = self._snapshot(arguments)
        self._budget.end_step(self.replayed_steps > replayed)
        return loss

    def _replay_or_record(self, signature: _Signature, arguments: Arguments) -> Any:
        """Take the step and give its loss, or give None to leave it to plain SVI."""
        outdated, self._misses = [], []
        for program in list(signature.programs):
            if reason := program.mismatch(arguments):
                self._miss(signature, program, reason, program.pinned(arguments))
            elif program.state is not None and not program.state.holds():
                outdated.append(program)
                self._miss(signature, program, "")
            elif (loss := self._replay(signature, program, arguments)) is not None:
                return loss
        is_unknown = signature.reason and not self._misses  # Only a recording can tell one path from another.
        self._budget.missed(None if is_unknown else (id(signature), *self._misses), may_differ=bool(outdated))
        if signature.notes_varying(arguments):
            self._budget.lend()
        young = [program.state for program in outdated if program.steps < _PAID_AFTER_STEPS]
        states, self._first_state = [self._first_state, *young], None
        if any(states) and self._follows_more(filter(None, states)):
            self._budget.lend()
            self._signatures.clear()
            old, arguments = signature, Arguments(arguments.args, arguments.kwargs, self._followed)
            signature, outdated = self._signature(arguments), []
            signature.wait, signature.demand, signature.varying = 0, old.demand, old.varying
        if signature.wait > 0:
            signature.wait -= 1
            return None
        return self._refresh_or_record(signature, arguments, outdated)

    def _refresh_or_record(self, signature: _Signature, arguments: Arguments, outdated: list[Program]) -> Any:
        """State that was only touched may still be equal, which a snapshot shows for less than a recording costs."""
        refreshes = self._budget.left > 0 and any(not program.state_differed for program in outdated)
        if not (refreshes or self._may_record(signature)):
            return None
        try:
            state = self._snapshot(arguments) if self.recheck else None
        except NotStaticError as error:
            return self._give_up(signature, str(error), at_once=True)
        for program in outdated:
            assert state is not None and program.state is not None
            if changed := program.state.difference(state):
                signature.reason = f"Python state that it can reach keeps changing ({changed})"
                program.state_differed = True
                continue
            program.state, signature.reason = state, "Python state that it can reach keeps being replaced"
            self._budget.spend(state.size / (_SNAPSHOT_PER_OPERATOR * len(program.recording.graph.nodes) + 1))
            if (loss := self._replay(signature, program, arguments)) is not None:
                return loss
        return self._record(signature, arguments, state) if not refreshes or self._may_record(signature) else None

    def _may_record(self, signature: _Signature) -> bool:
        """Whether a recording is likely to pay. If none has been for long, warn."""
        if self.plain_steps and signature.demand.is_too_large():
            return False
        if self._budget.allows_recording() and not (self.plain_steps and signature.demand.is_too_rare()):
            return True
        self._postponed += 1  # While replays keep up with these, they will soon pay for another recording.
        if self._postponed > min(max(2 * self.replayed_steps, 10), _MAX_SILENT_STEPS):
            self._warn(signature.reason or _TOO_MANY_KINDS)
        return False

    def _follows_more(self, states: Iterable[Snapshot]) -> bool:
        """Pass as arguments the numbers and tensors that have changed since these snapshots. True if there are any."""
        moved = dict.fromkeys(slot for state in states for slot in state.moved())
        if not 0 < len(moved) <= _MAX_FOLLOWED - len(self._followed):
            return False
        self._followed += tuple(moved)
        return True

    def _signature(self, arguments: Arguments) -> _Signature:
        """Look a signature up, and forget the one unused for longest when there are too many."""
        key = arguments.key, self.recheck and (id(self.model), id(self.guide), id(self.loss_and_grads))
        known, now = self._signatures.pop(key, None), self._budget.now
        signature = self._signatures[key] = known or _Signature(arguments, budget.Demand(now), wait=self.plain_steps)
        signature.demand.visit(now)
        if len(self._signatures) > _MAX_SIGNATURES:
            del self._signatures[next(iter(self._signatures))]
        self._new_in_a_row = 0 if known else self._new_in_a_row + 1
        if self._new_in_a_row == _MAX_NEW_IN_A_ROW and self.plain_steps:
            self._warn(_TOO_MANY_KINDS)
        return signature

    def _replay(self, signature: _Signature, program: Program, arguments: Arguments, trial: Trial | None = None) -> Any:
        """Replay a step and give its loss, or None if a guard fails. `trial` comes with a new recording."""
        steps = program.steps
        is_due = self.recheck and steps > 0 and (steps in _EARLY_RECHECKS or steps % RECHECK_EVERY == 0)
        # A fused step learns only at its end that it took the wrong branch, so it would lose more than it gains.
        fuses = steps == self.fuse_after and len(signature.programs) == 1
        try:
            if trial is None and (is_due or fuses):
                program.rehearse(arguments)
                trial, reason = self._trial(arguments, program.state, nullcontext())
                if reason or not program.reproduces(trial, arguments):
                    return self._discard(signature, program, trial, reason)
            if trial is not None:
                if fuses:
                    program.accelerate(trial, arguments, self.cuda_graph)
                trial.before.restore()
            loss, grads = program(arguments)
        except GuardError as error:
            self._miss(signature, program, str(error), error.value, error.progress)
            return None if trial is None else self._finish(trial)
        update(self.optim, program.params, program.recording.leaves, grads)
        program.steps, program.state_differed = program.steps + 1, False
        self.replayed_steps += 1
        merit = signature.programs.get(program) or budget.Merit(self._budget.now)
        self._budget.hit(merit, signature.demand)
        if next(iter(signature.programs), None) is not program:
            signature.programs = {program: merit} | signature.programs
        return loss

    def _discard(self, signature: _Signature, program: Program, trial: Trial, reason: str | None) -> Any:
        """Drop a recording that failed its re-check, and raise if its earlier replays may have been wrong too."""
        signature.programs.pop(program, None)
        if program.steps > 1 and not reason:
            trial.before.restore()
            raise HiddenStateError(
                "a plain step no longer gives what its replay gives, so the model or guide depends on state that "
                "CompiledSVI cannot see. Pass changing values as arguments of step(), or use pyro.infer.SVI."
            )
        loss = self._finish(trial)
        self._give_up(signature, reason or "it depends on state that cannot be seen", at_once=True)
        return loss

    def _record(self, signature: _Signature, arguments: Arguments, state: Snapshot | None) -> Any:
        self._budget.spend(budget.TRIAL)
        with signature.demand.measuring():
            trial, reason = self._trial(arguments, state, side_effects() if self.recheck else modules_with_modes())
        if reason:  # The first steps often set something up, so one failure is not worth a warning.
            loss = self._finish(trial)
            self._give_up(signature, reason, at_once=False)
            return loss
        if self.plain_steps and signature.demand.is_too_large():  # This step is larger than the last.
            return self._finish(trial)
        if trial.operators > _MAX_OPERATORS:
            loss = self._finish(trial)
            self._warn(f"recording over {_MAX_OPERATORS:,} operators would take too much memory")
            signature.wait = sys.maxsize
            return loss
        self._budget.spend(budget.RECORDING)
        merit = self._budget.recorded()
        lifted = sorted(signature.varying | set(range(arguments.own_numbers, len(arguments.numbers))))
        try:
            program = Program(self, arguments, trial, state, lifted)
            if state is not None and state.size > 5000 + _STATE_PER_OPERATOR * len(program.recording.graph.nodes):
                raise NotStaticError("checking all the Python state that it can reach would cost more than it saves")
        except Exception as error:
            known = isinstance(error, (NotStaticError, GuardError))
            loss = self._finish(trial)
            self._give_up(signature, str(error) if known else f"recording it raised {error!r}", at_once=True)
            return loss
        signature.programs = dict([(program, merit), *signature.programs.items()][:_MAX_PROGRAMS])
        signature.failures = 0
        return self._replay(signature, program, arguments, trial)

    def _snapshot(self, arguments: Arguments) -> Snapshot:
        hooks = [
            hook for _, each in pyro.get_param_store().named_parameters() for hook in internals.gradient_hooks(each)
        ]
        roots = {"model": self.model, "guide": self.guide, "loss": self.loss_and_grads, "arguments": arguments.objects}
        return Snapshot(roots | {"hooks": hooks + internals.global_module_hooks()}, set(arguments.followed))

    def _trial(
        self, arguments: Arguments, state: Snapshot | None, watch: AbstractContextManager
    ) -> tuple[Trial, str | None]:
        """Start a plain step. The second result says why running it again would do harm, if it would."""
        entries = dict(pyro.get_param_store().named_parameters())
        trial = Trial(lambda: loss_and_grads(self, arguments.args, arguments.kwargs), watch)
        written = {storage(tensor) for tensor, _ in trial.before.values}
        for name, tensor in pyro.get_param_store().named_parameters():
            # Showing the store a module's weight is harmless, unless the weight was set on the way.
            if tensor is not entries.get(name) and (not isinstance(tensor, nn.Parameter) or storage(tensor) in written):
                return trial, f"it creates or replaces an entry of the param store ({name})"
        if any(leaf.grad is not None and leaf.grad.is_sparse for leaf in trial.leaves):
            return trial, "a gradient is sparse"
        if any(internals.reads_subsample_notes(self.optim, param) for param in trial.params):
            return trial, "its optimiser reads each step's subsample"
        try:
            changed = "an argument" if arguments.were_changed() else state.changed() if state else None
        except NotStaticError as error:
            return trial, str(error)
        effects = trial.watched if self.recheck and trial.watched else ()
        return trial, next(iter(effects), changed and f"it changes its own Python state ({changed})")

    def _finish(self, trial: Trial) -> Any:
        """Complete a trial as `SVI.step` would: step the optimiser, zero the gradients, and give the loss."""
        trial.after.restore()
        self.optim(set(trial.params))
        zero_grads(trial.params)
        return (
            type(trial.loss)(map(torch_item, trial.loss)) if isinstance(trial.loss, tuple) else torch_item(trial.loss)
        )

    def _miss(
        self, signature: _Signature, program: Program, reason: str, value: Any = None, progress: float = 0
    ) -> None:
        self._misses.append((reason, progress, value))
        signature.reason = reason or signature.reason
        if merit := signature.programs.get(program):
            merit.miss(progress)
            if merit.left < 0:
                del signature.programs[program]

    def _give_up(self, signature: _Signature, reason: str, at_once: bool) -> None:
        """Run plainly for longer after each failure."""
        signature.failures += 1
        signature.reason = reason
        if at_once or signature.failures > 1:
            signature.wait = 8**signature.failures
            self._warn(reason)

    def _warn(self, reason: str) -> None:
        if reason not in self._warned:
            self._warned.add(reason)
            warnings.warn(f"CompiledSVI runs steps as plain SVI, because {reason}", stacklevel=_stack_level())


def _stack_level() -> int:
    """The `stacklevel` at which `_warn` points at the caller of `step`."""
    modules = (module for module, _ in frames(inspect.currentframe()))
    return next(level for level, module in enumerate(modules) if module != __name__)

"""`CompiledSVI` decides, step by step, whether to replay, record, re-check or run plain Pyro."""

import warnings
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import torch
from pyro.infer import ELBO, SVI, Trace_ELBO
from pyro.optim import PyroOptim
from torch import Tensor

from .. import _internals as internals
from .arguments import Arguments
from .guards import NotStaticError
from .program import HiddenStateError, Program
from .update import update

RECHECK_EVERY = 512
_MAX_SIGNATURES = 32


@dataclass
class _Signature:
    """What is known about one kind of arguments: a program for each train/eval mode, or that none can be."""

    programs: list[Program] = field(default_factory=list)
    plain_steps: int = 0
    refused: bool = False


class CompiledSVI(SVI):
    """A drop-in for `pyro.infer.SVI` that records the step once and replays it without Pyro's overhead.

    New shapes, Python arguments, train/eval mode and in-place changes to tensors are followed. A program
    that reads a tensor's value, or is not reparameterised, runs as plain SVI after a warning. Any other
    Python state must not change: the step is recorded again at steps 2, 4, 8, ... 512 and then every 512,
    and a difference raises `HiddenStateError`. Steps between a change and the next check use the old state.

    Args:
        model: As for `SVI`, like `guide`, `optim`, `loss` and `loss_and_grads`.
        fuse_after: After this many replays, compile the graph with Inductor, which takes tens of seconds
            and a C++ compiler. 0 compiles at once, and None never.
        cuda_graph: Also capture the step in a CUDA graph, when it is fused.
        recheck: False skips the re-checks, for a program whose Python state and parameters stay put.
        plain_steps: How many steps run plainly before recording. Pyro creates parameters in the first.

    Example:
        >>> import pyro, pyro.distributions as dist
        >>> def model(x):
        ...     pyro.sample("x", dist.Normal(pyro.param("loc", torch.zeros(())), 1.0), obs=x)
        >>> svi = CompiledSVI(model, lambda x: None, pyro.optim.Adam({"lr": 0.1}), Trace_ELBO())
        >>> losses = [svi.step(torch.tensor(3.0)) for _ in range(200)]
        >>> round(pyro.param("loc").item(), 2)
        3.0
    """

    def __init__(
        self,
        model: Callable,
        guide: Callable,
        optim: PyroOptim,
        loss: ELBO | Callable,
        loss_and_grads: Callable | None = None,
        *,
        fuse_after: int | None = 20_000,
        cuda_graph: bool = False,
        recheck: bool = True,
        plain_steps: int = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, guide, optim, loss, loss_and_grads, **kwargs)
        self.fuse_after, self.cuda_graph = fuse_after, cuda_graph
        self.recheck, self.plain_steps = recheck, plain_steps
        self.replayed_steps = 0
        self._objective = _differentiable(loss) if loss_and_grads is None else None
        self._signatures: dict[Hashable, _Signature] = {}
        self._lift_floats = True
        self._steps = 0
        self._warned: set[str] = set()

    def step(self, *args: Any, **kwargs: Any) -> float:
        """Take one gradient step, and return the loss."""
        loss = self.step_without_sync(*args, **kwargs)
        return loss.item() if isinstance(loss, Tensor) else loss

    def step_without_sync(self, *args: Any, **kwargs: Any) -> Tensor | float:
        """Like `step`, but a replayed step leaves its loss on the device, where the next may overwrite it."""
        self._steps += 1
        try:
            arguments = Arguments(args, kwargs, self._lift_floats)
            program = self._program(arguments)
        except NotStaticError as reason:
            if str(reason) not in self._warned:
                self._warned.add(str(reason))
                warnings.warn(f"CompiledSVI runs this program as plain SVI, because {reason}", stacklevel=3)
            program = None
        if program is None:
            return super().step(*args, **kwargs)
        if program.steps == self.fuse_after:
            program.accelerate(arguments, self.cuda_graph)
        loss, grads = program(arguments)
        update(self.optim, program.weights.params, grads)
        self.replayed_steps += 1
        return loss

    def _program(self, arguments: Arguments) -> Program | None:
        if self._objective is None:
            raise NotStaticError("its loss computes its own gradients")
        if internals.handlers() or torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda"):
            raise NotStaticError("step() was called under an effect handler or autocast")
        signature = self._signature(arguments.key)
        if self.recheck and any(program.is_stale() for program in signature.programs):
            signature.programs, signature.plain_steps = [], 0
        for program in signature.programs:
            if program.matches_modes():
                # By its own count too, or a program that is used on odd steps alone would never be checked.
                if self.recheck and (_is_check(program.steps + 2) or _is_check(self._steps)):
                    self._recheck(program, arguments)
                return program
        if signature.refused or signature.plain_steps < self.plain_steps:
            signature.plain_steps += 1
            return None
        return self._record(signature, arguments)

    def _signature(self, key: Hashable) -> _Signature:
        """Look a signature up, and forget the one unused for longest when there are too many."""
        signature = self._signatures[key] = self._signatures.pop(key) if key in self._signatures else _Signature()
        if len(self._signatures) > _MAX_SIGNATURES:
            del self._signatures[next(iter(self._signatures))]
        return signature

    def _record(self, signature: _Signature, arguments: Arguments) -> Program | None:
        try:
            signature.programs.append(Program(self, self._objective, arguments, self.recheck))
        except HiddenStateError:
            raise
        except Exception as error:
            if arguments.lifts_floats:
                self._lift_floats = False  # It needs real floats, so each value gets its own graph.
                return None
            signature.refused = True
            # If the program itself is at fault, the plain step that follows raises the error again.
            raise NotStaticError(
                error if isinstance(error, NotStaticError) else f"recording it raised {error!r}"
            ) from error
        return signature.programs[-1]

    def _recheck(self, program: Program, arguments: Arguments) -> None:
        try:
            program.recheck(arguments)
        except NotStaticError as reason:
            raise HiddenStateError(f"the model or guide has changed since it was recorded: now {reason}") from None


def _differentiable(loss: ELBO | Callable) -> Trace_ELBO | Callable | None:
    if isinstance(loss, ELBO) and not isinstance(loss, Trace_ELBO):
        return getattr(loss, "differentiable_loss", None)
    return loss


def _is_check(step: int) -> bool:
    return step % RECHECK_EVERY == 0 or step & (step - 1) == 0

"""Records the torch operators that a function runs as a flat graph."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from operator import getitem
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, fx, nn

from .. import _internals as internals
from .guards import ValueReadGuard, refuse_dynamic_shape, refuse_value_read

aten = torch.ops.aten
Notes = TypeVar("Notes")
_VIEWS = {aten.detach.default, aten.alias.default, aten.expand.default, aten.view.default}


class Layout(NamedTuple):
    shape: torch.Size
    stride: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device


@dataclass
class Recording:
    """A graph whose inputs are `arguments`, then `captured`, then `constants`."""

    graph: fx.Graph
    arguments: list[Tensor]
    captured: list[Tensor]  # Weights, buffers and other tensors that the function found by itself.
    constants: list[Tensor]  # Tensors that it made from Python or NumPy values.
    written: list[Tensor]  # The inputs that it changes in place.
    modes: dict[nn.Module, bool]  # The train/eval flags that it read.
    used_other_randomness: bool

    @property
    def inputs(self) -> list[Tensor]:
        return self.arguments + self.captured + self.constants

    def difference(self, later: "Recording") -> str | None:
        """What sets a later recording of the same function apart from this one, if anything does."""
        if self.used_other_randomness or later.used_other_randomness:
            return "it draws random numbers from NumPy or the random module"
        for old, new in zip(self.graph.nodes, later.graph.nodes):
            if _describe(old) != _describe(new):
                return f"it ran {_describe(old)} before and runs {_describe(new)} now"
        if any(old is not new for old, new in zip(self.captured, later.captured)):
            return "a tensor that it reads was replaced by another (update it in place, or pass it to step)"
        for before, now in zip(self.constants, later.constants):
            if before.shape != now.shape or not torch.allclose(before, now, rtol=0, atol=0, equal_nan=True):
                return "a tensor that it builds from Python or NumPy values has changed"
        return None


def _describe(node: fx.Node) -> str:
    return f"{node.target}{node.args}{dict(node.kwargs) or ''}"


@contextmanager
def rehearsal(tensors: Sequence[Tensor], written: Sequence[Tensor] = ()) -> Iterator[None]:
    """Put back torch's random state, on the devices of `tensors`, and the values of `written`."""
    backups = [tensor.detach().clone() for tensor in written]
    with torch.random.fork_rng(devices={tensor.device.index for tensor in tensors if tensor.is_cuda}):
        try:
            yield
        finally:
            for tensor, backup in zip(written, backups):
                tensor.detach().copy_(backup)


def record(
    function: Callable[["Recorder"], tuple[Sequence[Tensor], Notes]], arguments: list[Tensor]
) -> tuple[Recording, Notes]:
    """Record `function`, which gives the graph's outputs and any notes. Its writes to outside tensors are undone."""
    recorder = Recorder(arguments)
    randomness = _other_randomness()
    try:
        with internals.watch_training_flags() as modes, ValueReadGuard(), recorder:
            outputs, notes = function(recorder)
    finally:
        for tensor, backup in recorder.backups.items():
            tensor.detach().copy_(backup)
    inputs = arguments, recorder.captured, recorder.constants
    drew = randomness != _other_randomness()
    return Recording(recorder.finish(outputs), *inputs, list(recorder.backups), modes, drew), notes


def _other_randomness() -> tuple:
    _, key, *position = np.random.get_state()
    return random.getstate(), np.asarray(key).tobytes(), position


class Recorder(internals.OperatorMode):
    def __init__(self, arguments: list[Tensor]) -> None:
        super().__init__()
        self.graph = fx.Graph()
        self.arguments = arguments
        self.captured: list[Tensor] = []
        self.constants: list[Tensor] = []
        self.backups: dict[Tensor, Tensor] = {}
        self.nodes: dict[Tensor, fx.Node] = {}  # Tensors hash by identity.
        self.placeholders: dict[Tensor, fx.Node] = {}
        for argument in arguments:
            self._add_input(argument, "argument")

    def call(self, op: Any, args: tuple, kwargs: dict) -> Any:
        if op is aten.lift_fresh.default:
            self.constants.append(args[0].clone())
            constant = self._add_input(self.constants[-1], "constant")
            self._bind(args[0], self.graph.call_function(aten.clone.default, (constant,)))
            return args[0]
        if torch.Tag.data_dependent_output in op.tags:
            refuse_value_read()
            return op(*args, **kwargs)
        refuse_dynamic_shape(op, args, kwargs)
        node_args, node_kwargs = internals.map_only(Tensor, self._node, (args, kwargs))
        written = internals.written_arguments(op, args, kwargs)
        for tensor in written:
            self._back_up(tensor)
        result = op(*args, **kwargs)
        if op in _VIEWS and result.shape == args[0].shape and result.stride() == args[0].stride():
            self.nodes[result] = node_args[0]
            return result
        node = self.graph.call_function(op, node_args, node_kwargs)
        node.meta["writes"] = [storage(tensor) for tensor in written]
        node.meta["random"] = torch.Tag.nondeterministic_seeded in op.tags
        self._bind(result, node)
        return result

    def finish(self, outputs: Sequence[Tensor]) -> fx.Graph:
        self.graph.output([self._node(output) for output in outputs])
        for tensor in reversed(self.arguments + self.captured + self.constants):
            first = next(iter(self.graph.nodes))
            if first is not (placeholder := self.placeholders[tensor]):
                first.prepend(placeholder)
        self.graph.eliminate_dead_code(has_effect)
        return self.graph

    def _node(self, tensor: Tensor) -> fx.Node:
        if tensor not in self.nodes:
            self.captured.append(tensor)
            self._add_input(tensor, "captured")
        return self.nodes[tensor]

    def _add_input(self, tensor: Tensor, kind: str) -> fx.Node:
        node = self.placeholders[tensor] = self.graph.placeholder(f"{kind}_{len(self.placeholders)}")
        node.meta["argument"] = kind == "argument"
        self._bind(tensor, node)
        return node

    def _bind(self, value: Any, node: fx.Node) -> None:
        if isinstance(value, Tensor):
            self.nodes[value] = node
            node.meta["storage"] = storage(value)
            node.meta["layout"] = Layout(value.shape, value.stride(), value.dtype, value.device)
        elif isinstance(value, (list, tuple)):
            for index, item in enumerate(value):
                self._bind(item, self.graph.call_function(getitem, (node, index)))

    def _back_up(self, tensor: Tensor) -> None:
        for outside in self.arguments + self.captured:
            if outside not in self.backups and storage(outside) == storage(tensor):
                self.backups[outside] = outside.detach().clone()


def has_effect(node: fx.Node) -> bool:
    """An unused draw has one too: without it, the random stream would no longer be plain Pyro's."""
    return node.op != "call_function" or bool(node.meta.get("writes") or node.meta.get("random"))


def storage(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()

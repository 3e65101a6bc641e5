"""Runs a CPU graph in memory that is set aside once. Views then cost nothing, and NumPy can share the work."""

import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ... import _internals as internals
from ..trace.graph import Graph, Layout, Node, substitute
from ..trace.simplify import is_filled_with, is_view, owner, restride, written
from . import ufuncs
from .emit import binding
from .matmul import is_large_product, through_onednn
from .ufuncs import Call

aten = torch.ops.aten
_TENSOR_OPTIONS = {"dtype", "layout", "device", "pin_memory"}


class Buffered:
    """A function of the arguments of a graph that has only operators, and no outputs."""

    def __init__(self, graph: Graph) -> None:
        self._calls: list[Call] = []
        self._free: dict[int, list[Tensor]] = defaultdict(list)  # By size. The last one freed is still in the cache.
        self._memory: dict[Node, Tensor] = {}
        self._values: dict[Node, Any] = {node: self._allocate(node) for node in graph.arguments}
        self._parts: dict[Node, list[Node]] = defaultdict(list)
        for node in graph.nodes:
            if node.op is operator.getitem:
                self._parts[node.args[0]].append(node)
        last_use = {owner(source): node for node in graph.nodes for source in node.inputs()}
        last_use |= dict.fromkeys(graph.arguments, Node())
        for node in graph.nodes:
            dying = [each for each in dict.fromkeys(map(owner, node.inputs())) if last_use[each] is node]
            self._plan(node, dying)
            for each in dying:
                if (memory := self._memory.pop(each, None)) is not None:
                    self._free[len(memory)].append(memory)
        self._arguments = self._bound(graph.arguments)

    def __call__(self, *arguments: Tensor) -> None:
        for room, argument in zip(self._arguments, arguments):
            room.copy_(argument)
        with np.errstate(all="ignore"):
            for function, args in self._calls:
                function(*args)

    def _plan(self, node: Node, dying: list[Node]) -> None:
        if node in self._values:  # One of several results, which has its memory already.
            return
        args, kwargs = self._bound((node.args, node.kwargs))
        if is_view(node):
            self._values[node] = node.op(*args, **kwargs)
        elif node.layout is None:
            rooms = [(part.args[1], self._allocate(part)) for part in self._parts[node]]
            self._values |= {part: room for part, (_, room) in zip(self._parts[node], rooms)}
            self._values[node] = None
            self._calls.append((copy_results, (partial(internals.unwrapped(node.op), *args, **kwargs), rooms)))
        else:
            target = written(node)
            out = self._values[node] = self._bound(target) if target else self._allocate(node, dying)
            self._calls += [] if "empty" in _name(node) else _calls(node, out, args, kwargs)

    def _allocate(self, node: Node, dying: Sequence[Node] = ()) -> Tensor:
        assert node.layout is not None
        if dying and ufuncs.may_overwrite_operand(_name(node)):
            for each in dying:
                readers = {source for source in node.inputs() if owner(source) is each}
                if readers == {each} and each in self._memory and node.layout.matches(each.layout):
                    self._memory[node] = self._memory.pop(each)
                    return self._values[each].as_strided(*node.layout[:2])
        shape, stride, dtype, device = node.layout
        size = _extent(node.layout) * dtype.itemsize
        free = self._free[size]
        self._memory[node] = free.pop() if free else torch.empty(size, dtype=torch.uint8, device=device)
        return self._memory[node].view(dtype).as_strided(shape, stride)

    def _bound(self, value: Any) -> Any:
        return substitute(Node, lambda node: self._values[node] if node.value is None else node.value.detach(), value)


def _calls(node: Node, out: Tensor, args: tuple, kwargs: dict[str, Any]) -> list[Call]:
    options = {key: value for key, value in kwargs.items() if key != "out"}
    if node.op is aten.where.self and is_filled_with(node.args[2], 0) and (calls := ufuncs.masked(out, *args[:2])):
        return calls
    if (calls := ufuncs.numpy_calls(_name(node), out, args, options)) is not None:
        return calls
    op = node.op
    if not written(node):
        if not (found := internals.out_variant(op)) or kwargs.keys() & _TENSOR_OPTIONS:
            return [(copy_results, (partial(internals.unwrapped(op), *args, **kwargs), [(0, out)]))]
        op, kwargs = found[0], kwargs | {found[1]: out}
    function = partial(binding(op, args, kwargs), **kwargs)
    return [(through_onednn, (function, *args)) if is_large_product(node) else (function, args)]


def is_operator(op: Any) -> bool:
    """Whether a call maps tensors to tensors of fixed shapes, unlike a guard or a sum of Python numbers."""
    reads_values = {torch.Tag.data_dependent_output, torch.Tag.inplace_view} & {*getattr(op, "tags", ())}
    return op in (operator.getitem, restride) or (hasattr(op, "overloadpacket") and not reads_values)


def _name(node: Node) -> str:
    """The same for an operator and its in-place form."""
    return node.op.overloadpacket.__name__.removesuffix("_")


def _extent(layout: Layout) -> int:
    return 1 + sum(max(size - 1, 0) * stride for size, stride in zip(layout.shape, layout.stride))


def copy_results(function: Callable[[], Any], rooms: list[tuple[int, Tensor]]) -> None:
    """For an operator that cannot write into a given tensor. Each room comes with its result's position."""
    results = function()
    for index, room in rooms:
        room.copy_(results if isinstance(results, Tensor) else results[index])

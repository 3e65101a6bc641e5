"""Runs a CPU graph in memory that is set aside once. Views then cost nothing, and NumPy can share the work."""

import operator
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ... import _internals as internals
from ..trace.graph import Graph, Layout, Node, substitute
from ..trace.simplify import is_filled_with, is_view, owner, written
from . import ufuncs
from .calls import Call, copy_results, run
from .emit import binding
from .matmul import is_large_product, product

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
        with np.errstate(all="ignore"):
            run(self._calls, self._arguments, arguments)

    def _plan(self, node: Node, dying: list[Node]) -> None:
        if node in self._values:  # One of several results, which has its memory already.
            return
        args, kwargs = self._bound((node.args, node.kwargs))
        if is_view(node):
            self._values[node] = node.op(*args, **kwargs)
        elif node.layout is None:
            buffers = [(part.args[1], self._allocate(part)) for part in self._parts[node]]
            self._values |= {part: buffer for part, (_, buffer) in zip(self._parts[node], buffers)}
            self._values[node] = None
            self._calls.append((copy_results, (partial(internals.unwrapped(node.op), *args, **kwargs), buffers)))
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
    if is_large_product(node):
        return [(copy_results, (partial(product, *args), [(0, out)]))]
    op = node.op
    if not written(node):
        if not (found := internals.out_variant(op)) or kwargs.keys() & _TENSOR_OPTIONS:
            return [(copy_results, (partial(internals.unwrapped(op), *args, **kwargs), [(0, out)]))]
        op, kwargs = found[0], kwargs | {found[1]: out}
    return [(partial(binding(op, args, kwargs), **kwargs), args)]


def _name(node: Node) -> str:
    """The same for an operator and its in-place form."""
    return node.op.overloadpacket.__name__.removesuffix("_")


def _extent(layout: Layout) -> int:
    return 1 + sum(max(size - 1, 0) * stride for size, stride in zip(layout.shape, layout.stride))

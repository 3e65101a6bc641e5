"""Runs a CPU graph in memory that is set aside once. Views then cost nothing, and NumPy can share the work."""

import operator
from collections import defaultdict
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ... import _internals as internals
from ..trace.graph import Graph, Layout, Node, substitute
from ..trace.simplify import is_view, owner, written
from . import ufuncs
from .calls import Call, copy_results, run
from .composites import composite_calls
from .emit import binding
from .matmul import is_large_product, product_call

_TENSOR_OPTIONS = {"dtype", "layout", "device", "pin_memory"}


class Buffered:
    """A callable form of a graph that has only operators and no outputs. A dead tensor's buffer is used again."""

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
            self._plan(node)
            for each in map(owner, node.inputs()):
                if last_use[each] is node and (memory := self._memory.pop(each, None)) is not None:
                    self._free[len(memory)].append(memory)
        self._arguments = self._bound(graph.arguments)

    def __call__(self, *arguments: Tensor) -> None:
        with np.errstate(all="ignore"):
            run(self._calls, self._arguments, arguments)

    def _plan(self, node: Node) -> None:
        if node in self._values:  # One of several results, which has its memory already.
            return
        args, kwargs = self._bound((node.args, node.kwargs))
        if is_view(node):
            self._values[node] = node.op(*args, **kwargs)
        elif node.layout is None:
            buffers = [(part.args[1], self._allocate(part)) for part in self._parts[node]]
            self._values |= {part: buffer for part, (_, buffer) in zip(self._parts[node], buffers)}
            self._values[node] = None
            own: Call = copy_results, (partial(internals.unwrapped(node.op), *args, **kwargs), buffers)
            self._calls += composite_calls(node, [buffer for _, buffer in buffers], args) or [own]
        else:
            target = written(node)
            out = self._values[node] = self._bound(target) if target else self._allocate(node)
            if "empty" not in _name(node):
                self._calls += composite_calls(node, [out], args) or [_call(node, out, args, kwargs)]

    def _allocate(self, node: Node) -> Tensor:
        assert node.layout is not None
        shape, stride, dtype, device = node.layout
        size = _extent(node.layout) * dtype.itemsize
        free = self._free[size]
        self._memory[node] = free.pop() if free else torch.empty(size, dtype=torch.uint8, device=device)
        return self._memory[node].view(dtype).as_strided(shape, stride)

    def _bound(self, value: Any) -> Any:
        return substitute(Node, lambda node: self._values[node] if node.value is None else node.value.detach(), value)


def _call(node: Node, out: Tensor, args: tuple, kwargs: dict[str, Any]) -> Call:
    """The quickest call that leaves the node's result in `out`."""
    if call := ufuncs.numpy_call(_name(node), out, args, {key: each for key, each in kwargs.items() if key != "out"}):
        return call
    if is_large_product(node):
        return product_call(out, *args)
    op = node.op
    if not written(node):
        if not (found := internals.out_variant(op)) or kwargs.keys() & _TENSOR_OPTIONS:
            return copy_results, (partial(internals.unwrapped(op), *args, **kwargs), [(0, out)])
        op, kwargs = found[0], kwargs | {found[1]: out}
    return partial(binding(op, args, kwargs), **kwargs), args


def _name(node: Node) -> str:
    """The operator's name, without the underscore of an in-place form."""
    return node.op.overloadpacket.__name__.removesuffix("_")


def _extent(layout: Layout) -> int:
    return 1 + sum(max(size - 1, 0) * stride for size, stride in zip(layout.shape, layout.stride))

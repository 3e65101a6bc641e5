"""Rewrites of a recorded graph that leave its results as they were."""

import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ... import _internals as internals
from .broadcasts import expanded_late
from .graph import Graph, Node, copy_of, substitute
from .guards import expect

aten = torch.ops.aten

_MAX_FOLDED_ELEMENTS, _MAX_FOLDED_IN_ALL = 2**20, 2**23
_COPIES = {aten.clone.default, internals.convert, aten.sum.default}
_REARRANGEMENTS = {
    *(aten.view.default, internals.unsafe_view, aten.expand.default, aten.unsqueeze.default),
    *(aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims),
    *(aten.permute.default, aten.transpose.int, aten.t.default),
}
# For each operator, the second operand that changes nothing, and whether it may come first too.
_NEUTRAL: dict[Any, tuple[int, bool]] = {
    aten.add.Tensor: (0, True),
    aten.sub.Tensor: (0, False),
    aten.mul.Tensor: (1, True),
    aten.mul.Scalar: (1, False),
    aten.div.Tensor: (1, False),
    aten.div.Scalar: (1, False),
    aten.pow.Tensor_Scalar: (1, False),
}
# These fill a new tensor with a number, and read only their operand's layout.
_FILLS = {aten.zeros_like.default: 0, aten.ones_like.default: 1, aten.new_zeros.default: 0, aten.new_ones.default: 1}


def simplified(graph: Graph, folds: bool) -> Graph:
    """Drop what changes nothing, and compute once what is computed twice.

    `folds` also computes constants ahead and saves calls, both of which a compiler does better by itself.
    """
    seen: dict[Any, Node] = {}
    room = _MAX_FOLDED_IN_ALL  # A constant stays in memory, where the plain step would soon free it.

    def ahead(fold: Callable[[Node], Node], node: Node) -> Node:
        nonlocal room
        size = 0 if is_view(node) else node.elements
        if size > min(room, _MAX_FOLDED_ELEMENTS):
            return node
        folded = fold(node)
        room -= 0 if folded is node else size
        return folded

    def rule(node: Node, _: list[Node]) -> Node:
        if node.op is expect:
            return seen.setdefault(_key(node.args[:2]), node)
        if node.has_effect or node.mutable or "empty" in getattr(node.op, "__name__", ""):
            return node
        if folds and node.op in _FILLS:
            return ahead(_filled, node)
        if any(source.mutable for source in node.inputs()):
            return node
        if folds and (shorter := _shortened(node)) is not node:
            return shorter
        if (same := _operand_that_is_the_result(node)) is not None:
            return same
        key = node.op, _key(node.args), _key(tuple(node.kwargs.items()))
        if key not in seen:
            seen[key] = ahead(_folded, node) if folds else node
        return seen[key]

    return _with_own_gradients((expanded_late(graph) if folds else graph).rewritten(rule), graph)


def is_operator(op: Any) -> bool:
    """Whether a call maps tensors to tensors of fixed shapes, unlike a guard or a sum of Python numbers."""
    reads_values = {torch.Tag.data_dependent_output, torch.Tag.inplace_view} & {*getattr(op, "tags", ())}
    return op in (operator.getitem, restride) or (hasattr(op, "overloadpacket") and not reads_values)


def is_view(node: Node) -> bool:
    if node.op is operator.getitem:
        return is_view(node.args[0])
    return rearranges(node) or getattr(node.op, "is_view", False)


def base(node: Node) -> Node:
    """The node at the start of a chain of views."""
    return base(node.args[0]) if is_view(node) else node


def written(node: Node) -> Node | None:
    """The operand that a call changes in place, and gives as its result."""
    if not node.has_effect or node.layout is None:
        return None
    return next(iter(internals.written_arguments(node.op, node.args, node.kwargs, Node)), None)


def owner(node: Node) -> Node:
    """The node that allocated this node's memory, found through views and in-place calls."""
    while source := node.args[0] if is_view(node) else written(node):
        node = source
    return node


def rearranges(node: Node) -> bool:
    """Whether a call only shows all of a tensor's elements in another shape or order."""
    return node.op in _REARRANGEMENTS or node.op is restride


def restride(tensor: Tensor, shape: list[int], stride: list[int]) -> Tensor:
    return tensor.as_strided(shape, stride)


def _with_own_gradients(graph: Graph, original: Graph) -> Graph:
    """Copy each gradient that shares memory with another or with an input, as optimisers change them in place."""
    taken: set[Node] = set()
    nodes, (loss, *grads) = list(graph.nodes), graph.outputs
    for position, (grad, wanted) in enumerate(zip(grads, original.outputs[1:])):
        memory = owner(grad)
        if memory.op is None or memory in taken or not wanted.layout.matches(grad.layout):
            nodes += copy_of(grad, wanted.layout)
            grads[position] = nodes[-1]
        taken.add(memory)
    return replace(graph, nodes=nodes, outputs=[loss, *grads])


def _key(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return tuple(map(_key, value))
    return value if isinstance(value, Node) else repr(value)  # It tells 1 from 1.0 and 0.0 from -0.0.


def _shortened(node: Node) -> Node:
    """Replace a chain of views, or a sum over one element, by a single view."""
    source = node.args[0] if node.args else None
    if node.layout is None or not isinstance(source, Node) or source.layout is None:
        return node
    is_sum = node.op in (aten.sum.default, aten.sum.dim_IntList) and source.layout.dtype == node.layout.dtype
    if is_sum and source.elements == node.elements and source.layout.is_contiguous():
        node.op, node.kwargs = aten.view.default, {}
    elif not rearranges(node):
        return node
    elif not rearranges(source):
        return source if node.layout.matches(source.layout) else node
    while rearranges(source):
        source = source.args[0]
    if node.layout.matches(source.layout):
        return source
    if node.layout.is_contiguous() and source.layout and source.layout.is_contiguous():
        node.op, node.args, node.kwargs = aten.view.default, (source, list(node.layout.shape)), {}
    else:
        node.op, node.args, node.kwargs = restride, (source, node.layout.shape, node.layout.stride), {}
    return node


def _operand_that_is_the_result(node: Node) -> Node | None:
    candidates = []
    if node.op in _COPIES:
        candidates = [node.args[0]]
    elif node.op is aten.copy.default:
        candidates = [node.args[1]]
    elif node.op is aten.neg.default and node.args[0].op is node.op:
        candidates = [node.args[0].args[0]]
    elif node.op in _NEUTRAL and not node.kwargs:
        neutral, commutes = _NEUTRAL[node.op]
        pairs = [node.args, node.args[::-1]] if commutes else [node.args]
        candidates = [kept for kept, other in pairs if is_filled_with(other, neutral)]
    usable = (each for each in candidates if isinstance(each, Node) and not each.mutable)
    return next((each for each in usable if node.layout and node.layout.matches(each.layout)), None)


def is_filled_with(operand: Any, number: int) -> bool:
    if not isinstance(operand, Node):
        return operand == number
    return operand.constant and operand.value is not None and bool((operand.value == number).all())


def _filled(node: Node) -> Node:
    assert node.layout is not None
    shape, stride, dtype, device = node.layout
    value = torch.empty_strided(shape, stride, dtype=dtype, device=device).fill_(_FILLS[node.op])
    return Node(layout=node.layout, value=value, constant=True)


def _folded(node: Node) -> Node:
    """Compute a call on constants now, or make a view of a weight now, and give the result as an input."""
    sources = node.inputs()
    constant = all(source.constant for source in sources)
    if node.layout is None or any(source.value is None for source in sources):
        return node
    if not is_view(node) and not constant:
        return node
    args, kwargs = substitute(Node, lambda source: source.value.detach(), (node.args, node.kwargs))
    return Node(layout=node.layout, value=node.op(*args, **kwargs), constant=constant)

"""Lowers calls to equivalent forms from which Inductor makes quicker CPU code."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from ... import _internals as internals
from ..._internals import in_memory, laid_out
from ..trace.graph import Graph, Node, find
from ..trace.simplify import base
from .matmul import is_large_product, multiplies

aten = torch.ops.aten

_TINY_PRODUCT = 2**15  # Up to this size a product is better fused than called.
_FEW_ROWS, _VECTOR, _PAST_CACHE = 64, 16, 2**20
# A tensor counts as broadcast if the result is this many times its size, and has at least this many elements.
_BROADCAST_RATIO, _MIN_BROADCAST = 8, 128
# Inductor takes these for cheap, and would compute them again in each kernel that needs them.
_COSTLY = {aten.sinh.default, aten.cosh.default, aten.asinh.default}
# Later tensors take their layouts from these.
_SOURCES = {aten.randn.default, aten.index_select.default}


def lowered(graph: Graph) -> Graph:
    """The graph with its calls lowered, and with the results that should be computed only once kept in memory."""
    kept = _broadcast(graph) | {node for node in graph.nodes if node.op in _COSTLY}
    is_kept = (node in kept for node in graph.nodes)  # `rule` gets a copy of each node, in this order.

    def rule(node: Node, nodes: list[Node]) -> Node:
        keeps, is_source = next(is_kept), node.op in _SOURCES
        if node.mutable:
            return node
        _lower(node)
        if not (keeps or is_source):
            return node
        nodes += [node, Node(_rows_last if is_source else in_memory, (node,), {}, node.layout)]
        return nodes[-1]

    graph = graph.rewritten(rule)
    ends = {each: Node(_with_strides, (each, each.layout.stride)) for each in find(Node, graph.outputs) if each.layout}
    return Graph(graph.arguments, [*graph.nodes, *ends.values()], [ends.get(each, each) for each in graph.outputs])


def _broadcast(graph: Graph) -> set[Node]:
    """Small tensors that are broadcast. Inductor would compute each anew for every element of the large one."""
    users = (node for node in graph.nodes if node.op is aten.expand.default or torch.Tag.pointwise in _tags(node))
    pairs = ((node, base(source)) for node in users for source in node.inputs())
    return {
        source for node, source in pairs if 0 < _BROADCAST_RATIO * source.elements <= node.elements >= _MIN_BROADCAST
    }


def _tags(node: Node) -> Sequence[torch.Tag]:
    return getattr(node.op, "tags", ())


def _lower(node: Node) -> None:
    is_float32 = node.layout is not None and node.layout.dtype == torch.float32
    if node.op is aten.binary_cross_entropy_with_logits.default and node.args[2:] == (None, None, 0) and is_float32:
        node.op, node.args = _cross_entropy, node.args[:2]
    elif node.op in (aten.view.default, internals.unsafe_view):
        node.op = aten.reshape.default  # Its source may no longer be laid out as it was recorded.
    elif 0 < multiplies(node) <= _TINY_PRODUCT and not node.kwargs:
        node.op = _tiny_product
    elif is_large_product(node) and node.op is not aten.bmm.default and not node.kwargs:
        node.op = _large_product
    elif node.op is aten.dot.default and node.args[0] is node.args[1] and _is_low_rank(node.args[0]):
        node.op, node.args = _squared_norm_of_product, base(node.args[0]).args
    elif node.op is internals.draw_gamma:
        node.op = _gamma_operator()
    elif node.op is aten.nan_to_num.default and is_float32 and not node.kwargs:
        node.op = _nan_to_num
    else:
        node.op = {internals.adam_kernel: internals.elementwise_adam, aten.isnan.default: _isnan}.get(node.op, node.op)


def _rows_last(tensor: Tensor) -> Tensor:
    """Store a narrow tensor with its rows last in memory, the dimension along which Inductor vectorises."""
    is_narrow = 1 < math.prod(tensor.shape[1:]) < _VECTOR / 2 and len(tensor) >= _VECTOR
    return laid_out(tensor.movedim(0, -1)).movedim(-1, 0) if is_narrow else tensor


def _with_strides(tensor: Tensor, strides: tuple[int, ...]) -> Tensor:
    """The tensor with these strides. An optimiser needs a gradient that is laid out like its weight."""
    return tensor if tensor.stride() == strides else tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)


def _isnan(tensor: Tensor) -> Tensor:
    return tensor != tensor  # Inductor's own is not vectorised.


def _nan_to_num(tensor: Tensor, nan: Any = None, posinf: Any = None, neginf: Any = None) -> Tensor:
    limits = torch.finfo(tensor.dtype)
    filled = tensor.masked_fill(_isnan(tensor), nan or 0.0)
    filled = filled.masked_fill(tensor == math.inf, limits.max if posinf is None else posinf)
    return filled.masked_fill(tensor == -math.inf, limits.min if neginf is None else neginf)


def _cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    # log(1 + e) = 2 atanh(t), with t = e / (2 + e) ≤ 1/3, where seven terms reach float32's precision.
    t = torch.reciprocal(1 + 2 * torch.exp(logits.abs()))
    series = t * t * (1 / 13)
    for power in (11, 9, 7, 5, 3):
        series = t * t * (series + 1 / power)
    return logits.clamp(min=0) - logits * target + 2 * t * (1 + series)


def _tiny_product(*operands: Tensor) -> Tensor:
    *bias, left, right = operands
    return _rows_last(sum(bias, (_rows_last(left).unsqueeze(-1) * _rows_last(right).unsqueeze(-3)).sum(-2)))


def _large_product(*operands: Tensor) -> Tensor:
    """A product whose left side Inductor lays out by rows, as oneDNN needs it, and whose bias the next kernel adds."""
    *bias, left, right = operands
    if len(left) <= _FEW_ROWS and left.size(1) >= 4 * len(left) and right.stride(0) == 1:
        # oneDNN copies a right side that is stored by columns, as a layer's weight is. This copies the few rows.
        return sum(bias, (right.t() @ laid_out(left.t())).t()).contiguous()
    return sum(bias, in_memory(laid_out(left) @ right))


def _is_low_rank(flat: Node) -> bool:
    """Whether this is all of a product too large for the cache, with a short inner side, as a weight's gradient is."""
    product = base(flat)
    if product.op is not aten.mm.default or not _PAST_CACHE <= product.elements == flat.elements:
        return False
    is_kept_as_it_is = not any(each.mutable for each in (product, *product.inputs()))
    return is_kept_as_it_is and multiplies(product) <= _FEW_ROWS * product.elements


def _squared_norm_of_product(left: Tensor, right: Tensor) -> Tensor:
    """‖left @ right‖², from two small Gram matrices, so that the product is made only where it is used."""
    return ((left.t() @ left) * (right @ right.t())).sum().clamp(min=0)


@cache
def _gamma_operator() -> Any:
    """torch's gamma draw, without the generator argument that makes compiled code look it up by name each time."""
    name = "pyro_tprior::gamma"
    torch.library.define(name, "(Tensor concentration) -> Tensor", tags=torch.Tag.nondeterministic_seeded)
    torch.library.impl(name, "CPU", internals.unwrapped(internals.draw_gamma))
    torch.library.impl(name, "Meta", lambda concentration: concentration.new_empty(concentration.shape))
    return torch.ops.pyro_tprior.gamma.default

"""Faster matrix products on the CPU, through oneDNN."""

from functools import cache
from typing import Any

import torch
from torch import Tensor

from .. import _internals as internals
from .graph import Node

aten = torch.ops.aten

# Below this size, the ordinary product is as fast.
_MIN_MULTIPLIES = 2**21


def speed_up_product(node: Node, _: list[Node]) -> Node:
    """Send a large float32 CPU product through `product`. Only shapes decide, never values."""
    if node.op not in (aten.mm.default, aten.addmm.default) or node.kwargs or not internals.has_onednn():
        return node
    *bias, left, right = node.args
    (rows, inner), _strides, dtype, device = left.layout
    columns = right.layout.shape[1]
    large = device.type == "cpu" and dtype == torch.float32 and rows * inner * columns >= _MIN_MULTIPLIES
    if large and (not bias or bias[0].layout[:2] == ((columns,), (1,))):
        node.op, node.args = product_operator(), (bias[0] if bias else None, left, right)
    return node


def product(bias: Tensor | None, left: Tensor, right: Tensor) -> Tensor:
    """`left @ right + bias`"""
    if not (right.is_contiguous() or right.t().is_contiguous()):
        right = right.contiguous()
    if left.is_contiguous() or left.size(0) <= 4 * right.size(1):
        return internals.onednn_addmm(bias, left.contiguous(), right)
    # oneDNN wants its left side row by row, and transposing a large one costs more than it gains.
    return left @ right if bias is None else torch.addmm(bias, left, right)


@cache
def product_operator() -> Any:
    """`product` as a torch operator, which Inductor can call. It is registered on first use, not on import."""
    name = "pyro_tprior::product"
    torch.library.define(name, "(Tensor? bias, Tensor left, Tensor right) -> Tensor")
    torch.library.impl(name, "CPU", product)
    torch.library.impl(name, "Meta", lambda bias, left, right: left.new_empty(len(left), right.size(1)))
    return torch.ops.pyro_tprior.product.default

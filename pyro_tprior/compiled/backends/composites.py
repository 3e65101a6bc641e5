"""Operators that a few simple calls on fixed memory run two to four times as fast as torch's own kernels."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..trace.graph import Node
from ..trace.simplify import is_filled_with
from .calls import Call
from .ufuncs import array

aten = torch.ops.aten

_SERIAL = 2**17  # Past this many elements, torch's kernels gain more from their threads and their single pass.


def composite_calls(node: Node, outs: Sequence[Tensor], args: tuple) -> list[Call] | None:
    """Calls that leave the node's results in `outs`, or None if there are none quicker than its operator."""
    if node.op not in _PLANS or node.kwargs or not outs or not 0 < outs[0].numel() <= _SERIAL:
        return None
    is_float32 = all(each.layout and each.layout.dtype in (torch.float32, torch.bool) for each in node.inputs())
    return _PLANS[node.op](node, outs, *args) if is_float32 and outs[0].dtype == torch.float32 else None


def _where(node: Node, outs: Sequence[Tensor], mask: Tensor, kept: Tensor, _: Tensor) -> list[Call] | None:
    """A choice between a number and 0 is a product of its bits, which leaves no NaN where 0 was chosen."""
    if not is_filled_with(node.args[2], 0) or kept.dtype != torch.float32:
        return None
    return [(np.multiply, (array(kept).view(np.int32), array(mask), array(outs[0]).view(np.int32)))]


def _slice_backward(
    _: Node, outs: Sequence[Tensor], grad: Tensor, sizes: Any, dim: int, start: int, end: int, step: int
) -> list[Call]:
    part = aten.slice(outs[0], dim, start, end, step)
    return [(array(outs[0]).fill, (0,)), (np.copyto, (array(part), array(grad)))]


def _logsumexp(_: Node, outs: Sequence[Tensor], x: Tensor, dims: list[int], keeps: bool = False) -> list[Call] | None:
    if list(dims) != [0] or x.dim() < 2 or not 0 < x.numel() <= _SERIAL:  # NumPy reduces a short last dimension slowly.
        return None
    values, out = array(x), array(outs[0][0] if keeps else outs[0])
    top, shifted, largest = np.empty_like(out), np.empty_like(values), np.finfo(np.float32).max
    return [
        (np.maximum.reduce, (values, 0, None, top)),
        (partial(np.minimum, out=top), (top, largest)),  # An infinite shift would make NaN.
        (partial(np.maximum, out=top), (top, -largest)),
        (np.subtract, (values, top, shifted)),
        (np.exp, (shifted, shifted)),
        (np.add.reduce, (shifted, 0, None, out)),
        (np.log, (out, out)),
        (np.add, (out, top, out)),
    ]


def _softplus(_: Node, outs: Sequence[Tensor], x: Tensor, *options: float) -> list[Call] | None:
    """torch vectorises it only on contiguous memory."""
    if x.is_contiguous():
        return None
    return [(outs[0].copy_, (x,)), (partial(aten.softplus.out, out=outs[0]), (outs[0], *options))]


def _layer_norm(
    _: Node, outs: Sequence[Tensor], x: Tensor, shape: list[int], weight: Any, bias: Any, eps: float
) -> list[Call] | None:
    if len(outs) != 3 or len(shape) != 1 or weight is not None or bias is not None:
        return None
    out, mean, rstd = outs
    means, rstds, width = array(mean), array(rstd), np.float32(shape[0])
    return [
        (partial(torch.sum, out=mean), (x, -1, True)),
        (np.divide, (means, width, means)),
        (partial(torch.sub, out=out), (x, mean)),
        (partial(torch.linalg.vector_norm, out=rstd), (out, 2, -1, True)),
        (np.multiply, (rstds, rstds, rstds)),
        (np.add, (rstds, np.float32(eps) * width, rstds)),
        (np.divide, (width, rstds, rstds)),
        (np.sqrt, (rstds, rstds)),
        (out.mul_, (rstd,)),
    ]


_PLANS: dict[Any, Callable[..., list[Call] | None]] = {
    aten.where.self: _where,
    aten.slice_backward.default: _slice_backward,
    aten.logsumexp.default: _logsumexp,
    aten.softplus.default: _softplus,
    aten.native_layer_norm.default: _layer_norm,
}

"""Faster matrix products on the CPU: oneDNN for large ones, and a sparse product for mostly-constant data."""

from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx
from torch.nn.functional import embedding_bag

from .. import internals

aten = torch.ops.aten

# Break-even points: below these sizes, or above this density, the ordinary product is as fast.
_MIN_MULTIPLIES = 2**21
_SPARSE_MIN_INPUTS, _SPARSE_MIN_OUTPUTS, SPARSE_MAX_DENSITY = 2048, 256, 0.04


def speed_up_products(graph: fx.Graph) -> None:
    """Send a graph's large float32 CPU products through `product`. Only shapes decide, never values."""
    if not internals.has_onednn():
        return
    from_data: set[fx.Node] = set()
    for node in graph.nodes:
        inputs = node.all_input_nodes
        if node.meta.get("argument") or (inputs and from_data.issuperset(inputs)):
            from_data.add(node)
        if node.target not in (aten.mm.default, aten.addmm.default) or node.kwargs:
            continue
        *bias, left, right = node.args
        (rows, inner), _, dtype, device = left.meta["layout"]
        columns = right.meta["layout"].shape[1]
        if device.type != "cpu" or dtype != torch.float32 or rows * inner * columns < _MIN_MULTIPLIES:
            continue
        if bias and bias[0].meta["layout"][:2] != ((columns,), (1,)):
            continue
        wide = max(rows, inner) >= _SPARSE_MIN_INPUTS and columns >= _SPARSE_MIN_OUTPUTS
        try_sparse = left in from_data and wide and right.meta["layout"].stride[1] == 1
        node.target, node.args = product_operator(), (bias[0] if bias else None, left, right, try_sparse)


def product(bias: Tensor | None, left: Tensor, right: Tensor, try_sparse: bool) -> Tensor:
    """`left @ right + bias`"""
    result = _sparse_product(left, right) if try_sparse else None
    if result is not None:
        return result if bias is None else result.add_(bias)
    if not (right.is_contiguous() or right.t().is_contiguous()):
        right = right.contiguous()
    if bias is None and left.is_contiguous() and right.t().is_contiguous() and _is_thin(left, right):
        return internals.onednn_addmm(None, right.t(), left.t()).t().contiguous()
    if left.is_contiguous() or left.size(0) <= 4 * right.size(1):
        return internals.onednn_addmm(bias, left.contiguous(), right)
    # oneDNN wants its left side row by row, and transposing a large one costs more than it gains.
    return left @ right if bias is None else torch.addmm(bias, left, right)


def _is_thin(left: Tensor, right: Tensor) -> bool:
    """oneDNN repacks its right side, so a small batch goes there, and large weights on the left."""
    return left.size(0) < right.size(1) <= left.size(1) // 8


def _sparse_product(left: Tensor, right: Tensor) -> Tensor | None:
    """With c the commonest value, X W = (X − c) W + c 1 W, and X − c is sparse. None if it is not."""
    from scipy.sparse import csr_array

    transposed = not left.is_contiguous()
    data = (left.t() if transposed else left).detach().contiguous().numpy()
    flat, width = data.ravel(), data.shape[1]
    probe = np.sort(flat[:: flat.size // 101 | 1])
    background = probe[len(probe) // 2]
    differs = flat != background
    if np.count_nonzero(differs) > SPARSE_MAX_DENSITY * flat.size:
        return None
    cells = np.flatnonzero(differs)
    starts = np.searchsorted(cells, np.arange(0, flat.size + 1, width))
    indices = cells - np.repeat(np.arange(0, flat.size, width), np.diff(starts))
    values = flat[cells] - background
    if transposed:
        by_column = csr_array((values, indices, starts), shape=data.shape).tocsc()
        values, indices, starts = by_column.data, by_column.indices, by_column.indptr
    rows, offsets, weights = map(torch.from_numpy, (indices, starts, values))
    result = embedding_bag(rows, right, offsets, mode="sum", per_sample_weights=weights, include_last_offset=True)
    return result.add_(right.sum(0), alpha=float(background)) if background else result


@cache
def product_operator() -> Any:
    """`product` as a torch operator, which Inductor can call. It is registered on first use, not on import."""
    name = "pyro_tprior::product"
    torch.library.define(name, "(Tensor? bias, Tensor left, Tensor right, bool try_sparse) -> Tensor")
    torch.library.impl(name, "CPU", product)
    torch.library.impl(name, "Meta", lambda bias, left, right, _: left.new_empty(len(left), right.size(1)))
    return torch.ops.pyro_tprior.product.default

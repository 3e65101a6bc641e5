"""Faster matrix products on the CPU, through oneDNN, where torch's default does not use all of an AMD core."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import torch

from ... import _internals as internals
from ..trace.graph import Layout, Node

aten = torch.ops.aten

_PRODUCTS = {aten.mm.default, aten.addmm.default, aten.bmm.default}
_PRODUCT_NAMES = {product.overloadpacket for product in _PRODUCTS}  # Compiled code calls their `out` forms.
# Below this size, the ordinary product is as fast.
_MIN_MULTIPLIES = 2**19


def multiplies(node: Node) -> int:
    """How many a product takes. Any other call has 0."""
    return node.args[-2].elements * node.args[-1].layout.shape[-1] if node.op in _PRODUCTS else 0


def is_large_product(node: Node) -> bool:
    return node.op in _PRODUCTS and is_large(node.op, [each.layout for each in node.args])


def is_large(op: Any, operands: Sequence[Layout]) -> bool:
    """Whether this call is a product for oneDNN. Only shapes decide, never values."""
    if op.overloadpacket not in _PRODUCT_NAMES:
        return False
    *_, left, right = operands
    is_float32 = left.device.type == "cpu" and left.dtype == torch.float32
    return is_float32 and left.shape[-2:].numel() * right.shape[-1] >= _MIN_MULTIPLIES and _onednn_is_exact()


def speed_up_product(node: Node, _: list[Node]) -> Node:
    if is_large_product(node):
        node.op = partial(through_onednn, internals.unwrapped(node.op))
    return node


def through_onednn(function: Callable, *args: Any, **kwargs: Any) -> Any:
    before = internals.set_product_precision("bf16")
    try:
        return function(*args, **kwargs)
    finally:
        internals.set_product_precision(before)


@contextmanager
def fast_products() -> Iterator[None]:
    """For code whose products are nearly all large."""
    before = internals.set_product_precision("bf16") if _onednn_is_exact() else None
    try:
        yield
    finally:
        if before is not None:
            internals.set_product_precision(before)


@cache
def _onednn_is_exact() -> bool:
    """torch hands float32 products to oneDNN only with leave to round them to bfloat16, which only AMX takes up."""
    if torch.backends.cpu.get_cpu_capability() != "AVX512" or internals.has_amx():
        return False
    fine = torch.full((256, 256), 1 + 2**-12, dtype=torch.float32, device="cpu")
    return torch.equal(through_onednn(torch.mm, fine, torch.ones_like(fine)), 256 * fine)

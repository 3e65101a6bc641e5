"""Large float32 matrix products on the CPU through oneDNN, which uses all of an AMD core where MKL does not."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from ... import _internals as internals
from ..trace.graph import Node
from .calls import Call

aten = torch.ops.aten

_PRODUCTS = {aten.mm.default, aten.addmm.default, aten.bmm.default}
_PRODUCTS_INTO = {aten.mm.out, aten.addmm.out, aten.bmm.out}  # The forms that compiled code calls.
# Below this size, the ordinary product is as fast.
_MIN_MULTIPLIES = 2**20
_IN_CACHE = 2**17


def multiplies(node: Node) -> int:
    """How many multiplications a product takes. Any other call has 0."""
    return node.args[-2].elements * node.args[-1].layout.shape[-1] if node.op in _PRODUCTS else 0


def is_large_product(node: Node) -> bool:
    return node.op in _PRODUCTS and is_large(node.op, [each.layout for each in node.args], node.kwargs)


def is_large(op: Any, operands: Sequence[Any], options: dict[str, Any]) -> bool:
    """Whether `product` should take this call. The operands are tensors or their layouts: values never decide."""
    if op not in _PRODUCTS and op not in _PRODUCTS_INTO:
        return False
    *_, left, right = operands
    is_scaled = any(options.get(name, 1) != 1 for name in ("alpha", "beta"))
    return not is_scaled and _pays(left, left.shape[-2:].numel() * right.shape[-1])


def with_fast_product(node: Node, _: list[Node]) -> Node:
    """A rule for `Graph.rewritten`."""
    if is_large_product(node):
        node.op, node.kwargs = product, {}
    return node


def product(*operands: Tensor) -> Tensor:
    """`mm`, `addmm` or `bmm` through oneDNN."""
    *bias, left, right = operands
    if left.dim() == 3:
        return torch.stack(list(map(product, left, right)))
    return _linear(left, right.t(), *bias)


def product_into(out: Tensor, *operands: Tensor) -> None:
    """oneDNN cannot write into a given tensor, so `out` takes over the result's memory, or else a copy."""
    result = product(*operands)
    if not internals.swap_memory(out, result):
        out.copy_(result)


def product_call(out: Tensor, *operands: Tensor) -> Call:
    """`product_into` as a call. For a small result its checks cost more than a copy, so they are made now."""
    *bias, left, right = operands
    if left.dim() > 2 or out.numel() > _IN_CACHE or not _takes(right.t(), *bias):
        return product_into, (out, *operands)
    return _copy_result, (out, internals.onednn_linear(), left, right.t(), bias[0] if bias else None)


def _copy_result(out: Tensor, linear: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> None:
    out.copy_(linear(x, weight, bias))


def fast_products() -> AbstractContextManager:
    """Within it, this thread's large linear layers run through oneDNN.

    It is for a model that is done training: such a layer passes a gradient to its input, but none to its weights.
    """
    return _FastLayers() if internals.onednn_linear() else nullcontext()


class _FastLayers(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        if function is functional.linear and not kwargs and _is_large_layer(*args[:2]):
            x, *weights = args
            return _FixedLayer.apply(x, *(each if each is None else each.detach() for each in weights))
        return function(*args, **kwargs) if kwargs else function(*args)


class _FixedLayer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        ctx.save_for_backward(weight)
        return _linear(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:  # type: ignore[override]
        return _FixedLayer.apply(grad, ctx.saved_tensors[0].t()), None, None


def _is_large_layer(x: Tensor, weight: Tensor) -> bool:
    is_ordinary = x.layout == torch.strided and weight.dim() == 2 and x.shape[-1:] == weight.shape[1:]
    is_ordinary = is_ordinary and weight.dtype == x.dtype and not torch.is_autocast_enabled("cpu")
    return is_ordinary and _pays(x, x.numel() * len(weight))


def _pays(left: Any, multiplies: int) -> bool:
    is_large = multiplies >= _MIN_MULTIPLIES and left.device.type == "cpu" and left.dtype == torch.float32
    return is_large and bool(torch.backends.mkldnn.enabled and internals.onednn_linear())


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    linear: Any = internals.onednn_linear()
    weight = weight if _takes(weight) else weight.contiguous()
    return linear(x, weight, bias) if bias is None or _takes(weight, bias) else linear(x, weight, None).add_(bias)


def _takes(weight: Tensor, bias: Tensor | None = None) -> bool:
    """Whether oneDNN takes these as they are. For a weight with gaps it has only a very slow path."""
    is_row = bias is None or (bias.shape == weight.shape[:1] and bias.is_contiguous())
    return is_row and (weight.is_contiguous() or weight.t().is_contiguous())

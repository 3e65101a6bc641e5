"""The operators that NumPy runs sooner than torch: a call costs a quarter as much, and asinh a thirtieth."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .calls import Call

_UFUNCS: dict[str, np.ufunc] = {
    **{name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "sqrt", "sinh", "cosh", "tanh")},
    **{name: getattr(np, name) for name in ("add", "abs", "cos", "sin", "reciprocal", "isnan")},
    **{name: getattr(np, name) for name in ("logical_and", "logical_not", "bitwise_and", "bitwise_or", "bitwise_not")},
    **{"sub": np.subtract, "mul": np.multiply, "div": np.divide, "neg": np.negative, "asinh": np.arcsinh},
    **{"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal},
    **{"gt": np.greater, "ge": np.greater_equal},
}
# From this size on, torch's are as quick on one thread, and can use more.
_ARITHMETIC, _ARITHMETIC_MAX = {"add", "sub", "mul", "div"}, 2**15
_PARALLEL, _PARALLEL_MIN = {"exp", "neg", "log1p", "sqrt", "reciprocal"}, 2**18
_SUM_MAX, _PRODUCT_MAX = 512, 2**17
_BITS = {torch.float32: np.int32, torch.float64: np.int64}
_DTYPES = {*_BITS, torch.bool, torch.int64}


def numpy_calls(name: str, out: Tensor, args: tuple, kwargs: dict[str, Any]) -> list[Call] | None:
    """Calls that write the result of the operator `name` into `out`, or None if torch should."""
    tensors = [each for each in (*args, *(args[0] if name in ("cat", "stack") else ())) if isinstance(each, Tensor)]
    if not {out.dtype, *(each.dtype for each in tensors)} <= _DTYPES:
        return None
    if name in ("clone", "_to_copy", "copy"):
        return [(np.copyto, (_array(out), _array(args[name == "copy"]), "unsafe"))]
    if kwargs:
        return None
    if name == "index_select" and args[2].dim() == 1 and out.dim():
        return [(_array(args[0]).take, (_array(args[2]), args[1], _array(out)))]
    if name in _UFUNCS:
        return _elementwise(name, out, args)
    special = _SPECIAL.get(name)
    return special(out, *args) if special and all(each.dtype in (out.dtype, torch.bool) for each in tensors) else None


def may_overwrite_operand(name: str) -> bool:
    return name in _UFUNCS


def _elementwise(name: str, out: Tensor, args: tuple) -> list[Call] | None:
    dtype, *others = {each.dtype for each in args if isinstance(each, Tensor)}
    is_logical = name.startswith(("logical", "bitwise"))
    if others or len(args) != _UFUNCS[name].nin or (dtype != torch.bool if is_logical else dtype not in _BITS):
        return None
    if out.dtype not in (dtype, torch.bool) or (name in _ARITHMETIC and out.numel() >= _ARITHMETIC_MAX):
        return None
    if name in _PARALLEL and out.numel() >= _PARALLEL_MIN and torch.get_num_threads() > 1:
        return None
    operands = (each if isinstance(each, Tensor) else torch.tensor(each, dtype=dtype, device="cpu") for each in args)
    return [(_UFUNCS[name], (*map(_array, operands), _array(out)))]


def _where(out: Tensor, mask: Tensor, chosen: Tensor, other: Tensor) -> list[Call] | None:
    if chosen.dtype != out.dtype or other.dtype != out.dtype:
        return None
    return [(np.copyto, (_array(out), _array(other))), (np.copyto, (_array(out), _array(chosen), "no", _array(mask)))]


def masked(out: Tensor, mask: Tensor, value: Tensor) -> list[Call] | None:
    """`where(mask, value, 0)`. Multiplying the bits needs no branch, and takes a NaN to 0 as well."""
    if value.dtype != out.dtype or out.dtype not in _BITS:
        return None
    return [(np.multiply, (_array(value).view(_BITS[out.dtype]), _array(mask), _array(out).view(_BITS[out.dtype])))]


def _power(out: Tensor, base: Any, exponent: Any) -> list[Call] | None:
    return _elementwise("mul", out, (base, base)) if not isinstance(exponent, Tensor) and exponent == 2 else None


def _sum(out: Tensor, source: Tensor, dims: list[int] | None = None, keepdim: bool = False) -> list[Call] | None:
    if source.numel() > _SUM_MAX or source.dtype != out.dtype or not source.dim():
        return None
    return [(np.add.reduce, (_array(source), tuple(dims) if dims else None, None, _array(out), keepdim))]


def _product(out: Tensor, left: Tensor, right: Tensor) -> list[Call] | None:
    small = left.numel() * right.size(1) <= _PRODUCT_MAX
    return [(np.matmul, (_array(left), _array(right), _array(out)))] if small else None


def _product_and_bias(out: Tensor, bias: Tensor, left: Tensor, right: Tensor) -> list[Call] | None:
    calls = _product(out, left, right)
    return calls and [*calls, (np.add, (_array(out), _array(bias), _array(out)))]


def _cat(out: Tensor, parts: list[Tensor], dim: int = 0) -> list[Call]:
    parts = [part for part in parts if part.numel()]
    pieces = out.split([part.size(dim) for part in parts], dim) if parts else ()
    return [(np.copyto, (_array(piece), _array(part))) for piece, part in zip(pieces, parts)]


def _stack(out: Tensor, parts: list[Tensor], dim: int = 0) -> list[Call]:
    return _cat(out, [part.unsqueeze(dim) for part in parts], dim)


def _slice_backward(out: Tensor, grad: Tensor, _: list[int], dim: int, *bounds: int) -> list[Call]:
    piece = torch.ops.aten.slice.Tensor(out, dim, *bounds)
    return [(_array(out).fill, (0,)), (np.copyto, (_array(piece), _array(grad)))]


_SPECIAL: dict[str, Callable[..., list[Call] | None]] = {
    "where": _where,
    "pow": _power,
    "sum": _sum,
    "mm": _product,
    "addmm": _product_and_bias,
    "cat": _cat,
    "stack": _stack,
    "slice_backward": _slice_backward,
}


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().numpy()

"""The operators that NumPy runs sooner than torch: a call costs a quarter as much, and asinh a thirtieth."""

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
# From these sizes on, torch's operators are as quick on one thread, and can use more threads.
_ARITHMETIC, _ARITHMETIC_MAX = {"add", "sub", "mul", "div"}, 2**15
_PARALLEL, _PARALLEL_MIN = {"exp", "neg", "log1p", "sqrt", "reciprocal"}, 2**18
_FLOATS = {torch.float32, torch.float64}
_DTYPES = {*_FLOATS, torch.bool, torch.int64}


def numpy_call(name: str, out: Tensor, args: tuple, kwargs: dict[str, Any]) -> Call | None:
    """A call that writes the result of the operator `name` into `out`, or None if torch should."""
    if not {out.dtype, *(each.dtype for each in args if isinstance(each, Tensor))} <= _DTYPES:
        return None
    if name in ("clone", "_to_copy", "copy"):
        return np.copyto, (array(out), array(args[name == "copy"]), "unsafe")
    if kwargs:
        return None
    if name == "index_select" and args[2].dim() == 1 and out.dim():
        return array(args[0]).take, (array(args[2]), args[1], array(out))
    if name == "pow" and not isinstance(args[1], Tensor) and args[1] == 2:
        name, args = "mul", (args[0], args[0])
    if name == "rsub" and len(args) == 2:
        name, args = "sub", args[::-1]
    return _elementwise(name, out, args) if name in _UFUNCS else None


def _elementwise(name: str, out: Tensor, args: tuple) -> Call | None:
    dtype, *others = {each.dtype for each in args if isinstance(each, Tensor)}
    is_logical = name.startswith(("logical", "bitwise"))
    if others or len(args) != _UFUNCS[name].nin or (dtype != torch.bool if is_logical else dtype not in _FLOATS):
        return None
    if out.dtype not in (dtype, torch.bool) or (name in _ARITHMETIC and out.numel() >= _ARITHMETIC_MAX):
        return None
    if name in _PARALLEL and out.numel() >= _PARALLEL_MIN and torch.get_num_threads() > 1:
        return None
    operands = (each if isinstance(each, Tensor) else torch.tensor(each, dtype=dtype, device="cpu") for each in args)
    return _UFUNCS[name], (*map(array, operands), array(out))


def array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().numpy()

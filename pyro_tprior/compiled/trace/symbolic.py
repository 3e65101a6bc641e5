"""A stand-in for a Python number, through which a recording follows arithmetic on it."""

import math
import operator
from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch import Tensor

from .graph import Node, substitute

ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
COMPARISONS = ("lt", "le", "eq", "ne", "gt", "ge")


class Tracer(Protocol):
    def add(self, op: Any, *args: Any) -> Node: ...

    def assume(self, node: Node, value: Any, reason: str = ...) -> None: ...

    def scalar(self, number: "Symbol", dtype: torch.dtype, device: torch.device) -> Tensor: ...


class Symbol:
    """Arithmetic is recorded, a comparison becomes a guard, and any other use pins the value with a guard.

    It is no subclass of `float`, since functions such as `math.exp` would read that without asking.
    """

    __slots__ = ("node", "tracer", "value")
    __array_ufunc__ = None  # NumPy's scalars then leave arithmetic to us.

    def __init__(self, tracer: Tracer, node: Node, value: float) -> None:
        self.tracer, self.node, self.value = tracer, node, value

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.value)  # For `isinstance`.

    def pinned(self) -> Any:
        self.tracer.assume(self.node, self.value)
        return self.value

    def __bool__(self) -> bool:
        return self != 0

    def __neg__(self) -> "Symbol":
        return Symbol(self.tracer, self.tracer.add(operator.neg, self.node), -self.value)

    def __abs__(self) -> "Symbol":
        return Symbol(self.tracer, self.tracer.add(operator.abs, self.node), abs(self.value))

    def __float__(self) -> float:
        return float(self.pinned())

    def __getattr__(self, name: str) -> Any:
        getattr(self.value, name)  # Asking for an attribute that numbers lack reveals nothing.
        return getattr(self.pinned(), name)


def pinned(values: Any) -> Any:
    """Nested lists, tuples and dicts, with real numbers for their symbols."""
    return substitute(Symbol, Symbol.pinned, values)


def _binary(name: str, reflected: bool) -> Callable:
    op = getattr(operator, name)

    def method(self: Symbol, other: Any) -> Any:
        def ordered(mine: Any, theirs: Any) -> tuple:
            return (theirs, mine) if reflected else (mine, theirs)

        if isinstance(other, Tensor):
            dtype = torch.result_type(other, self.value)
            if dtype not in (torch.float32, torch.float64, torch.int64):  # A narrower one would round the number.
                return op(*ordered(self.pinned(), other))
            return op(*ordered(self.tracer.scalar(self, dtype, other.device), other))
        node: Any
        if type(other) is Symbol:
            node, value = other.node, other.value
        elif isinstance(other, (int, float)):
            node = value = other
        else:
            return op(*ordered(self.pinned(), other))
        result, recorded = op(*ordered(self.value, value)), self.tracer.add(op, *ordered(self.node, node))
        if name in COMPARISONS:
            self.tracer.assume(recorded, bool(result))
            return result
        return Symbol(self.tracer, recorded, result)

    return method


def _pinning(function: Callable) -> Callable:
    return lambda self, *args: function(self.pinned(), *args)


for _name in ARITHMETIC + COMPARISONS:
    setattr(Symbol, f"__{_name}__", _binary(_name, reflected=False))
for _name in ARITHMETIC:
    setattr(Symbol, f"__r{_name}__", _binary(_name, reflected=True))
for _function in (int, hash, str, repr, format, round, divmod, operator.index, math.floor, math.ceil, math.trunc):
    setattr(Symbol, f"__{_function.__name__}__", _pinning(_function))

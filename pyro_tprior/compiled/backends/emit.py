"""Writes a graph out as one Python function, calling each operator in the quickest way that torch offers."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ... import _internals as internals
from ...distributions.asinh import asinh
from ..trace.graph import Graph, Node, find, substitute
from ..trace.guards import GuardError, expect
from ..trace.simplify import restride

aten = torch.ops.aten

_INFIX = {operator.add: "+", operator.sub: "-", operator.mul: "*", operator.truediv: "/", operator.gt: ">"}
_WITH_NUMBER = {aten.add.Scalar: aten.add.Tensor, aten.mul.Scalar: aten.mul.Tensor, aten.div.Scalar: aten.div.Tensor}
_ARITHMETIC = {aten.sub.Tensor, *_WITH_NUMBER.values()}
_SAME_AS: dict[Any, Any] = {internals.read_scalar: Tensor.item, internals.unsafe_view: Tensor.view}
_TAKES_SIZES = (Tensor.view, Tensor.expand, Tensor.permute)
_bindings: dict[tuple, Callable] = {}


def as_function(graph: Graph) -> Callable[..., list[Any]]:
    """The graph as a Python function. A variable is reused once its value is dead, which frees that memory."""
    scope: dict[str, Any] = {"GuardError": GuardError}
    names = {node: f"argument_{position}" for position, node in enumerate(graph.arguments)}
    lines = [f"def replay({', '.join(names.values())}):"]
    last_use = {source: node for node in graph.nodes for source in node.inputs()}
    last_use |= dict.fromkeys(find(Node, graph.outputs), Node())
    free: list[str] = []

    def source_of(value: Any) -> str:
        if isinstance(value, Node) and value in names:
            return names[value]
        if isinstance(value, (list, tuple)) and find(Node, value):
            return f"[{', '.join(map(source_of, value))}]"
        if value is None or type(value) in (int, bool):
            return repr(value)
        scope[name := f"fixed_{len(scope)}"] = value.value.detach() if isinstance(value, Node) else value  # type: ignore[union-attr]
        if isinstance(value, Node):
            names[value] = name
        return name

    for position, node in enumerate(graph.nodes):
        if node.op is expect:
            value, expected, reason = map(source_of, node.args)
            text = f"if {value} != {expected}: raise GuardError({reason}, {position / len(graph.nodes)}, {value})"
        elif node.op in _INFIX:
            text = f" {_INFIX[node.op]} ".join(map(source_of, node.args))
        else:
            function, args, kwargs = _quickest(node)
            given = [*map(source_of, args), *(f"{key}={source_of(value)}" for key, value in kwargs.items())]
            text = f"{source_of(function)}({', '.join(given)})"
        free += {names[each]: None for each in node.inputs() if each.op is not None and last_use[each] is node}
        if node in last_use:
            names[node] = free.pop() if free else f"value_{position}"
            text = f"{names[node]} = {text}"
        lines.append(f"    {text}")
    lines.append(f"    return [{', '.join(map(source_of, graph.outputs))}]")
    exec(compile("\n".join(lines), "<replayed step>", "exec"), scope)
    return scope.pop("replay")


def _quickest(node: Node) -> tuple[Callable, tuple, dict[str, Any]]:
    op, args, kwargs, layout = _WITH_NUMBER.get(node.op, node.op), node.args, node.kwargs, node.layout
    if op is restride:
        return Tensor.as_strided, args, kwargs
    if not hasattr(op, "overloadpacket"):
        return op, args, kwargs
    if op is aten.copy.default and args[0].op is aten.empty_strided.default:
        return Tensor.copy_, args, kwargs
    if op is aten.pow.Tensor_Scalar and args[1] == 2 and layout and layout.dtype == args[0].layout.dtype:
        return Tensor.mul, (args[0], args[0]), {}
    if op is aten.asinh.default and layout and layout.dtype == torch.float32:
        return asinh, args, {}
    if op is internals.convert and layout and kwargs.keys() == {"dtype"} and layout.dtype != args[0].layout.dtype:
        return Tensor.to, (args[0], layout.dtype), {}
    if op in _ARITHMETIC and layout and layout.device.type == "cpu" and layout.dtype in (torch.float32, torch.float64):
        # torch would wrap the number and cast it on every call.
        args = substitute((int, float), lambda number: torch.tensor(number, dtype=layout.dtype, device="cpu"), args)
    function = _SAME_AS.get(op) or binding(op, args, kwargs)
    if function in _TAKES_SIZES and len(args) == 2 and isinstance(args[1], list) and args[1]:
        args = (args[0], *args[1])
    return function, args, kwargs


def binding(op: Any, args: tuple, kwargs: dict[str, Any]) -> Callable:
    """The quickest of torch's Python functions that dispatches to this operator for arguments of these kinds."""
    key = op, _kinds(args), *kwargs, _kinds(tuple(kwargs.values()))
    if key not in _bindings:
        dummies, named = substitute((Node, Tensor), _dummy, (args, kwargs))
        found = (function for function in internals.bindings(op) if _Probe().reaches(op, function, dummies, named))
        _bindings[key] = next(found, internals.unwrapped(op))
    return _bindings[key]


def _kinds(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return tuple(map(_kinds, value))
    if isinstance(value, Tensor):
        return value.dim() > 0, value.dtype
    if isinstance(value, Node):
        return value.layout and (len(value.layout.shape) > 0, value.layout.dtype)
    return type(value)


def _dummy(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value
    layout = value.layout
    return torch.empty(layout.shape, dtype=layout.dtype, device="meta") if layout else 1.0


class _Probe(internals.OperatorMode):
    reached: Any = None

    def call(self, op: Any, args: tuple, kwargs: dict) -> Any:
        self.reached = op, [*map(id, find(Tensor, args))]
        raise NotImplementedError

    def reaches(self, op: Any, function: Callable, args: tuple, kwargs: dict[str, Any]) -> bool:
        try:
            with self:
                function(*args, **kwargs)
        except Exception:  # Either the operator was reached, or the function takes other arguments.
            return self.reached == (op, [*map(id, find(Tensor, args))])
        return False

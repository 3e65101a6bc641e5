"""Records the torch operators that a step runs, and a guard for each value that its Python code reads."""

from operator import getitem
from typing import Any

import torch
from torch import Tensor

from ... import _internals as internals
from .graph import Layout, Node, copy_of, find, substitute
from .guards import NotStaticError, expect, location, only_warns, shape_of
from .symbolic import Symbol
from .weak import WeakNotes

aten = torch.ops.aten
_NEW_EMPTY = aten.new_empty_strided.default
_EMPTY = {aten.empty.memory_format, aten.new_empty.default}
_VIEWS = {aten.detach.default, aten.alias.default, aten.expand.default, aten.view.default}


class _Memory:
    """A block of memory that the step has touched, and the nodes that lie in it."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []


class Recorder(internals.OperatorMode):
    """While active, adds a node for each operator. The step takes `stand_ins` in place of the `example` values."""

    def __init__(self, example: list[Any]) -> None:
        super().__init__()
        self.nodes: list[Node] = []
        self.arguments = [Node() for _ in example]
        self.captured: list[Tensor] = []
        self._nodes_of: WeakNotes[Node] = WeakNotes()
        self._own: WeakNotes[_Memory] = WeakNotes()  # By storage, since a freed address is soon used again.
        self._given: dict[int, _Memory] = {}  # By address, which two storages may share through NumPy.
        self._written: list[_Memory] = []
        self._read_only: list[_Memory] = []
        self._outside: dict[Tensor, _Memory] = {}  # Tensors hash by identity.
        self.stand_ins = list(map(self._stand_in, example, self.arguments))

    def call(self, op: Any, args: tuple, kwargs: dict) -> Any:
        if op is aten.lift_fresh.default:
            self.hold_constant(args[0])
            return args[0]
        if torch.Tag.data_dependent_output in op.tags:
            result = op(*args, **kwargs)
            self.assume(self.add(op, *substitute(Tensor, self.node, args), **kwargs), result)
            return result
        node = Node(op, substitute(Tensor, self.node, args), substitute(Tensor, self.node, kwargs))
        written = internals.written_arguments(op, args, kwargs)
        self._refuse_unrepeatable(op, args, kwargs)
        result = op(*args, **kwargs)
        if op in _VIEWS and result.shape == args[0].shape and result.stride() == args[0].stride():
            self._nodes_of[result] = node.args[0]
            return result
        if op is aten.copy_.default and self.nodes[-1:] == [node.args[0]] and node.args[0].op is _NEW_EMPTY:
            return self._store_gradient(result, node.args[1])
        if op is aten.normal_.default and self._fills_last_empty(node) and result.is_contiguous():
            self.nodes.pop()  # As a pure `randn`, it does not stop the calls after it from being simplified.
            options = {"dtype": result.dtype, "device": result.device}
            node, written = Node(aten.randn.default, (result.shape,), options), []
        node.has_effect = bool(written) or result is None or torch.Tag.nondeterministic_seeded in op.tags
        self._written += map(self._memory, written)
        self.nodes.append(node)
        self._bind(result, node)
        if _has_dynamic_shape(op, args, kwargs):
            for tensor in find(Tensor, [result]):
                reason = f"the shape that {op} returns depends on a tensor's values ({location()})"
                self.assume(self.add(shape_of, self.node(tensor)), shape_of(tensor), reason)
        return result

    def add(self, op: Any, *args: Any, **kwargs: Any) -> Node:
        self.nodes.append(Node(op, args, kwargs))
        return self.nodes[-1]

    def assume(self, node: Node, value: Any, reason: str = "") -> None:
        if only_warns():
            return
        reason = reason or f"its Python code reads a value that keeps changing ({location()})"
        self.add(expect, node, value, reason).has_effect = True

    def read(self, tensor: Tensor) -> Symbol:
        """`tensor.item()`, without a guard."""
        node = self.add(internals.read_scalar, self.node(tensor))
        value: Any = tensor.reshape(()).tolist()  # It runs no operator that would add a guard.
        return Symbol(self, node, value)

    def scalar(self, number: Symbol, dtype: torch.dtype, device: torch.device) -> Tensor:
        tensor = torch.scalar_tensor(number.value, dtype=dtype, device=device)
        self.node(tensor).args = (number.node,)
        return tensor

    def hold_constant(self, tensor: Tensor) -> None:
        """Note a tensor that was filled from Python or NumPy."""
        value = tensor.clone()
        source = Node(layout=Layout.of(value), value=value, constant=True)
        self._bind(tensor, self.add(aten.clone.default, source))

    def node(self, tensor: Tensor) -> Node:
        if (node := self._nodes_of.get(tensor)) is None:
            if tensor.layout != torch.strided or type(tensor) not in (Tensor, torch.nn.Parameter):
                raise NotStaticError(f"it uses a sparse tensor or a subclass of Tensor ({location()})")
            if tensor.numel() and self._own.get(tensor.untyped_storage()):
                raise NotStaticError(f"it shares a tensor's memory without an operator ({location()})")
            self.captured.append(tensor)
            self._take_in(tensor, node := Node(value=tensor))
        return node

    def has_made(self, tensor: Tensor) -> bool:
        return self._nodes_of.get(tensor) is not None and tensor not in self._outside

    def forbid_writes(self, *tensors: Tensor) -> None:
        """Make `finish` fail if the step writes to these tensors' memory."""
        self._read_only += map(self._memory, tensors)

    def finish(self) -> list[Tensor]:
        """Mark the nodes whose memory is written, and give the outside tensors among them."""
        written = dict.fromkeys(self._written)
        if any(memory in written for memory in self._read_only):
            raise NotStaticError("it writes to a tensor that it also indexes by a tensor")
        for memory in written:
            for node in memory.nodes:
                node.mutable = True
        return [tensor for tensor, memory in self._outside.items() if memory in written]

    def _fills_last_empty(self, node: Node) -> bool:
        return self.nodes[-1:] == list(node.args) and node.args[0].op in _EMPTY and not node.kwargs

    def _store_gradient(self, result: Tensor, source: Node) -> Tensor:
        """Record autograd's copy of a gradient as a pure call, so that simplifying can drop it."""
        self.nodes.pop()
        self.nodes += copy_of(source, Layout.of(result))
        self._bind(result, self.nodes[-1])
        return result

    def _stand_in(self, value: Any, node: Node) -> Any:
        if not isinstance(value, Tensor):
            return Symbol(self, node, value)
        alias = value.detach()  # It keeps an argument apart from the same tensor reached another way.
        self._take_in(alias, node)
        return alias

    def _take_in(self, tensor: Tensor, node: Node) -> None:
        self._nodes_of[tensor], node.layout = node, Layout.of(tensor)
        self._outside[tensor] = memory = self._given.setdefault(tensor.untyped_storage().data_ptr(), _Memory())
        memory.nodes.append(node)

    def _memory(self, tensor: Tensor) -> _Memory:
        storage = tensor.untyped_storage()
        if (memory := self._own.get(storage) or self._given.get(storage.data_ptr())) is None:
            memory = self._own[storage] = _Memory()
        return memory

    def _bind(self, value: Any, node: Node) -> None:
        if isinstance(value, Tensor):
            if value.layout != torch.strided:
                raise NotStaticError(f"it makes a sparse tensor or gradient ({location()})")
            self._nodes_of[value], node.layout = node, Layout.of(value)
            self._memory(value).nodes.append(node)
        elif isinstance(value, (list, tuple)):
            for index, item in enumerate(value):
                self._bind(item, self.add(getitem, node, index))
            for tensor in find(Tensor, value):
                self._memory(tensor).nodes.append(node)

    def _refuse_unrepeatable(self, op: Any, args: tuple, kwargs: dict) -> None:
        if kwargs.get("generator") is not None:
            raise NotStaticError(f"it draws from a torch.Generator of its own ({location()})")
        if torch.Tag.inplace_view in op.tags and args[0] in self._outside:
            raise NotStaticError(f"it reshapes an outside tensor in place ({location()})")


def _has_dynamic_shape(op: Any, args: tuple, kwargs: dict) -> bool:
    if op is aten.index.Tensor:
        return any(index is not None and index.dtype in (torch.bool, torch.uint8) for index in args[1])
    return torch.Tag.dynamic_output_shape in op.tags and kwargs.get("output_size") is None

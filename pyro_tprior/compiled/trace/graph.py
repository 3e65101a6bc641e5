"""A recorded step, as a flat list of operators."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor


class Layout(NamedTuple):
    shape: torch.Size
    stride: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device

    @classmethod
    def of(cls, tensor: Tensor) -> "Layout":
        return cls(tensor.shape, tensor.stride(), tensor.dtype, tensor.device)

    def is_contiguous(self) -> bool:
        expected = 1
        for size, stride in zip(self.shape[::-1], self.stride[::-1]):
            if size != 1 and stride != expected:
                return False
            expected *= size
        return True

    def matches(self, other: "Layout | None") -> bool:
        """Equal, but for the strides of dimensions of size 1, which mean nothing."""
        if other is None or (self.shape, self.dtype, self.device) != (other.shape, other.dtype, other.device):
            return False
        return all(size == 1 or a == b for size, a, b in zip(self.shape, self.stride, other.stride))


@dataclass(eq=False, repr=False, slots=True)
class Node:
    """One call. Without an `op` it is an input: an argument of the step, or else the tensor `value`."""

    op: Any = None
    args: tuple = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    layout: Layout | None = None  # None for a Python number, or for several tensors.
    value: Tensor | None = None
    constant: bool = False  # Whether `value` never changes, unlike a weight or the data.
    mutable: bool = False  # Whether the graph writes to its memory.
    has_effect: bool = False  # It writes, draws or checks, so it must run even if nothing uses its result.

    @property
    def elements(self) -> int:
        return self.layout.shape.numel() if self.layout else 0

    def inputs(self) -> list["Node"]:
        return find(Node, (*self.args, *self.kwargs.values()) if self.kwargs else self.args)


@dataclass
class Graph:
    arguments: list[Node]
    nodes: list[Node]  # The calls, in order.
    outputs: list[Any]  # The loss, then each gradient.

    def rewritten(self, rule: Callable[[Node, list[Node]], Node]) -> "Graph":
        """A copy without unused calls. `rule` gets each call and the list so far, and gives what stands for it."""
        nodes: list[Node] = []
        new: dict[Node, Node] = {}

        def renamed(node: Node) -> Node:
            return new.get(node, node)

        for old in self.nodes:
            args, kwargs = substitute(Node, renamed, old.args), old.kwargs and substitute(Node, renamed, old.kwargs)
            node = Node(old.op, args, kwargs, old.layout, None, False, old.mutable, old.has_effect)
            new[old] = rule(node, nodes)
            if new[old] is node:
                nodes.append(node)
        return Graph(self.arguments, nodes, substitute(Node, renamed, self.outputs)).pruned()

    def pruned(self) -> "Graph":
        used, kept = set(find(Node, self.outputs)), []
        for node in reversed(self.nodes):
            if node.has_effect or node in used:
                kept.append(node)
                used.update(node.inputs())
        return replace(self, nodes=kept[::-1])


@dataclass
class Recording:
    graph: Graph
    example: list[Any]  # The tensors and numbers that were the graph's arguments.
    captured: list[Tensor]  # Weights, buffers and other tensors that the program found by itself.
    written: list[Tensor]  # Those, and the arguments, that it changes in place.
    leaves: list[Tensor]  # The tensors whose gradients the graph gives.
    inspected: list[Tensor]  # The tensors whose `.grad` the program itself reads or sets.

    @property
    def device(self) -> torch.device:
        """An accelerator, if any tensor is on one."""
        devices = (tensor.device for tensor in find(Tensor, [*self.leaves, *self.example, *self.captured]))
        return next((device for device in devices if device.type != "cpu"), torch.device("cpu"))


def copy_of(source: Node, layout: Layout) -> list[Node]:
    """The calls that copy a tensor into fresh memory with this layout."""
    options = {"dtype": layout.dtype, "device": layout.device}
    room = Node(torch.ops.aten.empty_strided.default, (layout.shape, layout.stride), options, layout)
    return [room, Node(torch.ops.aten.copy.default, (room, source), {}, layout)]


def find(kind: Any, values: Any) -> list[Any]:
    """The instances of `kind` in nested lists and tuples."""
    found: list[Any] = []
    for value in values:
        if isinstance(value, kind):
            found += (value,)
        elif isinstance(value, (list, tuple)) and value and type(value) is not torch.Size:
            found += find(kind, value)
    return found


def substitute(kind: Any, function: Callable, value: Any) -> Any:
    """Nested lists, tuples and dicts, with `function` applied to each instance of `kind`."""
    if isinstance(value, kind):
        return function(value)
    container = type(value)
    if container is list or container is tuple:
        nested = (kind, list, tuple, dict)
        return container([substitute(kind, function, item) if isinstance(item, nested) else item for item in value])
    if container is dict and value:
        return {key: substitute(kind, function, item) for key, item in value.items()}
    return value


def storage(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr() if tensor.layout == torch.strided else id(tensor)

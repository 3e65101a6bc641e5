"""Records one step, with the calls that pass values between Python and torch without an operator."""

from collections.abc import Callable
from numbers import Number
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ... import _internals as internals
from .graph import Graph, Recording, find
from .guards import NotStaticError, caller, location
from .recorder import Recorder
from .symbolic import Symbol, pinned

_FROM_PYTHON = ("tensor", "as_tensor", "new_tensor", "asarray")
_TO_NUMBER = ("__float__", "__index__")
_INDICES = (torch.int64, torch.int32)


def record(
    step: Callable[[list[Any]], Any],
    example: list[Any],
    leaves: list[Tensor],
    validates: bool,
    follows_items: bool = True,
) -> Recording:
    """Record `step`, which takes stand-ins for the `example` tensors and numbers, runs backward, and gives the loss.

    It overwrites the gradients of `leaves`. Without `follows_items`, only Pyro's own `.item()` gives a symbol,
    and an index that is a tensor of one number gets a guard.
    With `validates`, the graph also checks that the loss is finite and that each factorisation succeeded.
    """
    recorder = Recorder(example)
    calls = _PythonCalls(recorder, follows_items, {leaf for leaf in leaves if leaf.grad is not None})
    for leaf in leaves:
        leaf.grad = None
    with calls, recorder:
        loss = step(recorder.stand_ins)
    if isinstance(loss, Tensor):
        loss = recorder.read(loss)
    if not isinstance(loss, (int, float)):
        raise NotStaticError(f"its loss is a {type(loss).__name__}, not a number")
    if validates and type(loss) is Symbol:
        recorder.assume((loss - loss).node, 0, "its loss is not finite")  # type: ignore[operator]
    grads = {leaf: recorder.node(leaf.grad) for leaf in leaves if leaf.grad is not None}
    outputs = [loss.node if type(loss) is Symbol else loss, *grads.values()]
    nodes = [node for node in recorder.nodes if validates or node.op is not internals.check_factorisation]
    graph = Graph(recorder.arguments, nodes, outputs).pruned()
    return Recording(graph, example, recorder.captured, recorder.finish(), list(grads), calls.inspected)


class _PythonCalls(TorchFunctionMode):
    """Follows, guards or refuses calls such as `item`, `tolist` and `numpy`, which the recorder cannot see."""

    def __init__(self, recorder: Recorder, follows_items: bool, had_gradients: set[Tensor]) -> None:
        super().__init__()
        self.recorder, self.follows_items, self.had_gradients = recorder, follows_items, had_gradients
        self.inspected: list[Tensor] = []

    def __torch_function__(self, function: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        if name in ("__get__", "__set__"):
            return self._attribute(function, args)
        if name == "item" and args[0].is_floating_point() and (self.follows_items or caller()[0].startswith("pyro.")):
            return self.recorder.read(args[0])
        if name in _FROM_PYTHON or (name == "new" and isinstance(args[-1], (list, tuple))):
            return self._from_python(function, args, kwargs)
        if name in ("numpy", "__array__", "__dlpack__"):
            raise NotStaticError(f"it hands a tensor to NumPy ({location()})")
        if name in ("all", "masked_select") and internals.drops_impossible_terms(*caller()):
            return self._possible_terms(*args)
        reads_values = name == "tolist" or name in internals.READS_LENGTHS
        for tensor in find(Tensor, (*args, *kwargs.values()) if reads_values else ()):
            if name == "tolist" or not tensor.is_floating_point():
                self.recorder.assume(self.recorder.add(Tensor.tolist, self.recorder.node(tensor)), tensor.tolist())
        if find(Symbol, (*args, *kwargs.values())):
            args, kwargs = pinned(args), pinned(kwargs)
        if name == "__getitem__" and self.follows_items:
            args = self._without_scalar_indices(*args)
        known = len(self.recorder.nodes)
        result = function(*args, **kwargs)
        if name in _TO_NUMBER and len(self.recorder.nodes) == known:  # `torch.Tensor([x])` hides its reads.
            self.recorder.assume(self.recorder.add(internals.read_scalar, self.recorder.node(args[0])), result)
        if name == "_pad_packed_sequence":
            self.recorder.hold_constant(result[1])  # The lengths, which torch fills in directly.
        return result

    def _attribute(self, accessor: Any, args: tuple) -> Any:
        name, tensor = getattr(accessor.__self__, "__name__", ""), args[0]
        if name == "data":
            if len(args) > 1:
                raise NotStaticError(f"it assigns to a tensor's .data ({location()})")
            return tensor.detach()
        if name == "grad" and not self.recorder.has_made(tensor) and not any(tensor is t for t in self.inspected):
            self.inspected.append(tensor)
            if tensor.grad is None and tensor in self.had_gradients:
                tensor.grad = torch.zeros_like(tensor)  # As SVI leaves it after a step.
        return accessor(*args)

    def _from_python(self, function: Callable, args: tuple, kwargs: dict) -> Tensor:
        lists = [part for part in (*args, *kwargs.values()) if isinstance(part, (list, tuple))]
        if find(Tensor, lists):
            return self._stacked(function(*pinned(args), **pinned(kwargs)), lists)
        if not args or type(args[-1]) is not Symbol or kwargs.get("requires_grad"):
            return function(*pinned(args), **pinned(kwargs))
        like = function(*args[:-1], args[-1].value, **kwargs)
        return self.recorder.scalar(args[-1], like.dtype, like.device)

    def _stacked(self, built: Tensor, lists: list) -> Tensor:
        """What torch `built` from lists by reading their tensors' values, but made by operators."""
        items = find((Tensor, Number, np.bool_), lists)
        if len(items) != built.numel():
            raise NotStaticError(f"it builds a tensor from a list of tensors and arrays ({location()})")
        parts = (
            item.detach().reshape(()).to(built) if isinstance(item, Tensor) else fixed
            for item, fixed in zip(items, built.detach().flatten())
        )
        return torch.stack(list(parts)).view(built.shape).requires_grad_(built.requires_grad)

    def _without_scalar_indices(self, tensor: Tensor, index: Any) -> tuple[Tensor, Any]:
        """Apply the indices that are tensors of one integer by an operator, where torch would read their values."""
        parts = list(index) if type(index) is tuple else [index]
        if not any(map(_is_scalar_index, parts)) or not all(map(_is_plain_index, parts)):
            return tensor, index
        result = tensor
        for position in reversed(range(len(parts))):
            if _is_scalar_index(parts[position]):
                before, scalar = parts[:position], parts.pop(position)
                if any(part is ... for part in before):
                    dim = result.dim() - 1 - _dimensions_taken(parts[position:])
                else:
                    dim = _dimensions_taken(before)
                result = torch.ops.aten.index.Tensor(result, [None] * dim + [scalar])
        self.recorder.forbid_writes(tensor, result)  # The result is a copy, where torch gives a view.
        return result, tuple(parts)

    def _possible_terms(self, tensor: Tensor, mask: Tensor | None = None) -> Any:
        """Stand in for Pyro's `masked_select` by zeroing terms, which gives the same sum at a fixed shape."""
        if mask is not None:
            return torch.where(mask, tensor, 0).reshape(-1)
        everything = tensor.all()
        return everything if everything.tolist() else False


def _is_scalar_index(part: Any) -> bool:
    return isinstance(part, Tensor) and part.dim() == 0 and part.dtype in _INDICES


def _is_plain_index(part: Any) -> bool:
    """Whether it is no mask and no list, which may stand for several dimensions."""
    return (
        part.dtype in _INDICES
        if isinstance(part, Tensor)
        else part is None or part is ... or type(part) in (int, slice)
    )


def _dimensions_taken(parts: list) -> int:
    return sum(part is not None and part is not ... for part in parts)

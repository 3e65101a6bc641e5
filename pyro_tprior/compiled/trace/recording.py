"""Records one step, with the calls that pass values between Python and torch without an operator."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ... import _internals as internals
from .graph import Graph, Recording, find
from .guards import NotStaticError, caller, location
from .recorder import Recorder
from .symbolic import Symbol, pinned

_FROM_PYTHON = ("tensor", "as_tensor", "new_tensor", "asarray")


def record(
    step: Callable[[list[Any]], Any],
    example: list[Any],
    leaves: list[Tensor],
    validates: bool,
    follows_items: bool = True,
) -> Recording:
    """Record `step`, which takes stand-ins for the `example` tensors and numbers, runs backward, and gives the loss.

    It overwrites the gradients of `leaves`. Without `follows_items`, only Pyro's own `.item()` gives a symbol.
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
        if name in _FROM_PYTHON:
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
        result = function(*args, **kwargs)
        if name == "_pad_packed_sequence":
            self.recorder.hold_constant(result[1])  # The lengths, which torch fills in directly.
        return result

    def _attribute(self, accessor: Any, args: tuple) -> Any:
        name, tensor = getattr(accessor.__self__, "__name__", ""), args[0]
        if name == "data":
            if len(args) > 1:
                raise NotStaticError(f"it assigns to a tensor's .data ({location()})")
            return tensor.detach()
        if name == "grad" and tensor not in self.recorder.made and not any(tensor is t for t in self.inspected):
            self.inspected.append(tensor)
            if tensor.grad is None and tensor in self.had_gradients:
                tensor.grad = torch.zeros_like(tensor)  # As SVI leaves it after a step.
        return accessor(*args)

    def _from_python(self, function: Callable, args: tuple, kwargs: dict) -> Tensor:
        data = [*args, kwargs.get("data")]
        if any(find(Tensor, part) for part in data if isinstance(part, (list, tuple))):
            raise NotStaticError(
                f"it builds a tensor from a list of tensors, where torch.stack would do ({location()})"
            )
        if not args or type(args[-1]) is not Symbol or kwargs.get("requires_grad"):
            return function(*pinned(args), **pinned(kwargs))
        like = function(*args[:-1], args[-1].value, **kwargs)
        return self.recorder.scalar(args[-1], like.dtype, like.device)

    def _possible_terms(self, tensor: Tensor, mask: Tensor | None = None) -> Any:
        """Stand in for Pyro's `masked_select` by zeroing terms, which gives the same sum at a fixed shape."""
        if mask is not None:
            return torch.where(mask, tensor, 0).reshape(-1)
        everything = tensor.all()
        return everything if everything.tolist() else False

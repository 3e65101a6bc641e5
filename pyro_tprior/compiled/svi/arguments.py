"""Splits a step's arguments into tensors and numbers, which a graph can take, and a key for all the rest."""

import copy
from argparse import Namespace
from collections import OrderedDict, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import is_dataclass
from enum import Enum
from functools import partial
from numbers import Number
from types import MethodType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..trace.graph import Layout
from ..trace.guards import NotStaticError
from .names import has_only_a_dict, is_library
from .slots import Slot

_NUMBERS = (int, float, np.float64, np.int64)
_VALUES = (type(None), str, bytes, Number, np.generic, Enum, range, torch.dtype, torch.device, torch.Size)
_DICTS = (dict, OrderedDict, defaultdict)
_MAX_DEPTH = 8


class Arguments:
    """Looks inside tuples, lists, dicts, namespaces, dataclasses and partials. Weights and the rest go by identity.

    The values in the `followed` slots count as further arguments.
    """

    def __init__(self, args: tuple, kwargs: dict[str, Any], followed: tuple[Slot, ...] = ()) -> None:
        self.args, self.kwargs, self.followed = args, kwargs, followed
        self.tensors: list[Tensor] = []
        self.numbers: list[Any] = []
        self.objects: list[Any] = []
        self.key = (*map(self._key, args), self._key(kwargs) if kwargs else None)
        self.own_numbers = len(self.numbers)
        self.key += tuple((slot, self._key(slot.read())) for slot in followed)

    def inputs(self, lifted: Iterable[int]) -> list[Any]:
        """A graph's arguments: every tensor, then the numbers at these positions."""
        return self.tensors + [self.numbers[position] for position in lifted]

    @contextmanager
    def replaced(self, tensors: Sequence[Tensor], numbers: Sequence[Any]) -> Iterator[tuple[tuple, dict[str, Any]]]:
        """A copy of the arguments that holds these tensors and numbers. The slots hold theirs for a while."""
        supplies = iter(tensors), iter(numbers)
        copies = _rebuild(self.args, *supplies), _rebuild(self.kwargs, *supplies)
        originals = {slot: slot.read() for slot in self.followed}
        try:
            stand_ins = {slot: _rebuild(value, *supplies) for slot, value in originals.items()}
            for slot, value in stand_ins.items():
                slot.write(value)
            yield copies
            if any(slot.read() is not value for slot, value in stand_ins.items()):
                raise NotStaticError("it assigns to Python state that also changes from outside")
        finally:
            for slot, value in originals.items():
                slot.write(value)

    def were_changed(self) -> bool:
        """Whether a container among them was written to since this object was made."""
        now = Arguments(self.args, self.kwargs, self.followed)
        same_tensors = all(old is new for old, new in zip(self.tensors, now.tensors))
        return not (now.key == self.key and same_tensors and now.numbers == self.numbers)

    def _key(self, value: Any, depth: int = 0) -> Hashable:
        kind: Any = type(value)
        if _is_input(value):
            if value.requires_grad or value.layout != torch.strided or kind not in (Tensor, nn.Parameter):
                raise NotStaticError("an argument is sparse, has a grad_fn, or is a subclass of Tensor")
            self.tensors.append(value)
            return Layout(value.shape, value.stride(), value.dtype, value.device)
        if kind in _NUMBERS:
            self.numbers.append(value)
            return kind
        if isinstance(value, _VALUES):
            return kind, value
        if (items := _items(value)) is not None:
            if depth > _MAX_DEPTH:
                raise NotStaticError("its arguments are nested too deeply")
            if kind.__module__ not in ("builtins", "collections"):
                self.objects.append(kind)  # Its methods may read other state.
            return kind, *((name, self._key(item, depth + 1)) for name, item in items)
        self.objects.append(value)
        return value if kind is MethodType else (kind, id(value))  # Each look-up makes a new bound method.


def _is_input(value: Any) -> bool:
    return isinstance(value, Tensor) and not (value.requires_grad and value.is_leaf)


def _items(value: Any) -> Any:
    """A container's (index, key or attribute name, item) pairs, or None for anything else."""
    kind = type(value)
    if kind in (tuple, list) or (isinstance(value, tuple) and hasattr(kind, "_make")):
        return enumerate(value)
    if kind in _DICTS:
        return value.items()
    if kind is partial and not vars(value):
        return enumerate((value.func, value.args, value.keywords))
    return vars(value).items() if kind in (Namespace, SimpleNamespace) or _is_plain_data(value) else None


def _is_plain_data(value: Any) -> bool:
    """A dataclass, or another plain object that holds nothing but data."""
    if callable(value) or not has_only_a_dict(type(value)):
        return False
    is_data = (
        isinstance(item, _VALUES) or (type(item) is Tensor and not item.requires_grad) for item in vars(value).values()
    )
    return is_dataclass(value) or (not is_library(type(value).__module__) and all(is_data))


def _rebuild(value: Any, tensors: Iterator[Tensor], numbers: Iterator[Any]) -> Any:
    if _is_input(value):
        return next(tensors)
    if type(value) in _NUMBERS:
        return next(numbers)
    if isinstance(value, _VALUES) or (items := _items(value)) is None:
        return value
    rebuilt = {name: _rebuild(item, tensors, numbers) for name, item in items}
    if isinstance(value, (tuple, list)):
        return getattr(type(value), "_make", type(value))(rebuilt.values())
    if isinstance(value, partial):
        return partial(rebuilt[0], *rebuilt[1], **rebuilt[2])
    duplicate = copy.copy(value)
    (duplicate if isinstance(value, dict) else vars(duplicate)).update(rebuilt)
    return duplicate

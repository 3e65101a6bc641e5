"""The Python state that a step can reach: closures, the globals and attributes that its code names, and containers."""

import gc
import inspect
import io
import logging
import operator
import os
import pickle
import random
import re
import sys
import weakref
from argparse import Namespace
from collections import deque
from collections.abc import Callable, Collection, Iterator
from contextvars import ContextVar
from enum import Enum
from functools import partial
from itertools import compress
from numbers import Number
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import pyro
import torch
from pyro.infer import SVI
from pyro.optim import PyroOptim
from pyro.params.param_store import ParamStoreDict
from torch import Tensor

from ... import _internals as internals
from ..trace.guards import NotStaticError
from .names import REFLECTION, has_only_a_dict, is_library, names_in, names_known_to_bases
from .slots import Cell, Slot

_VALUES = (type(None), str, bytes, Number, np.generic, Enum, range, PurePath, re.Pattern)
_VALUES += (torch.dtype, torch.device, torch.Size, np.dtype)  # type: ignore[assignment]
_OPAQUE = (io.IOBase, CodeType, ParamStoreDict)
# These change at every step, so only the attributes that the program names are watched.
_TRAINERS = (SVI, PyroOptim, torch.optim.Optimizer)
GEOMETRY = operator.attrgetter("requires_grad", "shape")
_MAX_SIZE = 200_000
_BYTES_A_SLOT = 256  # Comparing this much of an array costs about as much as comparing one attribute.
_MISSING = object()
_CLASS_CHORES = frozenset({"__dict__", "__weakref__", "__doc__", "__module__", "__annotations__", "__class__"})


class Snapshot:
    """The state that is reachable from `roots`, a dict by name, at the time of construction.

    Tensors are compared by identity, since a graph reads their values anew. The `followed` slots are left out,
    because their values are passed to the graph like arguments.

    Attributes:
        fingerprint: Equal for two snapshots of equal state.
        size: The cost of `holds`, in attributes.
    """

    def __init__(self, roots: dict[str, Any], followed: Collection[Slot] = ()) -> None:
        self.fingerprint: list[Any] = []
        self.size = 0
        self._roots, self._followed = roots, followed
        self._labels: list[str] = []  # Where each part of the fingerprint was found.
        self._visited: dict[int, tuple[int, Any]] = {}
        self._pending = deque(roots.items())
        self._names: set[str] = set()
        self._unnamed: list[tuple[str, Any, dict[str, Any], bool]] = []  # Attributes that no code has named so far.
        self._slots: list[tuple[Any, Any, Any]] = []
        self._sized: list[Any] = []
        self._tensors: list[Tensor] = []
        self._probes: list[tuple[Callable[[Any], Any], Any, Any]] = []
        while self._pending:
            while self._pending:
                self._visit(*self._pending.popleft())
            self._watch_newly_named()
        if "get_param_store" in self._names or id(pyro.get_param_store()) in self._visited:
            self._probe("the param store", list, pyro.get_param_store())
        self._holders, self._keys, self._values = ([slot[part] for slot in self._slots] for part in range(3))
        self._lengths = list(map(len, self._sized))
        self._geometry = list(map(GEOMETRY, self._tensors))
        self._unnamed.clear()

    def holds(self) -> bool:
        """A quick check that nothing was touched. If it fails, a new snapshot may still be equal."""
        try:
            return (
                list(map(len, self._sized)) == self._lengths
                and list(map(GEOMETRY, self._tensors)) == self._geometry
                and all(map(_are_equal, *self._replaced()))
                and all(read(source) == seen for read, source, seen in self._probes)
            )
        except LookupError:
            return False

    def difference(self, later: "Snapshot") -> str | None:
        """The name of the first thing that differs, if any does."""
        for label, old, new in zip(later._labels, self.fingerprint, later.fingerprint):
            if old != new:
                return label
        return None if len(self.fingerprint) == len(later.fingerprint) else later._labels[-1]

    def changed(self) -> str | None:
        """The name of the first thing that differs now, if any does."""
        return None if self.holds() else self.difference(Snapshot(self._roots, self._followed))

    def reaches(self, tensors: list[Tensor]) -> list[bool]:
        return [id(tensor) in self._visited for tensor in tensors]

    def moved(self) -> list[Slot]:
        """The slots that now hold another number, or another tensor of data, than they did."""
        slots = ((Slot(holder, key), old) for holder, key, old in self._slots if isinstance(holder, (dict, Cell)))
        return [slot for slot, old in slots if _is_data(old) and _is_other_data(slot.read(), old)]

    def restore(self) -> None:
        """Put back the items, attributes and variables that were replaced."""
        for holder, key, value in self._slots:
            if isinstance(holder, (dict, Cell)) and holder.get(key, _MISSING) is not value:
                holder[key] = value

    def _replaced(self) -> tuple[Iterator, Iterator]:
        """The old and the new values of the slots that hold another object now."""
        now = list(map(operator.getitem, self._holders, self._keys))
        replaced = list(map(operator.is_not, now, self._values))
        return compress(self._values, replaced), compress(now, replaced)

    def _note(self, label: str, token: Any, cost: int = 1) -> None:
        self.fingerprint.append(token)
        self._labels.append(label)
        self.size += cost
        if self.size > _MAX_SIZE:
            raise NotStaticError(f"it can reach too much Python state to check at each step ({label})")

    def _watch(self, label: str, holder: Any, key: Any) -> None:
        if self._followed and Slot(holder, key) in self._followed:
            self._note(label, (label, Slot(holder, key)))
            return
        self._slots.append((holder, key, value := holder[key]))
        self._pending.append((label, value))

    def _probe(self, label: str, read: Callable[[Any], Any], source: Any) -> None:
        self._probes.append((read, source, seen := read(source)))
        self._note(label, seen, cost=10)

    def _visit(self, label: str, value: Any) -> None:
        if isinstance(value, _VALUES):
            return self._note(label, (label, type(value), value))
        if id(value) in self._visited:
            return self._note(label, self._visited[id(value)][0])
        self._visited[id(value)] = len(self._visited), value
        by_identity = isinstance(value, (Tensor, type, ModuleType, *_OPAQUE))
        self._note(label, (label, type(value), id(value) if by_identity else None))
        if isinstance(value, Tensor):
            self._visit_tensor(label, value)
        elif isinstance(value, FunctionType):
            self._visit_function(label, value)
        elif isinstance(value, MethodType):
            self._pending.extend([(label, value.__func__), ("self", value.__self__)])
        elif isinstance(value, type):
            self._visit_class(value, {"__init__"})
        elif isinstance(value, ModuleType):
            if value is os and {"environ", "getenv"} & self._names:
                self._probe("os.environ", dict, os.environ)
            elif not is_library(value.__name__):
                self._watch_by_name(label, vars(value))
        elif not isinstance(value, _OPAQUE) and not self._visit_special(label, value):
            self._visit_object(label, value)
        return None

    def _visit_tensor(self, label: str, tensor: Tensor) -> None:
        self._tensors.append(tensor)
        self._note(label, GEOMETRY(tensor))
        self._pending.extend((f"a hook on {label}", hook) for hook in internals.gradient_hooks(tensor))
        own = {name: None for name in vars(tensor) if name != "unconstrained" and not name.startswith("_pyro")}
        self._unnamed.append((label, vars(tensor), own, True))

    def _visit_function(self, label: str, function: FunctionType) -> None:
        code, scope = function.__code__, function.__globals__
        self._note(label, code)
        self._pending.extend([(label, function.__defaults__), (label, function.__kwdefaults__)])
        for name, cell in zip(code.co_freevars, function.__closure__ or ()):
            if name != "__class__":
                self._watch(name, Cell(cell), None)
        if is_library(scope.get("__name__")):
            return
        names = names_in(code)
        self._names |= names.attributes | (names.globals & {"get_param_store"})
        self._watch_by_name(label, vars(function))
        self._pending.extend((name, sys.modules.get(name)) for name in sorted(names.imports))
        if "globals" in names.globals:
            raise NotStaticError(f"{function.__qualname__} calls globals(), so it can reach anything")
        for name in sorted(names.globals):
            if name in scope:
                self._watch(name, scope, name)
            elif name not in function.__builtins__:  # type: ignore[attr-defined]
                self._probe(name, scope.__contains__, name)

    def _visit_class(self, kind: type, also: set[str]) -> None:
        for base in kind.__mro__:
            if not is_library(base.__module__) and (id(base), *also) not in self._visited:
                self._visited[id(base), *also] = -1, base  # type: ignore[index]
                called = {name for name, member in vars(base).items() if name.startswith("__") and callable(member)}
                implied = (called - {"__init__"}) | also | (names_known_to_bases(kind) - _CLASS_CHORES)
                self._watch_by_name(base.__name__, vars(base), implied)

    def _visit_special(self, label: str, value: Any) -> bool:
        """Watch an object whose state is not in its attributes. False for any other."""
        if isinstance(value, np.ndarray):
            self._note(label, None, cost=value.nbytes // _BYTES_A_SLOT)
            self._probe(label, _array_contents, value)
        elif isinstance(value, logging.Logger):
            self._probe(label, lambda log: (log.getEffectiveLevel(), log.disabled, log.manager.disable), value)
        elif isinstance(value, (np.random.Generator, np.random.RandomState, random.Random)):
            self._probe(label, _generator_state, value)
        elif isinstance(value, ContextVar):
            self._probe(label, lambda variable: id(variable.get(None)), value)
            self._pending.append((label, value.get(None)))
        elif isinstance(value, _TRAINERS):
            self._unnamed.append((label, vars(value), dict.fromkeys(vars(value)), False))
        elif isinstance(value, weakref.ref):
            self._pending.append((label, value()))
        elif inspect.isgenerator(value) and inspect.getgeneratorstate(value) == inspect.GEN_CREATED:
            self._probe(label, inspect.getgeneratorstate, value)  # A context manager that decorates never starts it.
        elif internals.lists_pandas_views(value):
            pass
        elif isinstance(value, Iterator):
            raise NotStaticError(f"it can reach an iterator ({label}), whose progress cannot be followed")
        else:
            return False
        return True

    def _visit_object(self, label: str, value: Any) -> None:
        kind: Any = type(value)
        attributes = _attributes(value)
        if isinstance(value, (dict, list, tuple)):
            self._visit_items(label, value)
        elif not has_only_a_dict(kind):
            parts = _parts(value)
            self._probes.append((_part_identities, value, list(map(id, parts))))
            self._visited[id(parts)] = -1, parts
            # Any other object may hold more than its parts, as a date does, so one that replaces it may differ.
            is_all_parts = isinstance(value, (set, frozenset, deque, partial, slice))
            self._note(label, (len(parts), is_all_parts or id(value)), cost=10)
            self._pending.extend((label, part) for part in parts)
        if not is_library(kind.__module__):
            self._visit_class(kind, set())
        if attributes is None:
            return
        scratch = internals.scratch_attributes(kind)
        if is_library(kind.__module__) and kind not in (Namespace, SimpleNamespace):
            self._watch_by_name(label, attributes, attributes.keys(), scratch)
        else:
            inherited = names_known_to_bases(kind)
            private = {name for name in attributes if name.startswith("_")} if inherited else set()
            self._watch_by_name(label, attributes, inherited | private, scratch)

    def _visit_items(self, label: str, container: Any) -> None:
        self._note(label, len(container))
        if isinstance(container, tuple):
            self._pending.extend((f"{label}[{index}]", item) for index, item in enumerate(container))
            return
        self._sized.append(container)
        for key in list(container) if isinstance(container, dict) else range(len(container)):
            self._watch(f"{label}[{key!r}]" if isinstance(key, _VALUES) else f"{label}[...]", container, key)

    def _watch_by_name(self, label: str, attributes: Any, implied: Any = (), skipped: Any = ()) -> None:
        self._sized.append(attributes)
        rest: dict[str, None] = {}
        for name in attributes:
            if name in implied and name not in skipped:
                self._watch(f"{label}.{name}", attributes, name)
            elif name not in skipped and not str(name).startswith("__"):
                rest[name] = None
        self._unnamed.append((label, attributes, rest, True))

    def _watch_newly_named(self) -> None:
        everything = not self._names.isdisjoint(REFLECTION)
        for label, attributes, rest, reflects in self._unnamed:
            for name in [name for name in rest if (everything and reflects) or name in self._names]:
                del rest[name]
                self._watch(f"{label}.{name}", attributes, name)


def _is_data(value: Any) -> bool:
    return type(value) in (int, float, np.float64) or (type(value) is Tensor and not value.requires_grad)


def _is_other_data(new: Any, old: Any) -> bool:
    return _is_data(new) and new is not old and not _are_equal(old, new)


def _are_equal(old: Any, new: Any) -> bool:
    return type(old) is type(new) and isinstance(old, _VALUES) and old == new


def _attributes(value: Any) -> dict[str, Any] | None:
    try:
        return object.__getattribute__(value, "__dict__")
    except AttributeError:
        return None


def _parts(value: Any) -> list[Any]:
    """What an object without a `__dict__` holds, as the garbage collector sees it."""
    own = _attributes(value)
    return [part for part in gc.get_referents(value) if part is not type(value) and part is not own]


def _part_identities(value: Any) -> list[int]:
    return list(map(id, _parts(value)))


def _array_contents(array: np.ndarray) -> tuple:
    return array.shape, array.dtype, array.tobytes()


def _generator_state(generator: Any) -> bytes:
    return os.urandom(8) if isinstance(generator, random.SystemRandom) else pickle.dumps(generator)

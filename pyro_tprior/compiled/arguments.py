"""Splits a step's arguments into tensors, which a graph takes, and a key for everything that it bakes in."""

from enum import Enum
from numbers import Integral, Real
from typing import Any

import torch
from torch import Tensor

from .. import _internals as internals
from .guards import NotStaticError


class Arguments:
    """With `lift_floats`, Python floats become tensors, so one graph serves every value of them."""

    def __init__(self, args: tuple, kwargs: dict[str, Any], lift_floats: bool) -> None:
        self.args, self.kwargs = args, kwargs
        self.leaves, self.structure = list(args), None
        if kwargs or any(isinstance(arg, (tuple, list, dict)) for arg in args):
            self.leaves, self.structure = internals.flatten((args, kwargs))
        self.is_input = [isinstance(leaf, Tensor) or (lift_floats and _is_float(leaf)) for leaf in self.leaves]
        self.key = (self.structure, *map(_key, self.leaves, self.is_input))

    @property
    def lifts_floats(self) -> bool:
        return any(is_input and _is_float(leaf) for leaf, is_input in zip(self.leaves, self.is_input))

    def tensors(self, like: Tensor) -> list[Tensor]:
        """The graph's inputs. Floats take the dtype and device of `like`."""
        return [
            leaf if isinstance(leaf, Tensor) else like.new_full((), leaf)
            for leaf, is_input in zip(self.leaves, self.is_input)
            if is_input
        ]

    def replaced(self, tensors: list[Tensor]) -> tuple[tuple, dict[str, Any]]:
        """The positional and keyword arguments, with these tensors as the graph's inputs."""
        supply = iter(tensors)
        leaves = [next(supply) if is_input else leaf for leaf, is_input in zip(self.leaves, self.is_input)]
        return (tuple(leaves), {}) if self.structure is None else internals.unflatten(leaves, self.structure)


def _is_float(leaf: Any) -> bool:
    return isinstance(leaf, Real) and not isinstance(leaf, Integral)


def _key(leaf: Any, is_input: bool) -> object:
    if isinstance(leaf, Tensor):
        if leaf.requires_grad or leaf.layout != torch.strided:
            raise NotStaticError("an argument is sparse or requires a gradient")
        return leaf.shape, leaf.stride(), leaf.dtype, leaf.device
    if is_input:
        return float
    if leaf is None or isinstance(leaf, (str, Real, Enum, torch.dtype, torch.device, torch.nn.Module)):
        return type(leaf), leaf
    raise NotStaticError(f"an argument is a {type(leaf).__name__}, whose changes cannot be followed")

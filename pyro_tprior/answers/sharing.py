"""Gives every row of a batch the same noise, so that its answer does not depend on the rows around it."""

from typing import Any

import torch
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample
from torch import Tensor

from .._internals import OperatorMode
from ..distributions.noise import rewinding


class SharedNoise(Messenger):
    """Goes outside the plates of a model or a guide whose batch shape is (draws, rows)."""

    def _pyro_sample(self, msg: dict[str, Any]) -> None:
        if msg["value"] is None and not site_is_subsample(msg):
            msg["value"], msg["done"] = shared_draw(msg["fn"]), True


def shared_draw(distribution: Any) -> Tensor:
    """A draw in which each row uses the random numbers that it would get if it were alone."""
    with _FirstRow(tuple(distribution.batch_shape[:2])):
        return distribution.sample()


class _FirstRow(OperatorMode):
    def __init__(self, batch: tuple[int, ...]) -> None:
        super().__init__()
        self.batch = batch

    def call(self, op: Any, args: tuple, kwargs: dict) -> Any:
        if torch.Tag.nondeterministic_seeded not in op.tags:
            return op(*args, **kwargs)
        first, *rest = args
        shape = list(first.shape if isinstance(first, Tensor) else first if isinstance(first, list) else [])
        if tuple(shape[:2]) != self.batch or len(shape) < 2 or any(isinstance(each, Tensor) for each in rest):
            return op(*args, **kwargs)
        if not isinstance(first, Tensor):
            return op([shape[0], 1, *shape[2:]], *rest, **kwargs).expand(shape).contiguous()
        one = first[:, :1].contiguous()
        if op.overloadpacket.__name__.endswith("_"):  # It only fills its argument.
            return first.copy_(op(one, *rest, **kwargs))
        if op.overloadpacket.__name__.endswith("_like") or bool((first == one).all()):
            return op(one, *rest, **kwargs).expand(shape).contiguous()
        # Such as a gamma draw whose df differs by row. Each row then starts from the same state.
        rows = []
        for row in first.split(1, 1):
            with rewinding(first.device):
                rows.append(op(row.contiguous(), *rest, **kwargs))
        op(torch.ones_like(one), *rest, **kwargs)
        return torch.cat(rows, 1)

"""Gives every row of a batch the same noise, so that its answer does not depend on the rows around it.

The noise is drawn on the CPU, so it does not depend on the device either.
"""

from typing import Any

import torch
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample
from torch import Tensor

from .._internals import OperatorMode
from .noise import rewinding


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
        tensors = [each for each in args if isinstance(each, Tensor)]
        if len(shape) < 2 or tuple(shape[:2]) != self.batch or any(list(each.shape) != shape for each in tensors):
            return op(*args, **kwargs)
        device = kwargs.get("device") or getattr(first, "device", "cpu")
        kwargs = kwargs | {"device": torch.device("cpu")} if "device" in kwargs else kwargs
        if not isinstance(first, Tensor):
            return op([shape[0], 1, *shape[2:]], *rest, **kwargs).to(device).expand(shape).contiguous()

        def draw(row: int) -> Tensor:
            own = (each[:, row, None].contiguous().cpu() if isinstance(each, Tensor) else each for each in args)
            return op(*own, **kwargs).to(device)

        if op.overloadpacket.__name__.endswith("_"):  # It only fills its argument.
            return first.copy_(draw(0))
        if op.overloadpacket.__name__.endswith("_like") or all((each == each[:, :1]).all() for each in tensors):
            return draw(0).expand(shape).contiguous()
        # Such as a gamma draw whose df differs by row. Each row then starts from the same state.
        rows = []
        for row in range(shape[1]):
            with rewinding(first.device):
                rows.append(draw(row))
        op(
            *(torch.ones_like(each[:, :1], device="cpu") if isinstance(each, Tensor) else each for each in args),
            **kwargs,
        )
        return torch.cat(rows, 1)

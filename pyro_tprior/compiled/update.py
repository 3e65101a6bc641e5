"""Applies gradients with a Pyro optimiser, through one fused kernel where that gives the same update."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from pyro.optim import PyroOptim
from torch import Tensor

from .. import _internals as internals

_ADAM_OPTIONS = ("lr", "betas", "eps", "weight_decay", "maximize", "decoupled_weight_decay")


def update(optim: PyroOptim, params: list[Tensor], grads: Sequence[Tensor]) -> None:
    if hasattr(optim, "apply_gradients"):
        optim.apply_gradients(params, grads)
        return
    groups: dict[tuple, list] = defaultdict(list)
    others = []
    for param, grad in zip(params, grads):
        adam = _started_adam(optim, param)
        if adam is None:
            param.grad = grad
            others.append(param)
            continue
        state = adam.state[param]
        state["step"] = state["step"].to(param.device, torch.float32).add_(1)  # As the CUDA kernel reads it.
        options = tuple(_hashable(adam.param_groups[0].get(name, False)) for name in _ADAM_OPTIONS)
        member = param.detach(), grad, state["exp_avg"], state["exp_avg_sq"], state["step"]
        groups[param.device, param.dtype, options].append(member)
    for (_, _, options), members in groups.items():
        internals.fused_adam(members, dict(zip(_ADAM_OPTIONS, options)))
    if others:
        optim(others)
        for param in others:
            param.grad = None


def _started_adam(optim: PyroOptim, param: Tensor) -> Any:
    """The torch Adam that Pyro made for this parameter, if it is an ordinary one and has its state."""
    if type(optim) is not PyroOptim:
        return None
    adam = optim.optim_objs.get(param)
    if type(adam) not in (torch.optim.Adam, torch.optim.AdamW) or optim.grad_clip[param] is not None:
        return None
    ordinary = param.is_floating_point() and param.is_contiguous() and not adam.param_groups[0]["amsgrad"]
    return adam if ordinary and adam.state.get(param) else None


def _hashable(option: Any) -> Any:
    return tuple(option) if isinstance(option, list) else option

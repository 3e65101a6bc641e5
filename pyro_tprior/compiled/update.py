"""Applies gradients with a Pyro optimiser, through one fused kernel where that gives the same update."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from pyro.optim import PyroOptim
from torch import Tensor

from .. import internals
from .factored import Factored, Gradient, dense

_ADAM_OPTIONS = ("lr", "betas", "eps", "weight_decay", "maximize", "decoupled_weight_decay")


def update(optim: PyroOptim, params: list[Tensor], grads: Sequence[Gradient]) -> None:
    if hasattr(optim, "apply_gradients"):
        optim.apply_gradients(params, grads)
        return
    groups: dict[tuple, list] = defaultdict(list)
    others = []
    for param, grad in zip(params, grads):
        adam = _started_adam(optim, param)
        if adam is None:
            param.grad = dense(grad)
            others.append(param)
            continue
        state = adam.state[param]
        state["step"] = state["step"].to(param.device).add_(1)
        options = tuple(_hashable(adam.param_groups[0].get(name, False)) for name in _ADAM_OPTIONS)
        member = param.detach(), grad, state["exp_avg"], state["exp_avg_sq"], state["step"]
        groups[param.device, param.dtype, options].append(member)
    for (_, _, options), members in groups.items():
        adam_step(members, dict(zip(_ADAM_OPTIONS, options)))
    if others:
        optim(others)
        for param in others:
            param.grad = None


def adam_step(members: Sequence[tuple], options: dict[str, Any], divisor: Tensor | None = None) -> None:
    """Each member is a weight, its gradient, its two moments and the step's number. `divisor` clips gradients."""
    whole = []
    for member in members:
        weight, grad, mean, square, step = member
        if not isinstance(grad, Factored):
            whole.append(member)
            continue
        for rows, block in grad.blocks():
            internals.fused_adam([(weight[rows], block, mean[rows], square[rows], step)], options, divisor)
    if whole:
        internals.fused_adam(whole, options, divisor)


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

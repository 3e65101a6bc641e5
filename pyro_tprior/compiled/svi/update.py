"""Applies gradients as SVI does, to many parameters at once where that gives the same update."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from pyro.optim import PyroLRScheduler, PyroOptim
from pyro.optim.clipped_adam import ClippedAdam
from torch import Tensor

from ... import _internals as internals

_OPTIONS = ("lr", "betas", "eps", "weight_decay", "maximize", "decoupled_weight_decay")


def update(optim: PyroOptim, params: list[Tensor], leaves: list[Tensor], grads: Sequence[Tensor]) -> None:
    """Add `grads` to those of `leaves`, step every one of `params` that has a gradient by now, and zero those.

    An optimiser with `apply_gradients` gets the new gradients of `params` directly.
    """
    if hasattr(optim, "apply_gradients"):
        given = dict(zip(leaves, grads))
        stepped = {param: given.pop(param) for param in params if param in given}
        _accumulate(list(given), list(given.values()))
        optim.apply_gradients(list(stepped), list(stepped.values()))
        return
    _accumulate(leaves, grads)
    ordinary = type(optim) in (PyroOptim, PyroLRScheduler)
    others = _step_adams(optim, params) if ordinary else params
    if others or not ordinary:
        optim(set(others))
    if used := [grad for param in params if (grad := param.grad) is not None]:
        internals.zero_each(used)


def _accumulate(leaves: Sequence[Tensor], grads: Sequence[Tensor]) -> None:
    totals, terms = [], []
    for leaf, grad in zip(leaves, grads):
        if (total := leaf.grad) is None:
            leaf.grad = grad.clone()  # A CUDA graph overwrites its outputs.
        else:
            totals.append(total)
            terms.append(grad)
    if totals:
        internals.add_each(totals, terms)


def _step_adams(optim: PyroOptim, params: list[Tensor]) -> list[Tensor]:
    """Step the parameters that have an ordinary, started Adam, and give the rest."""
    groups: dict[tuple, list] = defaultdict(list)
    others = []
    for param in params:
        adam, grad = optim.optim_objs.get(param), param.grad
        adam = getattr(adam, "optimizer", adam)  # A scheduler holds its optimiser.
        if grad is None or not _is_ordinary(adam, param, grad) or not (state := adam.state.get(param)):
            others.append(param)
            continue
        if clip := optim.grad_clip[param]:
            clip(param)
        prepare = _prepare_clipped if type(adam) is ClippedAdam else _prepare
        options, step = prepare(adam.param_groups[0], state, grad)
        groups[grad.device, grad.dtype, options].append((param, grad, state["exp_avg"], state["exp_avg_sq"], step))
    with internals.below_autograd():
        for (device, dtype, options), members in groups.items():
            _step_group(members, dict(zip(_OPTIONS, options)), device, dtype)
    return others


def _step_group(members: list[tuple], options: dict[str, Any], device: torch.device, dtype: torch.dtype) -> None:
    steps = [member[-1] for member in members]
    is_clipped = not isinstance(steps[0], Tensor)
    if not is_clipped:
        internals.add_each(steps, [steps[0].new_ones(())] * len(steps))
    if dtype == torch.float64 and device.type == "cpu":  # Round as SVI does: training can amplify a last bit.
        return internals.unfused_adam(members, options, is_clipped)
    if is_clipped:
        options["eps"] /= (1 - options["betas"][1] ** steps[0]) ** 0.5  # Pyro adds it before the bias correction.
        step = torch.full((), steps[0], dtype=torch.float32, device=device)
        members = [(*member[:-1], step) for member in members]
    return internals.fused_adam(members, options)


def _is_ordinary(adam: Any, param: Tensor, grad: Tensor) -> bool:
    if type(adam) not in (torch.optim.Adam, torch.optim.AdamW, ClippedAdam) or internals.has_step_hooks(adam):
        return False
    group = adam.param_groups[0]
    unusual = group.get("amsgrad") or group.get("centered_variance") or group.get("differentiable")
    return not unusual and param.is_floating_point() and param.is_contiguous() and grad.is_contiguous()


def _prepare(group: dict[str, Any], state: dict[str, Any], grad: Tensor) -> tuple[tuple, Tensor]:
    """The values of `_OPTIONS`, and the count of steps before this one."""
    step = state["step"]
    if step.dtype != torch.float32 or step.is_cpu != grad.is_cpu:
        step = state["step"] = step.to(grad.device, torch.float32)  # As the CUDA kernel reads it.
    flags = group["maximize"], group["decoupled_weight_decay"]
    return (group["lr"], tuple(group["betas"]), group["eps"], group["weight_decay"], *flags), step


def _prepare_clipped(group: dict[str, Any], state: dict[str, Any], grad: Tensor) -> tuple[tuple, int]:
    """Decay the rate and clip, as Pyro's `ClippedAdam` does. This step's number follows the options too."""
    group["lr"] *= group["lrd"]
    state["step"] += 1
    grad.clamp_(-group["clip_norm"], group["clip_norm"])
    options = group["lr"], tuple(group["betas"]), group["eps"], group["weight_decay"], False, False
    return (*options, state["step"]), state["step"]

"""Quasi-Newton steps up a log density, for many particles of many rows at once."""

from collections.abc import Callable

import torch
from torch import Tensor

_FIRST_CURVATURE, _LONGEST_STEP = 0.3, 3.0


def climb(log_density: Callable[[Tensor], Tensor], z: Tensor, spread: Tensor, steps: int) -> tuple[Tensor, Tensor]:
    """Where BFGS takes each particle of `z`, and its height there. `spread` is a guess at the density's widths."""

    def evaluate(offset: Tensor) -> tuple[Tensor, Tensor]:
        with torch.enable_grad():
            height = log_density(z + spread * offset.requires_grad_())
            (slope,) = torch.autograd.grad(height.sum(), offset)
        return height.detach().nan_to_num(-torch.inf)[..., None], slope.nan_to_num(0.0, 0.0, 0.0)

    def dot(first: Tensor, second: Tensor) -> Tensor:
        return (first * second).sum(-1, keepdim=True)

    offset, pairs = torch.zeros_like(z), []  # type: ignore[var-annotated]
    (height, slope), length = evaluate(offset.clone()), torch.ones_like(z[..., :1])
    for _ in range(steps):
        step, shares = slope, []
        for move, change, weight in reversed(pairs):  # Nocedal's two loops, which need no matrix for each particle.
            shares.append(weight * dot(move, step))
            step = step - shares[-1] * change
        step = _FIRST_CURVATURE * step
        for (move, change, weight), share in zip(pairs, reversed(shares)):
            step = step + (share - weight * dot(change, step)) * move
        step = length * step / (length * step.norm(dim=-1, keepdim=True) / _LONGEST_STEP).clamp(min=1)
        new_height, new_slope = evaluate(offset + step)
        curvature, is_better = dot(step, slope - new_slope), new_height > height
        pairs.append((step, slope - new_slope, torch.where(curvature > 1e-8, 1 / curvature, 0.0)))
        offset, slope = torch.where(is_better, offset + step, offset), torch.where(is_better, new_slope, slope)
        height, length = height.maximum(new_height), torch.where(is_better, (2 * length).clamp(max=1), length / 2)
    return z + spread * offset, height[..., 0]

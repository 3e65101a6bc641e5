"""Hamiltonian Monte Carlo for many particles of many rows at once."""

import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

_LEAPS, _ACCEPTANCE, _ADAPTATION = 3, 0.65, 1.5


def hmc(log_density: Callable[[Tensor], Tensor], z: Tensor, guesses: Tensor, shared: bool) -> Iterator[Tensor]:
    """Successive states of chains that start at `z`, of shape (particles, rows, dim).

    The chains run on the logarithm of z's size, so one step suits both the centre and a power-law tail. Each row
    sizes its steps from the spread of its `guesses` and its particles, and from how many of those moved.
    """
    radius = math.sqrt(4 + z.size(-1))

    def evaluate(point: Tensor) -> tuple[Tensor, Tensor]:
        with torch.enable_grad():
            point = point.detach().requires_grad_()
            z, log_jacobian = _expand(point, radius)
            height = log_density(z) + log_jacobian
            (slope,) = torch.autograd.grad(height.sum(), point)
        return height.detach(), slope.nan_to_num(0.0, 0.0, 0.0)

    def noise(width: int) -> Tensor:
        return z.new_empty(len(z), 1, width, device="cpu") if shared else z.new_empty(len(z), z.size(1), width)

    point, guessed = _compress(z, radius), _compress(guesses, radius).var(0, correction=0)
    (height, slope), step_size = evaluate(point), z.new_full((z.size(1), 1), 0.4)
    while True:
        step = (
            step_size * ((guessed + point.var(0, correction=0)) / 2).sqrt() * noise(1).log_normal_(0, 0.5).to(z.device)
        )
        first = noise(z.size(-1)).normal_().to(z.device)
        new, momentum = point, first + step * slope / 2
        for leap in range(1, _LEAPS + 1):
            new = new + step * momentum
            new_height, new_slope = evaluate(new)
            momentum = momentum + step * new_slope * (1 if leap < _LEAPS else 0.5)
        gain = new_height - height + (first.square().sum(-1) - momentum.square().sum(-1)) / 2
        chance = gain.nan_to_num(-math.inf, -math.inf).clamp(max=0).exp().unsqueeze(-1)
        accepted = noise(1).uniform_().to(z.device) < chance
        point, slope = torch.where(accepted, new, point), torch.where(accepted, new_slope, slope)
        height = torch.where(accepted.squeeze(-1), new_height, height)
        step_size = step_size * (_ADAPTATION * (chance.mean(0) - _ACCEPTANCE)).exp()
        yield _expand(point, radius)[0]


def _compress(z: Tensor, radius: float) -> Tensor:
    size = z.norm(dim=-1, keepdim=True).clamp(min=1e-6) / radius
    return z * (size.asinh() / size)


def _expand(point: Tensor, radius: float) -> tuple[Tensor, Tensor]:
    size = point.norm(dim=-1, keepdim=True).clamp(min=1e-6) / radius
    ratio = size.sinh() / size
    return point * ratio, ((point.size(-1) - 1) * ratio.log() + size.cosh().log()).squeeze(-1)

"""One optimiser for the whole VAE, where Pyro would make one a tensor."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from pyro.optim import PyroOptim
from torch import Tensor, nn

from .._internals import fused_adam
from ..params import bounded_params
from ..vae import VAE
from .options import Config
from .ranks import Ranks

_MOMENTUM, _ITERATIONS, _QUINTIC = 0.9, 3, (3.4445, -4.775, 2.0315)
_ADAM: dict[str, Any] = {"betas": (0.9, 0.999), "eps": 1e-8}


class _Rule(NamedTuple):
    rate: float
    weight_decay: float
    is_muon: bool


def joint_norm(grads: Sequence[Tensor]) -> Tensor:
    return torch.stack([(flat := grad.reshape(-1)) @ flat for grad in grads]).sum().sqrt()


class JointAdam(PyroOptim):
    """Sums gradients over ranks, clips their joint norm, and updates the weights in a fixed order."""

    def __init__(self, vae: VAE, config: Config, ranks: Ranks) -> None:
        self.ranks, self.limit = ranks, config.clip_norm * config.batch_size
        named = {name: weight for name, weight in vae.named_parameters() if weight.requires_grad}
        self.names, self.weights = list(named), [weight.detach() for weight in named.values()]
        self.positions = {id(weight): position for position, weight in enumerate(named.values())}
        self.means, self.squares = ([torch.zeros_like(weight) for weight in self.weights] for _ in range(2))
        self.steps = self.weights[0].new_zeros((), dtype=torch.float32)
        self._one = torch.ones_like(self.steps)
        shapes = bounded_params(vae)
        layers = {id(layer.weight) for layer in vae.decoder.modules() if isinstance(layer, nn.Linear)}
        self.groups: dict[_Rule, list[int]] = {}
        for identity, position in self.positions.items():
            rule = _Rule(config.shape_lr if identity in shapes else config.lr, 0.0, False)
            if identity in layers:
                rule = _Rule(config.lr, config.weight_decay, config.optimizer == "muon")
            self.groups.setdefault(rule, []).append(position)
        # A recorded step would freeze a Python number, so each rate is a tensor that changes in place.
        dtype = torch.float64 if self._one.is_cpu else torch.float32
        self.rates = {rate: self._one.new_full((), rate, dtype=dtype) for rate, *_ in self.groups}

    def scale_rates(self, factor: float) -> None:
        for rate, current in self.rates.items():
            current.fill_(rate * factor)

    def __call__(self, params: Iterable[Tensor]) -> None:
        given = {param: param.grad for param in params if param.grad is not None}
        self.apply_gradients(list(given), list(given.values()))

    def apply_gradients(self, params: Sequence[Tensor], given: Sequence[Tensor]) -> None:
        """Take a step. A weight with no gradient, as on a rank with no rows, counts as having zeros."""
        by_position = {self.positions.get(id(param)): grad for param, grad in zip(params, given)}
        if None in by_position:
            raise ValueError(
                "the model or guide has a pyro.param that is not part of the VAE, so it could not be saved with "
                "it: make it an nn.Parameter of your module"
            )
        grads = [by_position[i] if i in by_position else torch.zeros_like(w) for i, w in enumerate(self.weights)]
        self.ranks.sum_all(grads)
        divisor = (joint_norm(grads) / self.limit).clamp_(min=1).float() if self.limit else None
        self.steps.add_(self._one)
        for (rate, decay, is_muon), group in self.groups.items():
            options = _ADAM | {"lr": self.rates[rate], "weight_decay": decay, "decoupled_weight_decay": decay > 0}
            if is_muon:
                for i in group:
                    _muon(self.weights[i], grads[i] if divisor is None else grads[i] / divisor, self.means[i], options)
            else:
                members = [(self.weights[i], grads[i], self.means[i], self.squares[i], self.steps) for i in group]
                fused_adam(members, options, divisor)

    def tensors(self) -> dict[str, Tensor]:
        moments = {"mean": self.means, "square": self.squares}
        named = {f"{kind}.{name}": t for kind, each in moments.items() for name, t in zip(self.names, each)}
        return named | {"steps": self.steps}


def _muon(weight: Tensor, grad: Tensor, momentum: Tensor, options: dict[str, Any]) -> None:
    """A step along the momentum with its singular values made about equal (Jordan et al., 2024), sized as Adam's.

    torch's own Muon works in bfloat16 with a Python rate, which a recorded step could not follow.
    """
    step = grad.lerp(momentum.lerp_(grad, 1 - _MOMENTUM), _MOMENTUM)
    step = step.t().contiguous() if (is_tall := step.size(0) > step.size(1)) else step
    step, (first, third, fifth) = step / (step.norm() + 1e-9), _QUINTIC
    identity = torch.eye(len(step), dtype=step.dtype, device=step.device)
    for _ in range(_ITERATIONS):
        square = step @ step.t()
        step = (first * identity + (third * identity + fifth * square) @ square) @ step
    rate = options["lr"].to(weight.dtype)
    weight.mul_(1 - rate * options["weight_decay"])
    weight.sub_((step.t().contiguous() if is_tall else step) * (rate * 0.2 * max(step.shape) ** 0.5))

"""One Adam for the whole VAE, where Pyro would make one a tensor."""

from collections.abc import Iterable, Sequence

import torch
from pyro.optim import PyroOptim
from torch import Tensor, nn

from .._internals import fused_adam
from ..params import bounded_params
from .options import Config
from .ranks import Ranks

_ADAM = {"betas": (0.9, 0.999), "eps": 1e-8, "weight_decay": 0.0}


def joint_norm(grads: Sequence[Tensor]) -> Tensor:
    return torch.stack([(flat := grad.reshape(-1)) @ flat for grad in grads]).sum().sqrt()


class JointAdam(PyroOptim):
    """Sums gradients over ranks, clips their joint norm, and updates the weights in a fixed order."""

    def __init__(self, vae: nn.Module, config: Config, ranks: Ranks) -> None:
        self.ranks, self.limit = ranks, config.clip_norm * config.batch_size
        named = {name: weight for name, weight in vae.named_parameters() if weight.requires_grad}
        self.names, self.weights = list(named), [weight.detach() for weight in named.values()]
        self.positions = {id(weight): position for position, weight in enumerate(named.values())}
        self.means, self.squares = ([torch.zeros_like(weight) for weight in self.weights] for _ in range(2))
        self.steps = self.weights[0].new_zeros((), dtype=torch.float32)
        self._one = torch.ones_like(self.steps)
        shapes = bounded_params(vae)
        self.groups: dict[float, list[int]] = {}
        for identity, position in self.positions.items():
            self.groups.setdefault(config.shape_lr if identity in shapes else config.lr, []).append(position)
        # A recorded step would freeze a Python number, so each rate is a tensor that changes in place.
        dtype = torch.float64 if self._one.is_cpu else torch.float32
        self.rates = {rate: self._one.new_full((), rate, dtype=dtype) for rate in self.groups}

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
        for rate, group in self.groups.items():
            members = [(self.weights[i], grads[i], self.means[i], self.squares[i], self.steps) for i in group]
            fused_adam(members, {**_ADAM, "lr": self.rates[rate]}, divisor)

    def tensors(self) -> dict[str, Tensor]:
        moments = {"mean": self.means, "square": self.squares}
        named = {f"{kind}.{name}": t for kind, each in moments.items() for name, t in zip(self.names, each)}
        return named | {"steps": self.steps}

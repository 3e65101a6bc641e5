"""One Adam for the whole VAE, where Pyro would make one a tensor."""

from collections.abc import Iterable

import torch
from pyro.optim import PyroOptim
from torch import Tensor, nn

from .. import internals
from ..params import BoundedParam
from .config import Config
from .ranks import Ranks

_ADAM = {"betas": (0.9, 0.999), "eps": 1e-8, "weight_decay": 0.0}


class JointAdam(PyroOptim):
    """Sums gradients over ranks, clips their joint norm, and updates the weights in a fixed order."""

    def __init__(self, vae: nn.Module, config: Config, ranks: Ranks) -> None:
        self.ranks, self.limit = ranks, config.clip_norm * config.batch_size
        self.rate_factor = 1.0
        self.named: dict[str, Tensor] = {
            name: weight for name, weight in vae.named_parameters() if weight.requires_grad
        }
        self.weights = dict.fromkeys(self.named.values())
        self.state = {
            weight: {
                "step": torch.zeros((), dtype=torch.float32, device=weight.device),
                "exp_avg": torch.zeros_like(weight),
                "exp_avg_sq": torch.zeros_like(weight),
            }
            for weight in self.weights
        }
        shapes = {part.unconstrained for part in vae.modules() if isinstance(part, BoundedParam)}
        self.groups = [
            (config.lr, [weight for weight in self.weights if weight not in shapes]),
            (config.shape_lr, [weight for weight in self.weights if weight in shapes]),
        ]

    def __call__(self, params: Iterable[Tensor]) -> None:
        if strangers := [param for param in params if param not in self.weights and param.requires_grad]:
            raise ValueError(
                f"a pyro.param of shape {tuple(strangers[0].shape)} is not part of the VAE, so it could not be "
                "saved with it: make it an nn.Parameter of your module"
            )
        self.apply({weight: weight.grad for weight in self.weights if weight.grad is not None})

    def apply(self, given: dict[Tensor, Tensor]) -> None:
        """Take a step. A weight with no gradient, as on a rank with no rows, counts as having zeros."""
        grads = {weight: given[weight] if weight in given else torch.zeros_like(weight) for weight in self.weights}
        self.ranks.sum_all(list(grads.values()))
        if self.limit:
            internals.clip_norm(list(grads.values()), self.limit)
        for rate, weights in self.groups:
            if weights:
                options = {**_ADAM, "lr": rate * self.rate_factor}
                internals.fused_adam(weights, [grads[w] for w in weights], [self.state[w] for w in weights], options)

    def tensors(self) -> dict[str, Tensor]:
        return {f"{key}.{name}": value for name, w in self.named.items() for key, value in self.state[w].items()}

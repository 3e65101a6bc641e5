"""Linear and multi-layer networks."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn


class InputLinear(nn.Module):
    """`nn.Linear` with one row of weights an input, the layout in which sparse inputs can skip rows."""

    def __init__(self, inputs: int, outputs: int, bias: bool = True) -> None:
        super().__init__()
        layer = nn.Linear(inputs, outputs, bias)
        self.weight = nn.Parameter(layer.weight.detach().t().contiguous())
        self.bias = layer.bias

    def forward(self, x: Tensor) -> Tensor:
        return x @ self.weight if self.bias is None else x @ self.weight + self.bias


def mlp(sizes: Sequence[int], bias: bool = True) -> nn.Sequential:
    """Layers of these sizes with SiLU between them. Two sizes make a linear map."""
    layers: list[nn.Module] = [InputLinear(sizes[0], sizes[1], bias)]
    for inputs, outputs in pairwise(sizes[1:]):
        layers += [nn.SiLU(), nn.Linear(inputs, outputs, bias)]
    return nn.Sequential(*layers)


class TableEncoder(nn.Module):
    """An MLP for standardised columns that is told which cells are missing, and tames wild ones.

    While training it hides cells from itself in a fraction `hide` of the rows, so that it learns
    to encode rows with gaps even from a complete table. The likelihood still sees those cells.
    """

    reads_nan = True

    def __init__(self, sizes: Sequence[int], bias: bool = True, hide: float = 0.0) -> None:
        super().__init__()
        self.hide = hide
        self.layers = mlp([2 * sizes[0], *sizes[1:]], bias)

    def forward(self, x: Tensor) -> Tensor:
        missing = x.isnan()
        if self.training and self.hide:
            # A chosen row loses each cell with a probability between 0 and 1/2.
            rate = (self.hide - torch.rand_like(x[..., :1])) / (2 * self.hide)
            missing = missing | (torch.rand_like(x) < rate)
        tamed = 3 * torch.asinh(x.masked_fill(missing, 0.0) / 3)
        return self.layers(torch.cat([tamed, missing.to(x.dtype)], dim=-1))

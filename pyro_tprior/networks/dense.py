"""Linear and multi-layer networks."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn




class TransposedLinear(nn.Module):
    """`nn.Linear` with one row of weights an input."""

    def __init__(self, inputs: int, outputs: int, bias: bool = True) -> None:
        super().__init__()
        layer = nn.Linear(inputs, outputs, bias)
        self.out_features = outputs
        self.weight = nn.Parameter(layer.weight.detach().t().contiguous())
        self.bias = layer.bias

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.linear(x, self.weight.t(), self.bias)


def linear(inputs: int, outputs: int, bias: bool, sparse: bool = False) -> nn.Module:
    """A dense layer, laid out for speed: long rows of weights, or rows that `sparse` inputs can skip."""
    return (TransposedLinear if sparse or inputs < outputs else nn.Linear)(inputs, outputs, bias)


def mlp(sizes: Sequence[int], bias: bool = True, sparse: bool = False) -> nn.Sequential:
    """Layers of these sizes with SiLU between them. Two sizes make a linear map."""
    layers: list[nn.Module] = [linear(sizes[0], sizes[1], bias, sparse)]
    for inputs, outputs in pairwise(sizes[1:]):
        layers += [nn.SiLU(), linear(inputs, outputs, bias)]
    return nn.Sequential(*layers)


class TableEncoder(nn.Module):
    """An MLP for standardised columns that tames wild cells, and reads a missing one as the median.

    With `hide`, it is also told which cells are missing. While training it then hides cells from itself in
    that share of the rows, and so learns to encode gaps even from a complete table. The likelihood still
    sees those cells.
    """

    reads_nan = True

    def __init__(self, sizes: Sequence[int], bias: bool = True, hide: float = 0.0, sparse: bool = False) -> None:
        super().__init__()
        self.hide = hide
        self.layers = mlp([(2 if hide else 1) * sizes[0], *sizes[1:]], bias, sparse)

    def forward(self, x: Tensor) -> Tensor:
        missing = x.isnan()
        if self.training and self.hide:
            # A chosen row loses each cell with a probability between 0 and 1/2.
            rate = (self.hide - torch.rand_like(x[..., :1])) / (2 * self.hide)
            missing = missing | (torch.rand_like(x) < rate)
        x = x.masked_fill(missing, 0.0)
        tamed = torch.copysign(4 * torch.log1p(x.abs() / 4), x)
        return self.layers(torch.cat([tamed, missing.to(x.dtype)], dim=-1) if self.hide else tamed)

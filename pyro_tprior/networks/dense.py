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
    """An MLP for standardised columns. It tames wild cells and, with `marks_missing`, is told which are missing."""

    reads_nan = True

    def __init__(self, sizes: Sequence[int], bias: bool, marks_missing: bool, sparse: bool) -> None:
        super().__init__()
        self.marks_missing = marks_missing
        self.layers = mlp([(1 + marks_missing) * sizes[0], *sizes[1:]], bias, sparse)

    def forward(self, x: Tensor) -> Tensor:
        filled = x.nan_to_num(0.0)
        tamed = torch.copysign(4 * torch.log1p(filled.abs() / 4), filled)
        return self.layers(torch.cat([tamed, x.isnan().to(x.dtype)], dim=-1) if self.marks_missing else tamed)

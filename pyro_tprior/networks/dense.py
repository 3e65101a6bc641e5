"""Linear and multi-layer networks."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn


def mlp(sizes: Sequence[int], bias: bool = True) -> nn.Sequential:
    """Layers of these sizes with SiLU between them. Two sizes make a linear map."""
    layers = [layer for pair in pairwise(sizes) for layer in (nn.SiLU(), nn.Linear(*pair, bias))]
    return nn.Sequential(*layers[1:])


class ScaledEncoder(nn.Module):
    """An MLP for standardised columns. It tames wild cells and, with `marks_missing`, is told which are missing."""

    reads_nan = True

    def __init__(self, sizes: Sequence[int], bias: bool, marks_missing: bool) -> None:
        super().__init__()
        self.marks_missing = marks_missing
        self.layers = mlp([(1 + marks_missing) * sizes[0], *sizes[1:]], bias)

    def forward(self, x: Tensor) -> Tensor:
        filled = x.nan_to_num(0.0)
        tamed = torch.copysign(4 * torch.log1p(filled.abs() / 4), filled)
        return self.layers(torch.cat([tamed, x.isnan().to(x.dtype)], dim=-1) if self.marks_missing else tamed)

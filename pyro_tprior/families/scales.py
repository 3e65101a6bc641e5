"""From unconstrained encoder outputs to a location and a scale."""

import torch
from torch import Tensor
from torch.nn.functional import softplus

# Softplus underflows to zero.
_SCALE_FLOOR = 1e-4
# A random triangle is ill-conditioned, so off-diagonals start, and move, at a fraction of the diagonal's pace.
_OFF_DIAGONAL_GAIN = 0.1


def num_inputs(dim: int, full_covariance: bool) -> int:
    return dim * (dim + 3) // 2 if full_covariance else 2 * dim


def loc_and_scale(inputs: Tensor, dim: int, full_covariance: bool = False) -> tuple[Tensor, Tensor]:
    """Read `dim` locations, `dim` scales and, for a full covariance, the triangle below them, row by row."""
    expected = num_inputs(dim, full_covariance)
    if inputs.size(-1) != expected:
        raise ValueError(f"the encoder gave {inputs.size(-1)} locations and scales, not {expected}")
    loc, raw_scale, below = inputs.split([dim, dim, expected - 2 * dim], dim=-1)
    scale = softplus(raw_scale) + _SCALE_FLOOR
    if not full_covariance:
        return loc, scale
    rows, columns = torch.tril_indices(dim, dim, -1, device=inputs.device)
    flat = torch.diag_embed(scale).flatten(-2).index_copy(-1, rows * dim + columns, _OFF_DIAGONAL_GAIN * below)
    return loc, flat.unflatten(-1, (dim, dim))

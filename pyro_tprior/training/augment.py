"""Random changes to a training batch, made before the model and the guide see it."""

import math

import torch
from torch import Tensor
from torch.nn.functional import grid_sample, pad

from ..data import Schema
from .options import Config


def augment(x: Tensor, config: Config, schema: Schema) -> Tensor:
    if config.jitter and len(x):
        x = jitter_images(x, schema, config.jitter)
    return hide_cells(x, config.hide, schema.features) if config.hide else x


def hide_cells(x: Tensor, share: float, features: int) -> Tensor:
    """Make cells missing at random, so that the encoder learns to handle gaps even from a complete table.

    A `share` of the rows lose each cell with a probability between 0 and 1/2. The ELBO of what is left
    bounds the marginal of the same model, so this does not change what the model should be.
    """
    rate = (share - torch.rand_like(x[:, :1])) / (2 * share)
    hidden = x.new_empty(len(x), features).uniform_() < rate
    return x.masked_fill(pad(hidden, (0, x.size(1) - features)), math.nan)


def jitter_images(x: Tensor, schema: Schema, strength: float) -> Tensor:
    """Shift, stretch and shear each image a little, so that a convolutional network cannot learn it by heart."""
    images = schema.as_images(x)
    height, width = images.shape[2:]
    maps = torch.eye(2, 3, device=x.device) + x.new_empty(len(x), 2, 3).uniform_(-strength, strength)
    across, down = (torch.linspace(1 / size - 1, 1 - 1 / size, size, device=x.device) for size in (width, height))
    by_across, by_down, offset = maps[..., None, None].unbind(2)
    grid = (by_across * across + (by_down * down[:, None] + offset)).permute(0, 2, 3, 1)
    jittered = torch.empty_like(x)
    schema.as_images(jittered).copy_(grid_sample(images, grid, "nearest", "border", align_corners=False))
    return jittered

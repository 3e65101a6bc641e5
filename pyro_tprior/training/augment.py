"""Random changes to a training batch, made before the model and the guide see it."""

import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from ..batch import Batch
from ..data import Schema
from .options import Config


def augment(batch: Batch, config: Config, schema: Schema) -> Batch:
    if config.jitter and batch.size:
        batch = batch._replace(cells=jitter_images(batch.cells, schema, config.jitter))
    return hide_cells(batch, config.hide) if config.hide else batch


def hide_cells(batch: Batch, share: float) -> Batch:
    """Make cells missing at random, so that the encoder learns to handle gaps even from a complete table.

    A `share` of the rows lose each cell with a probability between 0 and 1/2. The ELBO of what is left
    bounds the marginal of the same model, so this does not change what the model should be.
    """
    rate = (share - torch.rand_like(batch.cells[:, :1])) / (2 * share)
    return batch.hiding(torch.empty_like(batch.cells).uniform_() < rate)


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

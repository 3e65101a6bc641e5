"""Convolutional networks for images of any size, stored as flat rows."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

_FINEST_GRID, _COARSEST_GRID = 32, 8
_FIRST_WIDTH = 32

# Height, width, channels, and whether a flat row holds one whole channel after another.
ImageShape = tuple[int, int, int, bool]


class _Pyramid(nn.Module):
    """An image cut into square patches, at most 32 a side, whose grid is then halved to at most 8 a side."""

    def __init__(self, shape: ImageShape) -> None:
        super().__init__()
        self.height, self.width, self.channels, self.channels_first = shape
        self.patch = 2 ** max(1, math.ceil(math.log2(max(shape[:2]) / _FINEST_GRID)))
        halvings = max(0, math.ceil(math.log2(max(shape[:2]) / self.patch / _COARSEST_GRID)))
        self.widths = [_FIRST_WIDTH * 2**level for level in range(halvings + 1)]
        self.stride = self.patch * 2**halvings
        self.grid = (math.ceil(self.height / self.stride), math.ceil(self.width / self.stride))
        self.flat_size = math.prod(self.grid) * self.widths[-1]


class ConvEncoder(_Pyramid):
    """A dense layer on each patch, strided convolutions, then two dense layers. Pixels count from `background`."""

    def __init__(
        self, shape: ImageShape, hidden: int, outputs: int, bias: bool = True, background: float = 0.0
    ) -> None:
        super().__init__(shape)
        self.background = background
        self.embed = nn.Sequential(nn.Linear(self.patch**2 * self.channels, self.widths[0], bias), nn.SiLU())
        layers: list[nn.Module] = []
        for fine, coarse in pairwise(self.widths):
            layers += [nn.Conv2d(fine, coarse, 4, 2, 1, bias=bias), nn.SiLU()]
        self.convolutions = nn.Sequential(*layers)
        self.dense = nn.Sequential(nn.Linear(self.flat_size, hidden, bias), nn.SiLU(), nn.Linear(hidden, outputs, bias))

    def forward(self, x: Tensor) -> Tensor:
        if self.channels_first:
            x = torch.unflatten(x, -1, (self.channels, -1)).mT.flatten(-2)
        images = x.reshape(-1, self.height, self.width, self.channels) - self.background
        images = pad(images, (0, 0, 0, -self.width % self.stride, 0, -self.height % self.stride))
        rows = images.view(len(images), -1, self.patch, images.size(2) // self.patch, self.patch * self.channels)
        # Channels stay last in memory throughout, which is the layout that convolutions are fastest in.
        features = self.convolutions(self.embed(rows.transpose(2, 3).flatten(3)).permute(0, 3, 1, 2)).permute(
            0, 2, 3, 1
        )
        return self.dense(features.reshape(*x.shape[:-1], self.flat_size))


class ConvDecoder(_Pyramid):
    """The encoder's mirror image."""

    def __init__(self, shape: ImageShape, hidden: int, inputs: int, bias: bool = True) -> None:
        super().__init__(shape)
        self.dense = nn.Sequential(
            nn.Linear(inputs, hidden, bias), nn.SiLU(), nn.Linear(hidden, self.flat_size, bias), nn.SiLU()
        )
        layers: list[nn.Module] = []
        for coarse, fine in pairwise(reversed(self.widths)):
            layers += [nn.ConvTranspose2d(coarse, fine, 4, 2, 1, bias=bias), nn.SiLU()]
        layers.append(nn.Conv2d(self.widths[0], self.patch**2 * self.channels, 3, padding=1, bias=bias))
        self.convolutions = nn.Sequential(*layers)

    def forward(self, z: Tensor) -> Tensor:
        features = self.dense(z).view(-1, *self.grid, self.widths[-1])
        patches = self.convolutions(features.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        rows = torch.unflatten(patches, -1, (self.patch, -1)).transpose(2, 3).flatten(1, 2).flatten(2)
        pixels = rows[:, : self.height, : self.width * self.channels].reshape(*z.shape[:-1], -1, self.channels)
        return (pixels.mT if self.channels_first else pixels).flatten(-2)

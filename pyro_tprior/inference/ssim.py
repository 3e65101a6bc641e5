"""SSIM (Wang et al., 2004) for whole batches, as scikit-image computes it one image at a time."""

import numpy as np
import torch
from torch import Tensor

WINDOW = 7
_CACHED_CELLS = 2**17


def similarity(first: Tensor, second: Tensor, data_range: float = 1.0) -> np.ndarray:
    """`ssim`, a few images at a time, which keeps the work in the CPU's cache."""
    rows = len(first) if first.is_cuda else max(1, _CACHED_CELLS // first[0].numel())
    pairs = zip(first.split(rows), second.expand_as(first).split(rows))
    return torch.cat([ssim(one, other, data_range) for one, other in pairs]).cpu().numpy()


def ssim(first: Tensor, second: Tensor, data_range: float = 1.0) -> Tensor:
    """One value an image, from (images, channels, height, width), with a uniform 7x7 window."""
    mean_1, mean_2 = _window_mean(first), _window_mean(second)
    product, squares = mean_1 * mean_2, mean_1.square() + mean_2.square()
    unbiased = WINDOW**2 / (WINDOW**2 - 1)
    covariance = unbiased * (_window_mean(first * second) - product)
    variances = unbiased * (_window_mean(first.square() + second.square()) - squares)
    c1, c2 = (0.01 * data_range) ** 2, (0.03 * data_range) ** 2
    return ((2 * product + c1) * (2 * covariance + c2) / ((squares + c1) * (variances + c2))).mean((1, 2, 3))


def _window_mean(images: Tensor) -> Tensor:
    for dim in (-2, -1):
        size = images.size(dim) - WINDOW + 1
        total = images.narrow(dim, 0, size) + images.narrow(dim, 1, size)
        for shift in range(2, WINDOW):
            total += images.narrow(dim, shift, size)
        images = total
    return images / WINDOW**2

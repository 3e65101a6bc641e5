"""What all figures share: colour-blind-safe colours, and drawing without touching pyplot's global state."""

import io
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..data.io.atomic import write_atomically

# Okabe and Ito's palette.
COLOURS = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9", "#000000"]
GREY = "#999999"


def figure(width: float, height: float) -> Figure:
    return Figure(figsize=(width, height), layout="constrained")


def label(axes: Axes, title: str = "", x: str = "", y: str = "") -> None:
    """Column names are the user's text, so a dollar sign in one is no formula."""
    axes.set_title(title, fontsize=11, parse_math=False)
    axes.set_xlabel(x, parse_math=False)
    axes.set_ylabel(y, parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)


def scatter(axes: Axes, points: np.ndarray, **style: Any) -> None:
    axes.scatter(points[:, 0], points[:, 1], **{"s": 7, "linewidths": 0, "alpha": 0.7, **style})


def show_images(axes: Axes, grid: np.ndarray) -> None:
    """Draw images in [0, 1], given as (rows, columns, channels, height, width)."""
    padded = np.pad(grid.clip(0, 1), [(0, 0)] * 3 + [(1, 1)] * 2, constant_values=0.6)
    rows, _, channels, height, _ = padded.shape
    sheet = padded.transpose(0, 3, 1, 4, 2).reshape(rows * height, -1, channels)
    axes.imshow(sheet if channels == 3 else sheet[..., 0], cmap="gray", vmin=0, vmax=1)
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set_visible(False)


def save(drawn: Figure, path: Path, dpi: int = 110) -> None:
    content = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        drawn.savefig(content, format="png", dpi=dpi)
    write_atomically(path, content.getvalue())

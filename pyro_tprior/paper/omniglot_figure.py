"""Figure 5: the spread of SSIM over the test images, and four of them rebuilt by each prior."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ..run import plots

# Each prior's "by_image" SSIMs and its flat "examples", in bytes.
Arrays = dict[str, dict[str, np.ndarray]]


def draw(arrays: Arrays, originals: np.ndarray, baselines: pd.DataFrame, path: Path) -> None:
    """`originals` are the images behind the examples, as (count, height, width)."""
    figure = plots.figure(12, 4.6)
    spread, pictures = figure.subplots(1, 2)
    _spread(spread, arrays, baselines)
    rebuilt = (each["examples"].reshape(originals.shape) / 255 for each in arrays.values())
    plots.show_images(pictures, np.stack([originals, *rebuilt], axis=1)[:, :, None])
    pictures.set_xticks((np.arange(len(arrays) + 1) + 0.5) * (originals.shape[2] + 2), ["original", *arrays])
    pictures.set_title("Four random test characters", fontsize=11)
    plots.save(figure, path, dpi=150)


def _spread(axes: Axes, arrays: Arrays, baselines: pd.DataFrame) -> None:
    ssims = {prior: each["by_image"] for prior, each in arrays.items()}
    violins = axes.violinplot(list(ssims.values()), showmeans=True, showextrema=False)
    violins["cmeans"].set_color("black")
    for body, colour in zip(violins["bodies"], plots.COLOURS):  # type: ignore[call-overload]
        body.set(facecolor=colour, alpha=0.7)
    for row, style in zip(baselines.itertuples(), ("--", ":")):
        axes.axhline(row.ssim, color="black", linestyle=style, linewidth=1, label=f"{row.prior}: {row.ssim:.3f}")
    axes.set_xticks(range(1, len(ssims) + 1), [f"{prior}\n{each.mean():.3f}" for prior, each in ssims.items()])
    axes.legend(frameon=False, ncols=2, loc="upper center", bbox_to_anchor=(0.5, -0.13))
    plots.label(axes, "SSIM of each test image, and its mean", y="SSIM (higher is better)")

"""The four panels of a check: distances, tail quantiles, pairwise dependence and tail dependence."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

from ..verbs.check import Check
from . import plots
from .plots import COLOURS, GREY, label, scatter

_BARS, _CURVES, _NAME_LENGTH = 12, 6, 24


def save(check: Check, path: Path) -> None:
    figure = plots.figure(11, 8)
    draw(check, figure.subplots(2, 2).flatten().tolist())
    path.parent.mkdir(parents=True, exist_ok=True)
    plots.save(figure, path)


def draw(check: Check, panels: Sequence[Axes]) -> None:
    _distances(panels[0], check)
    _quantiles(panels[1], check)
    _against(panels[2], check.correlations, "Rank correlation of each pair")
    _against(panels[3], check.tail_dependence, f"How often a pair is in its outer {check.joint_level:.0%} together")


def _distances(axes: Axes, check: Check) -> None:
    worst = check.columns.distance.nlargest(_BARS)[::-1]
    axes.barh(range(len(worst)), worst, color=COLOURS[0])
    axes.set_yticks(range(len(worst)), [name[:_NAME_LENGTH] for name in worst.index], parse_math=False)
    label(axes, "The columns that fit worst", "distance of samples from real rows (0 to 1)")


def _quantiles(axes: Axes, check: Check) -> None:
    """The quantiles of the columns with the longest tails, on a scale that is logarithmic far out."""
    curves = []
    for index, name in enumerate(check.names):
        real, samples = check.observed(index)
        if index not in check.levels and len(real) > 1 and np.ptp(real):
            outer = np.geomspace(min(0.25, 1 / len(real)), 0.5, 15)
            points = np.stack([np.quantile(cells, np.append(outer, 1 - outer)) for cells in (real, samples)], 1)
            offsets = np.abs(real - np.median(real))
            curves.append((name, (points - np.median(real)) / np.median(offsets[offsets > 0])))
    curves = sorted(curves, key=lambda curve: -np.abs(curve[1][:, 0]).max())[:_CURVES]
    for (name, points), colour in zip(curves, COLOURS):
        scatter(axes, points, s=14, color=colour, label=" " + name[:_NAME_LENGTH].replace("$", r"\$"))
    if curves:
        ends = [function([function(points) for _, points in curves]) for function in (np.min, np.max)]
        axes.plot(ends, ends, color=GREY, linewidth=1, zorder=0)
        axes.set_xscale("symlog", linthresh=1, linscale=0.4)
        axes.set_yscale("symlog", linthresh=1, linscale=0.4)
        axes.legend(frameon=False, fontsize=8)
    label(axes, "Quantiles, out to the last real row", "real (typical deviations from the median)", "samples")


def _against(axes: Axes, pairs: np.ndarray, title: str) -> None:
    if len(pairs):
        scatter(axes, pairs, s=12, color=COLOURS[0])
        ends = min(0, pairs.min()), max(0.3, pairs.max())  # A closer view would make noise look like a misfit.
        axes.plot(ends, ends, color=GREY, linewidth=1, zorder=0)
    else:
        axes.text(0.5, 0.5, "The table has no such pair.", color=GREY, ha="center")
    label(axes, title, "real", "samples")

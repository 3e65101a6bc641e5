"""The panels of a check: calibration, distances, tail quantiles, pairwise dependence and tail dependence."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from ..data.units import MIN_UNITS
from ..verbs.check import Check
from . import plots
from .plots import COLOURS, GREY, label, scatter

_BARS, _CURVES, _NAME_LENGTH = 12, 6, 24
_CHANCES = [0.01, 0.1, 0.5, 0.9, 0.99]


def save(check: Check, path: Path) -> None:
    figure = plots.figure(11, 4 * rows_for(check))
    draw(check, figure.subplots(rows_for(check), 2).flatten().tolist())
    path.parent.mkdir(parents=True, exist_ok=True)
    plots.save(figure, path)


def rows_for(check: Check) -> int:
    """How many rows of two panels `draw` fills."""
    return 3 if check.calibration else 2


def draw(check: Check, panels: Sequence[Axes]) -> None:
    *first, distances, quantiles, pairs, tails = panels
    if first:
        _calibration(check, *first)
    _distances(distances, check)
    _quantiles(quantiles, check)
    _against(pairs, check.correlations, "Rank correlation of each pair")
    _against(tails, check.tail_dependence, f"How often a pair is in its outer {check.joint_level:.0%} together")


def _calibration(check: Check, passing: Axes, tenths: Axes) -> None:
    for (name, (levels, passed, expected, actual)), colour in zip(check.calibration.items(), COLOURS):
        style: dict[str, Any] = {
            "marker": "o",
            "markersize": 4,
            "linewidth": 1,
            "color": colour,
            "label": _legend(name),
        }
        passing.plot(1 - levels, passed.clip(1e-3, 1 - 1e-3), **style)
        unit = 1.0 if len(check.calibration) == 1 else np.abs(expected).mean() or 1.0
        tenths.plot(expected / unit, actual / unit, **style)
    passing.plot([0.005, 0.995], [0.005, 0.995], color=GREY, linewidth=1, zorder=0)
    passing.set(xscale="logit", yscale="logit")
    for axis in passing.xaxis, passing.yaxis:
        axis.set_ticks(_CHANCES, [f"{each:.0%}" for each in _CHANCES])
        axis.set_minor_locator(NullLocator())
    middle = float(np.mean(tenths.get_xlim()))
    tenths.axline((middle, middle), slope=1, color=GREY, linewidth=1, zorder=0)
    passing.legend(frameon=False, fontsize=8)
    label(passing, "How often each predicted quantile is passed", "as promised", "in real rows")
    units = "" if len(check.calibration) == 1 else ", over the target's mean"
    label(tenths, "Each tenth of the rows, by their prediction", f"expected{units}", "actual")


def _legend(name: str) -> str:
    return " " + name[:_NAME_LENGTH].replace("$", r"\$")


def _distances(axes: Axes, check: Check) -> None:
    worst = check.modelled.distance.nlargest(_BARS)[::-1]
    axes.barh(range(len(worst)), worst, color=COLOURS[0])
    axes.set_yticks(range(len(worst)), [name[:_NAME_LENGTH] for name in worst.index], parse_math=False)
    label(axes, "The columns that fit worst", "distance of samples from real rows (0 to 1)")


def _quantiles(axes: Axes, check: Check) -> None:
    """The quantiles of the columns with the longest tails, on a scale that is logarithmic far out."""
    curves = []
    for index, name in enumerate(check.names):
        real, samples = check.observed(index)
        if index not in check.levels and len(real) >= 2 * MIN_UNITS and np.ptp(real):
            # The picture goes into the run folder, so it stops short of the outermost rows.
            outer = np.geomspace(MIN_UNITS / len(real), 0.5, 15)
            points = np.stack([np.quantile(cells, np.append(outer, 1 - outer)) for cells in (real, samples)], 1)
            offsets = np.abs(real - np.median(real))
            curves.append((name, (points - np.median(real)) / np.median(offsets[offsets > 0])))
    curves = sorted(curves, key=lambda curve: -np.abs(curve[1][:, 0]).max())[:_CURVES]
    for (name, points), colour in zip(curves, COLOURS):
        scatter(axes, points, s=14, color=colour, label=_legend(name))
    if curves:
        ends = [function([function(points) for _, points in curves]) for function in (np.min, np.max)]
        axes.plot(ends, ends, color=GREY, linewidth=1, zorder=0)
        axes.set_xscale("symlog", linthresh=1, linscale=0.4)
        axes.set_yscale("symlog", linthresh=1, linscale=0.4)
        axes.legend(frameon=False, fontsize=8)
    label(axes, "Quantiles, far into the tails", "real (typical deviations from the median)", "samples")


def _against(axes: Axes, pairs: np.ndarray, title: str) -> None:
    if len(pairs):
        scatter(axes, pairs, s=12, color=COLOURS[0])
        ends = min(0, pairs.min()), max(0.3, pairs.max())  # A closer view would make noise look like a misfit.
        axes.plot(ends, ends, color=GREY, linewidth=1, zorder=0)
    else:
        axes.text(0.5, 0.5, "The table has no such pair.", color=GREY, ha="center")
    label(axes, title, "real", "samples")

"""Figures 2, 3 and 4. Points are the first split's; errors are means over all splits."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..compare.jobs import Study
from ..data.ovals import draw_ovals, split_ovals
from ..run import plots

_MARKERS = "osD^v"  # Clusters differ in shape as well as in colour.
_PANEL_INCHES = 2.25


def draw(study: Study, sigmas: pd.DataFrame, priors: pd.DataFrame) -> None:
    rows = {
        f"σ: {reading},\n{_biases(bias)}": {
            f"σ = {sigma:g}": runs for sigma, runs in group.groupby("sigma", sort=False)
        }
        for (reading, bias), group in sigmas.groupby(["reading", "bias"], sort=False)
    }
    plots.save(_reconstructions(study, rows), study.path / "figure-2.png", dpi=130)
    rows = {
        f"{_biases(bias)},\n{df} df": dict(
            list(priors[(priors.bias == bias) & priors.df_source.isin([df, "none"])].groupby("prior", sort=False))
        )
        for bias in (False, True)
        for df in ("amortized", "learned")
    }
    plots.save(_reconstructions(study, rows), study.path / "figure-3.png", dpi=130)
    plots.save(_latents(study, next(iter(rows.values()))), study.path / "figure-4.png", dpi=130)


def _biases(bias: object) -> str:
    return "with biases" if bias else "no biases"


def _clusters(axes: Axes, points: np.ndarray | None = None) -> None:
    """The test rows, or points that stand for them."""
    everything, labels = draw_ovals()
    test = split_ovals()[1]
    for cluster, marker in enumerate(_MARKERS):
        chosen = (everything[test] if points is None else points)[labels[test] == cluster]
        plots.scatter(axes, chosen, color=plots.COLOURS[cluster], marker=marker)


def _reconstructions(study: Study, rows: dict[str, dict[str, pd.DataFrame]]) -> Figure:
    columns = 1 + len(next(iter(rows.values())))
    figure = plots.figure(_PANEL_INCHES * columns, _PANEL_INCHES * len(rows))
    for line, (title, panels) in zip(figure.subplots(len(rows), columns, sharex=True, sharey=True), rows.items()):
        _clusters(line[0])
        plots.label(line[0], "test data", y=f"{title}\nx₂")
        for axes, (name, runs) in zip(line[1:], panels.items()):
            _clusters(axes, study.arrays(runs.name.iloc[0])["rebuilt"])
            plots.label(axes, f"{name}: RMSE {runs.rmse.mean():.3f}")
    figure.supxlabel("x₁", fontsize=10)
    return figure


def _latents(study: Study, panels: dict[str, pd.DataFrame]) -> Figure:
    figure = plots.figure(_PANEL_INCHES * len(panels), 2.2 * _PANEL_INCHES)
    grid = figure.subplots(2, len(panels), sharex=True, sharey=True)
    first_split = {prior: study.arrays(runs.name.iloc[0]) for prior, runs in panels.items()}
    reach = 1.05 * max(np.abs(arrays["posterior"]).max() for arrays in first_split.values())
    for (top, bottom), (prior, arrays) in zip(grid.T, first_split.items()):
        plots.scatter(top, arrays["prior"], color=plots.GREY)
        _clusters(bottom, arrays["posterior"])
        first = top is grid[0, 0]
        plots.label(top, prior, y="prior p(z)\nz₂" if first else "")
        plots.label(bottom, x="z₁", y="aggregate posterior q(z)\nz₂" if first else "")
        top.set(xlim=(-reach, reach), ylim=(-reach, reach))
    figure.suptitle("Draws from each prior, and one z a test row, by cluster (no biases, amortized df)", fontsize=11)
    return figure

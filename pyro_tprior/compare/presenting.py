"""A study's results as Markdown and as a figure."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from ..run import plots
from . import statistics
from .measures import DIRECTIONS, HEADINGS


def markdown(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    cells = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells)]
    cells.insert(1, ["-" * width for width in widths])
    return "".join(f"| {' | '.join(map(str.ljust, row, widths))} |\n" for row in cells)


def with_interval(mean: float, half: float) -> str:
    """Rounded to two digits of the interval."""
    if math.isnan(mean):
        return "n/a"
    if not half > 1e-9 * abs(mean):
        return f"{mean:,.0f}" if abs(mean) >= 1000 else f"{mean:.4g}"
    digits = max(0, 1 - math.floor(math.log10(half)))
    return f"{mean:.{digits}f} ± {half:.{digits}f}"


def estimate(values: pd.Series, overlap: float) -> str:
    return with_interval(values.mean(), statistics.half_interval(values.to_numpy(float), overlap))


def summary_table(results: pd.DataFrame, by: list[str], headings: dict[str, str], overlap: float) -> str:
    """Each group's means, with their 95% intervals."""
    groups = results.reindex(columns=[*by, *headings]).groupby(by, sort=False)
    rows = ([*key, *(estimate(group[name], overlap) for name in headings)] for key, group in groups)
    return markdown([*by, *headings.values()], rows)


def pairs_of(results: pd.DataFrame, name: str, overlap: float) -> pd.DataFrame:
    by_seed = results.pivot(index="seed", columns="prior", values=name).dropna(axis=1)
    return statistics.pairwise(by_seed, DIRECTIONS[name], overlap)


def comparison(results: pd.DataFrame, overlap: float) -> tuple[str, str]:
    """The table of priors with a verdict for each measure, and the tables of all paired tests."""
    headings = {name: text for name, text in HEADINGS.items() if name != ("rmse" if "ssim" in results else "ssim")}
    summary = f"Test rows; means over {results.seed.nunique()} seed(s), with 95% intervals.\n\n"
    summary += summary_table(results, ["prior"], headings, overlap) + "\n"
    tests = ""
    for name in (name for name in DIRECTIONS if name in headings and name in results):
        pairs = pairs_of(results, name, overlap)
        summary += f"- By {headings[name]}, {statistics.verdict(pairs)}.\n"
        rows = ((p.better, p.worse, with_interval(p.difference, p.interval), f"{p.p:.2g}") for p in pairs.itertuples())
        tests += (
            f"\nPaired t-tests of {headings[name]}:\n\n{markdown(['better', 'worse', 'difference', 'p (Holm)'], rows)}"
        )
    return summary, tests


def draw_comparison(results: pd.DataFrame, overlap: float, path: Path) -> None:
    names = ["log_prob" if "log_prob" in results else "elbo", "ssim" if "ssim" in results else "rmse", "active_units"]
    figure = plots.figure(11, 3.4)
    panels = figure.subplots(1, 3, sharey=True)
    for axes, name in zip(panels, names):
        for row, (_, group) in enumerate(results.groupby("prior", sort=False)):
            values, colour = group[name].to_numpy(float), plots.COLOURS[row % len(plots.COLOURS)]
            axes.plot(values, np.full(len(values), row + 0.2), "|", color=plots.GREY)
            axes.errorbar(values.mean(), row, xerr=statistics.half_interval(values, overlap), fmt="o", color=colour)
        hint = {1: " (higher is better)", -1: " (lower is better)"}.get(DIRECTIONS.get(name, 0), "")
        plots.label(axes, x=HEADINGS[name] + hint)
        axes.locator_params("x", nbins=5)
    panels[0].set_yticks(range(results.prior.nunique()), results.prior.unique())
    panels[0].invert_yaxis()
    figure.suptitle("Test rows: mean and 95% interval, with a grey tick for each seed", fontsize=11)
    plots.save(figure, path, dpi=150)

"""Writes a backtest's table, or its picture."""

from pathlib import Path

import numpy as np

from ..data import Dataset
from ..data.io.frames import to_table
from ..data.io.result import Result
from ..data.io.writing import write
from ..verbs.backtest import Backtest
from . import plots
from .plots import COLOURS, GREY, label


def save(result: Backtest, path: Path) -> None:
    if path.suffix.lower() == ".png":
        path.parent.mkdir(parents=True, exist_ok=True)
        return _draw(result, path)
    values, names = result.table.to_numpy(), list(result.table)
    times = result.table.index
    if times.dtype.kind == "M":  # As text, a day is written without a time.
        times = times if path.suffix == ".parquet" else times.astype(str)
    days = Dataset("the days", values[:, :0], (0,), ["time"], table=to_table(times.to_frame(False), None))
    write(Result(values, names, (len(names),), days), path)


def _draw(result: Backtest, path: Path) -> None:
    """Each day's return against its forecast tail, and the breaches as they add up."""
    drawn, times, table, breached = plots.figure(10, 5.5), result.times, result.table, result.breached
    days, counts = drawn.subplots(2, sharex=True, height_ratios=[3, 1])
    days.plot(times, table["actual"], ".", color=GREY, markersize=2.5, label="actual")
    days.plot(times, result.historical, color=COLOURS[1], linewidth=1, label="historical simulation")
    days.plot(times, table["quantile"], color=COLOURS[0], linewidth=1, label=f"{100 * result.level:g}% quantile")
    days.plot(times, table["shortfall"], color=COLOURS[5], linewidth=0.5, label="expected shortfall")
    days.plot(times[breached], table["actual"][breached], "x", color=COLOURS[4], label="breach")
    drawn.legend(frameon=False, ncols=5, loc="outside lower center")
    tests = f"Kupiec p = {result.kupiec:.2f}, Christoffersen p = {result.christoffersen:.2f}"
    losses = f"pinball loss {result.pinball:.3g} against {result.historical_pinball:.3g}"
    label(days, f"{result.breaches} breaches in {result.days:,} days: {tests}, {losses}", y="portfolio")
    due = min(result.level, 1 - result.level) * table["actual"].notna().cumsum().to_numpy()
    counts.fill_between(times, (due - 2 * due**0.5).clip(0), due + 2 * due**0.5, color=GREY, alpha=0.25, linewidth=0)
    counts.step(times, np.cumsum(breached), where="post", color=COLOURS[4])
    label(counts, "Breaches so far, and the range that chance allows")
    plots.save(drawn, path)

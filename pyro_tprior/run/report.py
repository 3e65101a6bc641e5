"""A run's report.png: loss and df curves, reconstructions, and the latent space against the prior."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ..data import Dataset
from . import plots
from .answering import Answers
from .plots import COLOURS, GREY, label, scatter
from .run import Run

_ROWS, _IMAGES = 1000, 6


def draw_report(run: Run, data: Dataset, path: Path) -> None:
    shown = data.subset(np.linspace(0, len(data) - 1, min(len(data), _ROWS)).astype(int))
    figure = Figure(figsize=(11, 8))
    (loss, df), (rebuilt, latent) = figure.subplots(2, 2, gridspec_kw={"hspace": 0.3, "top": 0.9, "bottom": 0.07})
    config = run.config
    figure.suptitle(f"{config.prior} prior, {config.network} network, {config.latent_dim} latents")
    _loss(loss, run)
    _df(df, run)
    (_images if run.schema.has_ssim else _points)(rebuilt, run, shown)
    _latents(latent, run, shown)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        plots.save(figure, path)


def _curve(axes: Axes, run: Run, name: str, **style: Any) -> None:
    values = run.history[name]
    axes.plot(range(1, len(values) + 1), values, marker="o" if len(values) < 20 else "", **style)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))


def _loss(axes: Axes, run: Run) -> None:
    _curve(axes, run, "loss", color=COLOURS[0], label="training")
    if "validation_loss" in run.history:
        _curve(axes, run, "validation_loss", color=COLOURS[1], linestyle="--", label="validation")
        axes.axvline(run.best_epoch, color=GREY, linewidth=1, label="weights kept")
    axes.legend(frameon=False)
    label(axes, "Loss", "epoch", "−ELBO a row (nats, scaled data)")


def _df(axes: Axes, run: Run) -> None:
    if "df" in run.history:
        _curve(axes, run, "df", color=COLOURS[2])
        label(axes, "Degrees of freedom", "epoch", "median df")
    else:
        _curve(axes, run, "kl", color=COLOURS[2])
        label(axes, "KL (this prior has no df)", "epoch", "nats a row")


def _images(axes: Axes, run: Run, data: Dataset) -> None:
    few = data.subset(np.linspace(0, len(data) - 1, 2 * _IMAGES).astype(int))
    pairs = np.stack([few.values, run.reconstruct(few.values)]) / run.schema.scale[0]
    images = run.schema.as_images(torch.from_numpy(pairs)).unflatten(0, (2, 2, _IMAGES))
    plots.show_images(axes, images.transpose(0, 1).flatten(0, 1).nan_to_num(0.5).numpy())
    axes.set_title(f"{run.metrics['split'].capitalize()} images, each above its reconstruction", fontsize=11)


def _points(axes: Axes, run: Run, data: Dataset) -> None:
    rebuilt = run._answers.reconstruct(data).values
    names = run.schema.columns or ["x0", "x1"]
    title = f"{run.metrics['split'].capitalize()} rows and their reconstructions"
    if run.schema.features == 1:
        scatter(axes, np.hstack([data.values, rebuilt]), color=COLOURS[0])
        label(axes, title, names[0], "reconstruction")
        return
    scatter(axes, data.values, color=GREY, label="data")
    scatter(axes, rebuilt, color=COLOURS[4], marker="x", linewidths=0.7, label="reconstruction")
    axes.legend(frameon=False, markerscale=2)
    label(axes, title, *names[:2])


def _latents(axes: Axes, run: Run, data: Dataset) -> None:
    answers = Answers(run.vae, run.schema)
    centres, prior = answers.encode(data).values, answers.prior_draws(2 * _ROWS)
    units = np.argsort(-centres.var(0))[:2]
    if len(units) == 1:
        bins = np.linspace(np.quantile(prior, 0.002), np.quantile(prior, 0.998), 50).tolist()
        axes.hist(prior, bins, density=True, color=GREY, label="prior")
        axes.hist(centres, bins, density=True, histtype="step", color=COLOURS[0], label="posterior centres")
        label(axes, "Latent space", "z0", "density")
    else:
        scatter(axes, prior[:, units], color=GREY, alpha=0.4, label="prior draws")
        scatter(axes, centres[:, units], color=COLOURS[0], label="posterior centres")
        reach = 1.3 * max(np.quantile(np.abs(each[:, units]), 0.99) for each in (prior, centres))
        axes.set(xlim=(-reach, reach), ylim=(-reach, reach))
        label(axes, "Latent space: the two most active units", *(f"z{unit}" for unit in units))
    axes.legend(frameon=False, markerscale=2)

"""A run's report.png. A table's leads with samples against real rows. Then come the loss, df and the latent space."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ..data import Dataset
from ..data.given import column_names
from ..data.reading import is_built_in
from ..verbs.check import Check
from ..verbs.encode import encode
from ..verbs.model import Model
from ..verbs.reconstruct import reconstruct
from ..verbs.sample import prior_draws, sample
from . import check_panels, plots
from .plots import COLOURS, GREY, label, scatter
from .record import Record, Trained

_ROWS, _IMAGES = 1000, 6


def draw_report(record: Record, trained: Trained, held_out: Dataset, check: Check | None, path: Path) -> None:
    """Draw the report. The user's own rows and images are not shown, so that the folder can be shared."""
    config, model = record.config, Model(trained.vae, record.schema, trained.fitted)
    shown = held_out.evenly_spaced(min(len(held_out), _ROWS))
    rows = 2 + (check_panels.rows_for(check) if check else 0)
    figure = Figure(figsize=(11, 1 + 3.5 * rows))
    layout = dict(hspace=0.35, wspace=0.25, top=0.94 if check else 0.9, bottom=0.06, left=0.16, right=0.97)  # noqa: C408
    *first, loss, df, latent, rebuilt = figure.subplots(rows, 2, gridspec_kw=layout).ravel()
    figure.suptitle(f"{config.prior} prior, {config.network} network, {config.latent_dim} latents")
    if check:
        check_panels.draw(check, first)
    _loss(loss, trained)
    _df(df, trained)
    _latents(latent, model, shown)
    if is_built_in(record.data.source) or config.show_data:
        (_images if record.schema.has_ssim else _points)(rebuilt, model, shown, trained.metrics["split"].capitalize())
    else:
        _samples(rebuilt, model)
    plots.save(figure, path)


def _curve(axes: Axes, trained: Trained, name: str, **style: Any) -> None:
    values = [row[name] for row in trained.history]
    axes.plot(range(1, len(values) + 1), values, marker="o" if len(values) < 20 else "", **style)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))


def _loss(axes: Axes, trained: Trained) -> None:
    _curve(axes, trained, "loss", color=COLOURS[0], label="training")
    if "validation_loss" in trained.history[0]:
        _curve(axes, trained, "validation_loss", color=COLOURS[1], linestyle="--", label="validation")
        axes.axvline(trained.best_epoch, color=GREY, linewidth=1, label="weights kept")
    axes.legend(frameon=False)
    label(axes, "Loss", "epoch", "−ELBO a row (nats, scaled data)")


def _df(axes: Axes, trained: Trained) -> None:
    if "df" in trained.history[0]:
        _curve(axes, trained, "df", color=COLOURS[2])
        label(axes, "Degrees of freedom", "epoch", "median df")
    else:
        _curve(axes, trained, "kl", color=COLOURS[2])
        label(axes, "KL (this prior has no df)", "epoch", "nats a row")


def _samples(axes: Axes, model: Model) -> None:
    schema = model.schema
    numbers = [index for index in range(schema.features) if schema.kind(index) in ("number", "integer")][:2]
    if schema.has_ssim:
        images = schema.as_images(torch.from_numpy(sample(model, 4 * _IMAGES, noise=False).values / schema.scale[0]))
        plots.show_images(axes, images.unflatten(0, (4, _IMAGES)).numpy())
        axes.set_title("Samples", fontsize=11)
    elif len(numbers) == 2 and not schema.inputs:
        scatter(axes, sample(model, _ROWS).values[:, numbers], color=COLOURS[0])
        label(axes, "Samples", *(column_names(schema)[index] for index in numbers))
    else:
        axes.set_axis_off()


def _images(axes: Axes, model: Model, data: Dataset, split: str) -> None:
    few = data.evenly_spaced(2 * _IMAGES)
    pairs = np.stack([few.values, reconstruct(model, few).values]) / model.schema.scale[0]
    images = model.schema.as_images(torch.from_numpy(pairs)).unflatten(0, (2, 2, _IMAGES))
    plots.show_images(axes, images.transpose(0, 1).flatten(0, 1).nan_to_num(0.5).numpy())
    axes.set_title(f"{split} images, each above its reconstruction", fontsize=11)


def _points(axes: Axes, model: Model, data: Dataset, split: str) -> None:
    rebuilt, names = reconstruct(model, data).values, column_names(model.schema)
    title = f"{split} rows and their reconstructions"
    if len(names) == 1:
        scatter(axes, np.hstack([data.values, rebuilt]), color=COLOURS[0])
        label(axes, title, names[0], "reconstruction")
        return
    scatter(axes, data.values, color=GREY, label="data")
    scatter(axes, rebuilt, color=COLOURS[4], marker="x", linewidths=0.7, label="reconstruction")
    axes.legend(frameon=False, markerscale=2)
    label(axes, title, *names[:2])


def _latents(axes: Axes, model: Model, data: Dataset) -> None:
    centres, prior = encode(model, data).values, prior_draws(model, 2 * _ROWS)
    units = np.argsort(-centres.var(0))[:2]
    if len(units) == 1:
        bins = np.linspace(np.quantile(prior, 0.002), np.quantile(prior, 0.998), 50).tolist()
        axes.hist(prior, bins, density=True, color=GREY, label="prior")
        axes.hist(centres, bins, density=True, histtype="step", color=COLOURS[0], label="posterior centres")
        label(axes, "Latent space", "z0", "density")
    else:
        scatter(axes, prior[:, units], color=GREY, alpha=0.4, label="prior draws")
        scatter(axes, centres[:, units], color=COLOURS[0], label="posterior centres")
        extent = 1.3 * max(np.quantile(np.abs(each[:, units]), 0.99) for each in (prior, centres))
        axes.set(xlim=(-extent, extent), ylim=(-extent, extent))
        label(axes, "Latent space: the two most active units", *(f"z{unit}" for unit in units))
    axes.legend(frameon=False, markerscale=2)

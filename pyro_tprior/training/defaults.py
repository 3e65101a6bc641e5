"""Chooses from the data every option that the user left out, and refuses those that conflict."""

import inspect
import math
import os
from dataclasses import replace
from typing import Any

import torch

from ..data import Dataset, read
from ..data.dataset import held_out_rows
from ..data.pixels import DIMMEST_BYTE, is_deep
from ..data.reading import BUILT_IN
from ..data.schema import holds_pictures, image_shape
from ..distributions.noise import ONE_AT_A_TIME
from ..families import PAPER_PRIORS, Family, StudentTFamily
from ..likelihoods import Likelihood
from ..vae import VAE
from .options import Config, flag
from .parts import Parts, family_type, likelihood_type

_HIDE_MAX_FEATURES, _SMALL_IMAGE_PIXELS = 1000, 64 * 64
_FEW_ROWS, _LARGE_ROWS = 1000, 20_000
_VALIDATION_MAX_ROWS, _VALIDATION_MIN_ROWS = 10_000, 20


class _Chooser:
    def __init__(self, config: Config) -> None:
        self.config = config

    def default(self, name: str, value: Any) -> Any:
        if self.config[name] is None:
            self.config = replace(self.config, **{name: value})
        return self.config[name]

    def default_if(self, applies: bool, name: str, value: Any, otherwise: str) -> None:
        if applies:
            self.default(name, value)
        elif self.config[name]:
            raise ValueError(f"{flag(name)} does not apply {otherwise}")


def read_for(config: Config, parts: Parts, data: Any, data_dir: str | os.PathLike | None = None) -> Dataset:
    """The data to train on, with its categories if the model will take them."""
    categories = _may_model_columns(config, parts)
    if not categories and "category" in config.declared.values():
        raise ValueError(
            "a category needs --likelihood columns, the default for tables. Another likelihood, a --scaling, or a "
            "part of your own gives the model that takes one scaled number for each column"
        )
    return read(data, declared=config.declared, categories=categories, dialect=config.dialect, data_dir=data_dir)


def resolve(config: Config, data: Dataset, parts: Parts) -> Config:
    chooser = _Chooser(config)
    likelihood = _choose_likelihood(chooser, data, parts)
    _shrink_for_few_rows(chooser, data, parts)
    _choose_network(chooser, data)
    _choose_prior(chooser, parts, likelihood)
    _choose_objective(chooser, len(data))
    _choose_schedule(chooser, data)
    return chooser.config


def _names_columns(config: Config) -> bool:
    return config.likelihood == "columns" or config.scaling == "margins"


def _asks_for_images(config: Config) -> bool:
    return config.network == "conv" or bool(config.jitter)


def _may_model_columns(config: Config, parts: Parts) -> bool:
    """Whatever presumes one scaled number for each column keeps that model."""
    own = parts.keys() & {"encoder", "decoder", "likelihood"} or parts.get("vae", VAE).model is not VAE.model
    named = config.likelihood or config.scaling or config.noise_scale or _asks_for_images(config)
    return _names_columns(config) or not (own or named)


def _choose_likelihood(choose: _Chooser, data: Dataset, parts: Parts) -> Likelihood:
    low, high = data.survey.low, data.survey.high
    picture = holds_pictures(data, _asks_for_images(choose.config))
    unit, whole = low >= 0 and high <= 1, _is_whole(data)
    in_bytes = (whole and low >= 0 and high <= 255) or is_deep(data)
    bright = data.from_images or DIMMEST_BYTE <= high <= 255
    looks_like_pixels = (unit or (in_bytes and bright)) if picture else (unit and whole)
    is_table = data.columns or not (picture or looks_like_pixels or data.name in BUILT_IN)
    if _names_columns(choose.config) or (is_table and _may_model_columns(choose.config, parts)):
        pair = choose.default("likelihood", "columns"), choose.default("scaling", "margins")
        if pair != ("columns", "margins") or _asks_for_images(choose.config):
            raise ValueError("--likelihood columns and --scaling margins go together, and not with conv or --jitter")
    scaled_otherwise = choose.config.scaling in ("standard", "none") or choose.config.noise_scale
    name = choose.default("likelihood", "bernoulli" if looks_like_pixels and not scaled_otherwise else "student-t")
    with ONE_AT_A_TIME, torch.random.fork_rng(devices=[]):
        part = likelihood_type(choose.config, parts)
        likelihood = part(data.values.shape[1]) if isinstance(part, type) else part
        scaling = choose.default("scaling", "pixels" if picture and looks_like_pixels else likelihood.default_scaling())
    if name == "bernoulli" and not ((unit and scaling != "standard") or (in_bytes and scaling == "pixels")):
        raise ValueError(
            "--likelihood bernoulli needs values from 0 to 1 with --scaling pixels or none, or whole numbers from 0 "
            f"to 255 with --scaling pixels. Those of {data.name} run from {low:g} to {high:g}, with --scaling {scaling}"
        )
    has_scale = isinstance(part, type) and bool({"scale", "kwargs"} & {*inspect.signature(part).parameters})
    choose.default_if(has_scale, "noise_scale", "learned", f"to the {name} likelihood")
    return likelihood


def _shrink_for_few_rows(choose: _Chooser, data: Dataset, parts: Parts) -> None:
    """On a small table of mostly categories, the full model's samples lean toward the training rows."""
    features, config = data.values.shape[1], choose.config
    mostly_categories = sum(map(len, data.levels.values())) > 2 * (features - len(data.levels))
    if len(data) < _FEW_ROWS and mostly_categories and config.likelihood == "columns":
        choose.default("latent_dim", min(features, max(2, len(data) // 200)))
        if config.network != "linear":
            choose.default("hidden", 32)
        if not (config.elbo or config.df == "amortized") and config.prior in (None, *PAPER_PRIORS) and not parts:
            choose.default("elbo", "trace")
            choose.default("components", 4)


def _choose_network(choose: _Chooser, data: Dataset) -> None:
    features, has_grid = data.values.shape[1], image_shape(data.shape) is not None
    picture = holds_pictures(data, _asks_for_images(choose.config)) and choose.config.scaling == "pixels"
    network = choose.default("network", "conv" if picture else "mlp")
    if network == "conv" and not has_grid:
        raise ValueError(f"--network conv needs images, but the rows of {data.name} have shape {data.shape}")
    for_pictures = 32 if network == "conv" and _has_large_images(data) else 25
    choose.default("latent_dim", for_pictures if picture else min(features, 8 + features // 4, 32))
    choose.default_if(network != "linear", "hidden", 256 if features > 100 else 128, "to a linear network")
    choose.default_if(has_grid, "jitter", 0.1 if network == "conv" and picture else 0.0, "to rows that are not images")
    # Half of a two-column row leaves a posterior with several modes, which costs the fit more than it teaches.
    share = 0.5 if 2 < features <= _HIDE_MAX_FEATURES else 0.05 * data.survey.has_missing
    if choose.config.likelihood == "columns":
        choose.default("hide", 0.5 if features > 1 else 0.0)
    choose.default("hide", share if network == "mlp" and not picture else 0.0)


def _choose_prior(choose: _Chooser, parts: Parts, likelihood: Likelihood) -> None:
    by_columns = choose.config.likelihood == "columns"
    prior = choose.default("prior", "mvt-diag" if by_columns and "vae" not in parts else "batch-st")
    ours = prior in PAPER_PRIORS and "prior" not in parts
    family: type[Family] = family_type(choose.config, parts)
    has_df, reason = issubclass(family, StudentTFamily), f"to {choose.config.prior}, which has no df"
    choose.default_if(has_df, "df", "learned", reason)
    # Under the importance-weighted bound a learned one stays low, which biases df low and the far tails heavy.
    choose.default_if(has_df, "extra_df", 4.0 * likelihood.features if by_columns and ours else None, reason)
    df, df_min = choose.config.df, choose.config.df_min
    if df == "amortized" and choose.default("components", 1) > 1:
        raise ValueError("--components does not apply to an amortized df")
    if not (by_columns and ours):
        choose.default("elbo", "trace" if choose.default("components", 1) > 1 else "mean-field")
    if not isinstance(df, float):
        choose.default_if(has_df, "df_min", likelihood.df_min, reason)
    elif df_min and df < df_min:
        raise ValueError(f"--df {df:g} lies below --df-min {df_min:g}")
    elif not df_min and df <= 2 and choose.config.likelihood == "normal":
        raise ValueError(
            f"at --df {df:g} a normal likelihood's expected loss is infinite: add --df-min {df:g} to insist"
        )


def _choose_objective(choose: _Chooser, rows: int) -> None:
    exact = choose.default("elbo", "importance") == "mean-field"
    if choose.default("components", 1 if exact else 32 if rows >= _LARGE_ROWS else 16) > 1 and exact:
        raise ValueError("a mixture has no exact KL: with --components, use --elbo importance or trace")
    choose.default("particles", 4 if choose.config.elbo == "importance" else 1)


def _choose_schedule(choose: _Chooser, data: Dataset) -> None:
    rows, conv = len(data) - len(data.survey.empty_rows), choose.config.network == "conv"
    if rows < 1:
        raise ValueError(f"every cell of {data.name} is missing")
    share = min(0.05 if conv else 0.1, _VALIDATION_MAX_ROWS / rows) if rows >= _VALIDATION_MIN_ROWS else 0.0
    training_rows = rows - held_out_rows(rows, choose.default("validation", share))
    if training_rows < 1:
        raise ValueError(f"--validation {choose.config.validation:g} leaves none of the {rows} row(s) to train on")
    batch_size = choose.default("batch_size", 64 if conv or rows < 2000 else 128 if rows < _LARGE_ROWS else 256)
    batches = math.ceil(training_rows / batch_size)
    steps = (0.3 if _has_large_images(data) else 0.6) * rows + 1000 if conv else 3000 * max(1.0, rows / 5000) ** 0.5
    # A low --epochs does not shorten the schedule, so that added epochs continue the same run.
    usual = min(500, max(3, round(min(steps, 100_000) / batches)))
    choose.default("decay", max(usual, choose.default("epochs", usual)))
    choose.default_if(choose.config.validation > 0, "patience", max(10, usual // 3), "without a validation split")
    by_columns = choose.config.likelihood == "columns"
    choose.default("warmup", usual // 20 if by_columns else 0)
    # A linear network has to move a few weights a long way, unless each has thousands of inputs to sum over.
    narrow_linear = choose.config.network == "linear" and data.values.shape[1] <= _HIDE_MAX_FEATURES // 2
    lr = choose.default("lr", 2e-2 if narrow_linear else 7e-3 if by_columns else 2e-3 if conv else 3e-3)
    choose.default("shape_lr", (3 if by_columns else 10) * lr)
    choose.default("clip_norm", 100.0 + data.values.shape[1] / 10)


def _has_large_images(data: Dataset) -> bool:
    """Their steps are slow, and a few more latents buy them more than twice the steps would."""
    shape = image_shape(data.shape)
    return shape is not None and shape[0] * shape[1] > _SMALL_IMAGE_PIXELS


def _is_whole(data: Dataset) -> bool:
    sample = data.spaced_rows()
    return sample.dtype.kind != "f" or not (abs(sample - sample.round()) > 0).any()

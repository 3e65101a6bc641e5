"""Chooses from the data every option that the user left out, and refuses those that conflict."""

import inspect
import math
from dataclasses import replace
from typing import Any

import torch

from ..data import Dataset
from ..data.dataset import held_out_rows
from ..data.schema import DIMMEST_BYTE, image_shape, is_picture
from ..families import Family, StudentTFamily
from ..likelihoods import Likelihood
from .options import Config, flag
from .parts import Parts, family_type, likelihood_type

_HIDE_MAX_FEATURES = 1000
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


def resolve(config: Config, data: Dataset, parts: Parts) -> Config:
    chooser = _Chooser(config)
    likelihood = _choose_likelihood(chooser, data, parts)
    _choose_network(chooser, data)
    _choose_df(chooser, family_type(config, parts), likelihood)
    _choose_schedule(chooser, data)
    return chooser.config


def _choose_likelihood(choose: _Chooser, data: Dataset, parts: Parts) -> Likelihood:
    low, high, picture = data.survey.low, data.survey.high, is_picture(data.shape)
    unit, whole = low >= 0 and high <= 1, _is_whole(data)
    in_bytes = whole and low >= 0 and high <= 255
    looks_like_pixels = (unit or (in_bytes and high >= DIMMEST_BYTE)) if picture else (unit and whole)
    scaled_otherwise = choose.config.scaling in ("standard", "none") or choose.config.noise_scale
    name = choose.default("likelihood", "bernoulli" if looks_like_pixels and not scaled_otherwise else "student-t")
    with torch.random.fork_rng(devices=[]):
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


def _choose_network(choose: _Chooser, data: Dataset) -> None:
    features, has_grid = data.values.shape[1], image_shape(data.shape) is not None
    picture = is_picture(data.shape) and choose.config.scaling == "pixels"
    network = choose.default("network", "conv" if picture else "mlp")
    if network == "conv" and not has_grid:
        raise ValueError(f"--network conv needs images, but the rows of {data.name} have shape {data.shape}")
    choose.default("latent_dim", 25 if picture else min(features, 8 + features // 4, 32))
    choose.default_if(network != "linear", "hidden", 256 if features > 100 else 128, "to a linear network")
    choose.default_if(has_grid, "jitter", 0.1 if network == "conv" and picture else 0.0, "to rows that are not images")
    # Half of a two-column row leaves a posterior with several modes, which costs the fit more than it teaches.
    share = 0.5 if 2 < features <= _HIDE_MAX_FEATURES else 0.05 * data.survey.has_missing
    choose.default("hide", share if network == "mlp" and not picture else 0.0)


def _choose_df(choose: _Chooser, family: type[Family], likelihood: Likelihood) -> None:
    has_df, reason = issubclass(family, StudentTFamily), f"to {choose.config.prior}, which has no df"
    choose.default_if(has_df, "df", "learned", reason)
    df, df_min = choose.config.df, choose.config.df_min
    if not isinstance(df, float):
        choose.default_if(has_df, "df_min", likelihood.df_min, reason)
    elif df_min and df < df_min:
        raise ValueError(f"--df {df:g} lies below --df-min {df_min:g}")
    elif not df_min and df <= 2 and choose.config.likelihood == "normal":
        raise ValueError(
            f"at --df {df:g} a normal likelihood's expected loss is infinite: add --df-min {df:g} to insist"
        )


def _choose_schedule(choose: _Chooser, data: Dataset) -> None:
    rows, conv = len(data) - len(data.survey.empty_rows), choose.config.network == "conv"
    if rows < 1:
        raise ValueError(f"every cell of {data.name} is missing")
    share = min(0.05 if conv else 0.1, _VALIDATION_MAX_ROWS / rows) if rows >= _VALIDATION_MIN_ROWS else 0.0
    training_rows = rows - held_out_rows(rows, choose.default("validation", share))
    if training_rows < 1:
        raise ValueError(f"--validation {choose.config.validation:g} leaves none of the {rows} row(s) to train on")
    batch_size = choose.default("batch_size", 64 if conv or rows < 2000 else 128 if rows < 20_000 else 256)
    batches = math.ceil(training_rows / batch_size)
    steps = 0.6 * rows + 1000 if conv else 3000 * max(1.0, rows / 5000) ** 0.5
    # A low --epochs does not shorten the schedule, so that added epochs continue the same run.
    usual = min(500, max(3, round(min(steps, 100_000) / batches)))
    choose.default("decay", max(usual, choose.default("epochs", usual)))
    choose.default_if(choose.config.validation > 0, "patience", max(10, usual // 3), "without a validation split")
    choose.default("shape_lr", 10 * choose.default("lr", 2e-3 if conv else 3e-3))
    choose.default("clip_norm", 100.0 + data.values.shape[1] / 10)


def _is_whole(data: Dataset) -> bool:
    sample = data.spaced_rows()
    return sample.dtype.kind != "f" or not (abs(sample - sample.round()) > 0).any()

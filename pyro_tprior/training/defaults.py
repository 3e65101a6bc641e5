"""Chooses from the data every option that the user left out, and refuses those that conflict."""

import inspect
import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from ..blueprint import Blueprint
from ..data import Dataset, read
from ..data.dataset import held_out_rows
from ..data.pixels import DIMMEST_BYTE, is_deep
from ..data.rare_levels import without_rare_levels
from ..data.reading import BUILT_IN
from ..data.schema import holds_pictures, image_shape
from ..distributions.noise import ONE_AT_A_TIME
from ..families import StudentTFamily
from ..likelihoods import Likelihood
from ..tables.links.blueprint import links_pay
from ..vae import VAE
from .options import Config, declared_kinds, dialect_of, flag
from .parts import Parts, blueprint_for, family_type, likelihood_type
from .roles import with_inputs, with_roles

_HIDE_MAX_FEATURES, _SMALL_IMAGE_PIXELS = 1000, 64 * 64
_LARGE_ROWS = 20_000
_VALIDATION_MAX_ROWS, _VALIDATION_MIN_ROWS = 10_000, 20
_VALIDATION_UNITS, _VALIDATION_MAX_SHARE = 50, 0.25


Given = Mapping[str, Any]


class _Chooser(dict[str, Any]):
    """The options so far. A default gives way to the model's own, in `preferred`, and both to the user's value."""

    preferred: dict[str, Any] = {}

    def __missing__(self, name: str) -> None:
        return None

    def default(self, name: str, value: Any = None) -> Any:
        return self.setdefault(name, self.preferred.get(name, value))

    def default_if(self, applies: bool, name: str, value: Any, otherwise: str) -> None:
        if applies:
            self.default(name, value)
        elif self[name]:
            raise ValueError(f"{flag(name)} does not apply {otherwise}")


def read_for(given: Given, parts: Parts, data: Any, data_dir: str | os.PathLike | None = None) -> Dataset:
    """The data to train on, with its categories if the model will take them."""
    categories, declared = _may_model_columns(given, parts), declared_kinds(given)
    if not categories and "category" in declared.values():
        raise ValueError(
            "a category needs --likelihood columns, the default for tables. Another likelihood, a --scaling, or a "
            "part of your own gives the model that takes one scaled number for each column"
        )
    dataset = read(data, declared=declared, categories=categories, dialect=dialect_of(given), data_dir=data_dir)
    return with_inputs(without_rare_levels(with_roles(dataset, given)), given)


def resolve(given: Given, data: Dataset, parts: Parts) -> Config:
    choose = _Chooser(given)
    likelihood = _choose_likelihood(choose, data, parts)
    if data.inputs and (
        choose["likelihood"] != "columns" or "decoder" in parts or parts.get("vae", VAE).model is not VAE.model
    ):
        raise ValueError("--target and --input need the table model, with its own likelihood, decoder and model")
    _choose_links(choose, data, parts)
    blueprint = blueprint_for(choose)
    choose.preferred = blueprint.defaults(data, given, parts)
    _choose_network(choose, data)
    _choose_prior(choose, parts, likelihood)
    _choose_schedule(choose, data, blueprint)
    return Config(**choose)


def _names_columns(given: Given) -> bool:
    return given.get("likelihood") == "columns" or given.get("scaling") == "margins"


def _asks_for_images(given: Given) -> bool:
    return given.get("network") == "conv" or bool(given.get("jitter"))


def _may_model_columns(given: Given, parts: Parts) -> bool:
    """Whether the table model is possible. An option or a part that presumes scaled numbers rules it out."""
    own = parts.keys() & {"encoder", "decoder", "likelihood"} or parts.get("vae", VAE).model is not VAE.model
    named = given.keys() & {"likelihood", "scaling", "noise_scale"} or _asks_for_images(given)
    return _names_columns(given) or not (own or named)


def _choose_likelihood(choose: _Chooser, data: Dataset, parts: Parts) -> Likelihood:
    low, high = data.survey.low, data.survey.high
    picture = holds_pictures(data, _asks_for_images(choose))
    unit, whole = low >= 0 and high <= 1, _is_whole(data)
    in_bytes = (whole and low >= 0 and high <= 255) or is_deep(data)
    bright = data.from_images or DIMMEST_BYTE <= high <= 255
    looks_like_pixels = (unit or (in_bytes and bright)) if picture else (unit and whole)
    is_table = data.columns or data.inputs or not (picture or looks_like_pixels or data.name in BUILT_IN)
    if _names_columns(choose) or (is_table and _may_model_columns(choose, parts)):
        pair = choose.default("likelihood", "columns"), choose.default("scaling", "margins")
        if pair != ("columns", "margins") or _asks_for_images(choose):
            raise ValueError("--likelihood columns and --scaling margins go together, and not with conv or --jitter")
    scaled_otherwise = choose["scaling"] in ("standard", "none") or choose["noise_scale"]
    name = choose.default("likelihood", "bernoulli" if looks_like_pixels and not scaled_otherwise else "student-t")
    with ONE_AT_A_TIME, torch.random.fork_rng(devices=[]):
        part = likelihood_type(name, parts)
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


def _choose_links(choose: _Chooser, data: Dataset, parts: Parts) -> None:
    obstacles = {
        "to images, or to a scaled model": choose["likelihood"] != "columns",
        "to a VAE or a network of your own": bool(parts.keys() - {"prior"}),
        "to a linear network, or one without biases": choose["network"] == "linear" or choose["bias"] is False,
        "to an amortized df": choose["df"] == "amortized",
        "to --elbo importance": choose["elbo"] == "importance",
    }
    obstacle = next((reason for reason, holds in obstacles.items() if holds), "")
    choose.default_if(not obstacle, "links", not obstacle and links_pay(data), obstacle)
    choose.default("links", False)


def _choose_network(choose: _Chooser, data: Dataset) -> None:
    features, has_grid = data.values.shape[1], image_shape(data.shape) is not None
    picture = holds_pictures(data, _asks_for_images(choose)) and choose["scaling"] == "pixels"
    network = choose.default("network", "conv" if picture else "mlp")
    if network == "conv" and not has_grid:
        raise ValueError(f"--network conv needs images, but the rows of {data.name} have shape {data.shape}")
    for_pictures = 32 if network == "conv" and _has_large_images(data) else 25
    choose.default("latent_dim", for_pictures if picture else min(features, 8 + features // 4, 32))
    choose.default_if(network != "linear", "hidden", 256 if features > 100 else 128, "to a linear network")
    choose.default_if(has_grid, "jitter", 0.1 if network == "conv" and picture else 0.0, "to rows that are not images")
    # Half of a two-column row leaves a posterior with several modes, which costs the fit more than it teaches.
    share = 0.5 if 2 < features <= _HIDE_MAX_FEATURES else 0.05 * data.survey.has_missing
    choose.default("hide", share if network == "mlp" and not picture else 0.0)


def _choose_prior(choose: _Chooser, parts: Parts, likelihood: Likelihood) -> None:
    family = family_type(choose.default("prior"), parts)
    has_df, reason = issubclass(family, StudentTFamily), f"to {choose['prior']}, which has no df"
    choose.default_if(has_df, "df", "learned", reason)
    choose.default_if(has_df, "extra_df", None, reason)
    df, df_min, elbo = choose["df"], choose["df_min"], choose.default("elbo")
    choose.default("particles", 4 if elbo == "importance" else 1)
    if choose.default("components") > 1 and df == "amortized":
        raise ValueError("--components does not apply to an amortized df")
    if choose["components"] > 1 and elbo == "mean-field":
        raise ValueError("a mixture has no exact KL: with --components, use --elbo importance or trace")
    if not isinstance(df, float):
        choose.default_if(has_df, "df_min", likelihood.df_min, reason)
    elif df_min and df < df_min:
        raise ValueError(f"--df {df:g} lies below --df-min {df_min:g}")
    elif not df_min and df <= 2 and choose["likelihood"] == "normal":
        raise ValueError(
            f"at --df {df:g} a normal likelihood's expected loss is infinite: add --df-min {df:g} to insist"
        )


def _choose_schedule(choose: _Chooser, data: Dataset, blueprint: Blueprint) -> None:
    rows, conv = len(data.split(0, 0, by_unit=False).training), choose["network"] == "conv"
    if rows < 1:
        raise ValueError(f"every cell of {data.name} is missing")
    share = min(0.05 if conv else 0.1, _VALIDATION_MAX_ROWS / rows) if rows >= _VALIDATION_MIN_ROWS else 0.0
    if share and (units := len(np.unique(data.units))) < rows / 2:  # A p-value counts units, so it needs enough.
        share = max(share, min(_VALIDATION_MAX_SHARE, _VALIDATION_UNITS / units))
    training_rows = rows - held_out_rows(rows, choose.default("validation", share))
    if training_rows < 1:
        raise ValueError(f"--validation {choose['validation']:g} leaves none of the {rows} row(s) to train on")
    batch_size = choose.default("batch_size", 64 if conv or rows < 2000 else 128 if rows < _LARGE_ROWS else 256)
    batches = math.ceil(training_rows / batch_size)
    steps = (0.3 if _has_large_images(data) else 0.6) * rows + 1000 if conv else blueprint.steps(data, rows, batches)
    # A low --epochs does not shorten the schedule, so that added epochs continue the same run.
    usual = min(500, max(3, round(min(steps, 100_000) / batches)))
    choose.default("decay", max(usual, choose.default("epochs", usual)))
    choose.default_if(choose["validation"] > 0, "patience", max(10, usual // 3), "without a validation split")
    choose.default("warmup", int(usual * blueprint.warmup_share))
    # A linear network has to move a few weights a long way, unless each has thousands of inputs to sum over.
    narrow_linear = choose["network"] == "linear" and data.values.shape[1] <= _HIDE_MAX_FEATURES // 2
    lr = choose.default("lr", 2e-2 if narrow_linear else 2e-3 if conv else blueprint.lr)
    choose.default("shape_lr", blueprint.shape_lr_gain * lr)
    choose.default("optimizer", "adam")
    choose.default("average", 0.0)
    choose.default("weight_decay", 0.0)
    choose.default_if(choose["links"], "dropout", None, "without links")
    choose.default("clip_norm", 100.0 + data.values.shape[1] / 10)


def _has_large_images(data: Dataset) -> bool:
    """Whether images are so large that a few more latents buy more than twice the slow steps would."""
    shape = image_shape(data.shape)
    return shape is not None and shape[0] * shape[1] > _SMALL_IMAGE_PIXELS


def _is_whole(data: Dataset) -> bool:
    sample = data.spaced_rows()
    return sample.dtype.kind != "f" or not (abs(sample - sample.round()) > 0).any()

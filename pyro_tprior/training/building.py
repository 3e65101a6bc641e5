"""Builds the VAE that a config describes, with any of the user's own parts in place of ours."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from ..blueprint import Architecture
from ..data import Schema
from ..distributions.noise import ONE_AT_A_TIME
from ..families import Mixture
from ..vae import VAE
from .options import Config
from .parts import Parts, blueprint_for, family_type, likelihood_type


def build(config: Config, schema: Schema, parts: Parts, device: str = "cpu") -> VAE:
    """A new VAE whose weights depend on the seed alone, whatever torch's default device is."""

    def make(role: str, default: Any, *args: Any, **kwargs: Any) -> Any:
        part = parts.get(role, default)
        given = {name: value for name, value in kwargs.items() if value is not None}
        return part if isinstance(part, nn.Module) else part(*args, **given)

    blueprint, shape = blueprint_for(config), Architecture(*(config[name] for name in Architecture._fields))
    with torch.device("cpu"):
        row, _ = schema.encode(np.zeros((1, schema.features)), torch.device("cpu"))
    width = sum(part.size(1) for part in row if part is not None)
    with ONE_AT_A_TIME, torch.random.fork_rng(devices=[]), torch.device(device):
        torch.default_generator.manual_seed(config.seed)
        scale = None if config.prior_scale == 1 else config.prior_scale
        shapes = {name: config[name] for name in ("df", "df_min", "extra_df")}
        latent = make("prior", family_type(config.prior, parts), "z", config.latent_dim, prior_scale=scale, **shapes)
        latent = Mixture(latent, config.components) if config.components > 1 else latent
        noise = {"scale": None if config.noise_scale == "learned" else config.noise_scale}
        noise |= blueprint.likelihood_options(schema)
        named = likelihood_type(config.likelihood, parts)
        likelihood = make("likelihood", blueprint.likelihood_type(named), row.cells.size(1), **noise)
        encoder = make("encoder", partial(blueprint.encoder, schema, shape), width, latent.num_inputs)
        decoder = make("decoder", partial(blueprint.decoder, schema, shape), latent.dim, likelihood.num_inputs)
        return blueprint.vae_type(parts)(latent, encoder, decoder, likelihood)

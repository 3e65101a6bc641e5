"""Builds the VAE that a config describes, with any of the user's own parts in place of ours."""

from typing import Any

import torch
from torch import nn

from ..data import Schema
from ..data.columns import ColumnSchema
from ..distributions.noise import ONE_AT_A_TIME
from ..families import Mixture
from ..networks import ColumnDecoder, ColumnEncoder, ConvDecoder, ConvEncoder, TableEncoder, mlp
from ..vae import VAE
from .options import Config
from .parts import Parts, family_type, likelihood_type


def build(config: Config, schema: Schema, parts: Parts, device: str = "cpu") -> VAE:
    """A new VAE whose weights depend on the seed alone, whatever torch's default device is."""

    def make(role: str, default: Any, *args: Any, **kwargs: Any) -> Any:
        part = parts.get(role, default)
        given = {name: value for name, value in kwargs.items() if value is not None}
        return part if isinstance(part, nn.Module) else part(*args, **given)

    with ONE_AT_A_TIME, torch.random.fork_rng(devices=[]), torch.device(device):
        torch.default_generator.manual_seed(config.seed)
        scale = None if config.prior_scale == 1 else config.prior_scale
        family = family_type(config, parts)
        shapes = {name: config[name] for name in ("df", "df_min", "extra_df")}
        latent = make("prior", family, "z", config.latent_dim, prior_scale=scale, **shapes)
        latent = Mixture(latent, config.components) if config.components > 1 else latent
        noise = None if config.noise_scale == "learned" else config.noise_scale
        classes = schema.class_counts if isinstance(schema, ColumnSchema) else None
        likelihood = make(
            "likelihood", likelihood_type(config, parts), schema.features, scale=noise, class_counts=classes
        )
        networks = _Networks(config, schema)
        encoder = make("encoder", networks.encoder, schema.width, latent.num_inputs)
        decoder = make("decoder", networks.decoder, latent.dim, likelihood.num_inputs)
        return make("vae", VAE, latent, encoder, decoder, likelihood)


class _Networks:
    def __init__(self, config: Config, schema: Schema) -> None:
        self.config, self.schema = config, schema
        self.hidden = [] if config.network == "linear" else [config.hidden] * 2
        self.shape = schema.image_shape if config.network == "conv" else None

    def encoder(self, inputs: int, outputs: int) -> nn.Module:
        if isinstance(schema := self.schema, ColumnSchema):
            dim, bias = self.config.latent_dim, self.config.bias
            return ColumnEncoder(schema.numbers, schema.class_counts, self.hidden, dim, outputs, bias)
        if self.shape:
            return ConvEncoder(self.shape, self.config.hidden, outputs, self.config.bias, self.schema.background)
        sizes = [inputs, *self.hidden, outputs]
        if self.hidden and (self.config.hide or not self.schema.pixels):
            return TableEncoder(sizes, self.config.bias, bool(self.config.hide))
        return mlp(sizes, self.config.bias)

    def decoder(self, inputs: int, outputs: int) -> nn.Module:
        if isinstance(self.schema, ColumnSchema):
            return ColumnDecoder(inputs, self.hidden, self.schema.numbers, outputs, self.config.bias)
        if not self.shape:
            return mlp([inputs, *self.hidden, outputs], self.config.bias)
        if outputs != self.schema.features:
            raise ValueError("the convolutional decoder gives one output a pixel: pass a decoder for this likelihood")
        return ConvDecoder(self.shape, self.config.hidden, inputs, self.config.bias)

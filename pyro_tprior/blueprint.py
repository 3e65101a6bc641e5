"""The paper's model, from data to networks: its schema, its defaults and its parts."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from torch import nn

from .data import Dataset, Schema
from .likelihoods import Likelihood
from .networks import ConvDecoder, ConvEncoder, ScaledEncoder, mlp
from .vae import VAE


class Architecture(NamedTuple):
    """The options that shape the networks."""

    network: str
    hidden: int | None
    latent_dim: int
    bias: bool
    hide: float
    dropout: float | None

    @property
    def layers(self) -> list[int]:
        return [self.hidden] * 2 if self.hidden else []


class Blueprint:
    """All that training needs to know about one kind of model. The table models have their own."""

    schema_type: type[Schema] = Schema
    lr = 3e-3
    final_rate = 0.03  # The share of the rates that is left at the schedule's end.
    shape_lr_gain = 10  # The rate of df and of the noise's shapes, over that of the weights.
    warmup_share = 0.0
    calibration_draws = 400_000
    calibrated_from = 0.0  # Scores nearer to 0 are left as the model gives them.
    max_cell_loss: float | None = None  # A loss above this means that training has blown up.

    def defaults(self, data: Dataset, given: Mapping[str, Any], own: Collection[str]) -> dict[str, Any]:
        """Values for options that are not `given`. `own` names the parts that the user has replaced."""
        is_mixture = given.get("components", 1) > 1
        return {"prior": "batch-st", "components": 1, "elbo": "trace" if is_mixture else "mean-field"}

    def steps(self, data: Dataset, rows: int, batches: int) -> float:
        """About how many steps a dense network takes by default."""
        return 3000 * max(1.0, rows / 5000) ** 0.5

    def tolerance(self, schema: Schema, validation_rows: int) -> float:
        """How much worse than the best a later epoch's validation loss may be, for that epoch to be kept."""
        return 0.0

    def vae_type(self, own: Mapping[str, Any]) -> type[VAE]:
        return own.get("vae", VAE)

    def likelihood_type(self, named: type[Likelihood] | Likelihood) -> type[Likelihood] | Likelihood:
        return named

    def likelihood_options(self, schema: Schema) -> dict[str, Any]:
        return {}

    def encoder(self, schema: Schema, shape: Architecture, inputs: int, outputs: int) -> nn.Module:
        if shape.network == "conv" and schema.image_shape and shape.hidden:
            return ConvEncoder(schema.image_shape, shape.hidden, outputs, shape.bias, schema.background)
        sizes = [inputs, *shape.layers, outputs]
        if shape.layers and (shape.hide or not schema.pixels):
            return ScaledEncoder(sizes, shape.bias, bool(shape.hide))
        return mlp(sizes, shape.bias)

    def decoder(self, schema: Schema, shape: Architecture, inputs: int, outputs: int) -> nn.Module:
        if not (shape.network == "conv" and schema.image_shape and shape.hidden):
            return mlp([inputs, *shape.layers, outputs], shape.bias)
        if outputs != schema.features:
            raise ValueError("the convolutional decoder gives one output a pixel: pass a decoder for this likelihood")
        return ConvDecoder(schema.image_shape, shape.hidden, inputs, shape.bias)

"""The table model, from data to networks: its schema, its defaults and its parts."""

from collections.abc import Collection, Mapping
from typing import Any

from torch import nn

from ..blueprint import Architecture, Blueprint
from ..data import Dataset, Schema
from ..families import PAPER_PRIORS
from ..vae import VAE
from .likelihood import Ties
from .networks import ColumnDecoder, ColumnEncoder, ConditionalDecoder
from .schema import TableSchema, book_of
from .vae import TableVAE, extended

_MANY_ROWS = 20_000


class TableBlueprint(Blueprint):
    schema_type = TableSchema
    lr = 7e-3
    shape_lr_gain = 3
    warmup_share = 0.05
    max_cell_loss = 20.0  # An untrained model loses about 2 nats on a score, and at most 7 on a category.

    def defaults(self, data: Dataset, given: Mapping[str, Any], own: Collection[str]) -> dict[str, Any]:
        features = data.values.shape[1]
        chosen = super().defaults(data, given, own) | {"hide": 0.5 if features > 1 else 0.0}
        if "vae" not in own:
            chosen["prior"] = "mvt-diag"
        is_amortized = given.get("df") == "amortized"
        if given.get("prior", "mvt-diag") in PAPER_PRIORS and "prior" not in own:
            # Under the importance-weighted bound a learned extra df stays low, which makes the far tails too heavy.
            chosen |= {"extra_df": 4.0 * (features - len(data.inputs)), "elbo": "importance"}
            if not (is_amortized or given.get("elbo") == "mean-field"):
                chosen["components"] = 32 if len(data) >= _MANY_ROWS else 16
        return chosen

    def tolerance(self, schema: Schema, validation_rows: int) -> float:
        return 0.005 * (2 + len(schema.targets))  # Tails are learned last, and hardly show in the loss.

    def vae_type(self, own: Mapping[str, Any]) -> type[VAE]:
        return extended(own.get("vae", VAE)) if own.keys() & {"vae", "encoder"} else TableVAE

    def likelihood_options(self, schema: Schema) -> dict[str, Any]:
        def at(columns: list[int]) -> list[int]:
            return list(map(schema.position, columns))

        book = book_of(schema)
        gates = {schema.position(flag): at(columns) for flag, columns in book.gates.items()}
        ties = None if book.is_plain else Ties(gates, at(book.gap_flags), at(book.derived))
        return {"class_counts": schema.class_counts, "inputs": at(schema.inputs), "ties": ties}

    def encoder(self, schema: Schema, shape: Architecture, inputs: int, outputs: int) -> nn.Module:
        return ColumnEncoder(schema.numbers, schema.class_counts, shape.layers, shape.latent_dim, outputs, shape.bias)

    def decoder(self, schema: Schema, shape: Architecture, inputs: int, outputs: int) -> nn.Module:
        if schema.inputs:
            return ConditionalDecoder(inputs, shape.layers, schema.numbers, schema.class_counts, outputs, shape.bias)
        return ColumnDecoder(inputs, shape.layers, schema.numbers, outputs, shape.bias)

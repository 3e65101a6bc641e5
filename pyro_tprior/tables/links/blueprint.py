"""The table model with links, from data to networks."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from torch import nn

from ...blueprint import Architecture
from ...data import Dataset, Schema
from ...likelihoods import Likelihood
from ...vae import VAE
from ..blueprint import TableBlueprint
from ..networks import ColumnEncoder
from .decoder import LinkedDecoder
from .noise import LinkedLikelihood
from .vae import LinkedVAE

_MAX_COLUMNS, _FEW_TARGETS, _ROWS_A_COLUMN = 100, 4, 200
_MANY_ROWS, _TIED_SHARE, _MOSTLY_TIED, _MUON_CROWDING = 10_000, 0.1, 0.75, 0.01


def links_pay(data: Dataset) -> bool:
    """Whether a table gets links by default.

    They pay beside categories, and beside values that many rows share if there are rows enough. Smooth numbers
    alone are fitted better through z, and a wide table would take a pass for each of its columns. A few targets get
    links, which follow the inputs more closely. Many do not, which keeps their codes free of the inputs.
    """
    columns = data.values.shape[1]
    if data.inputs or not 2 <= columns <= _MAX_COLUMNS:
        return _has_few_targets(data)
    if data.levels or len(data) < _ROWS_A_COLUMN * columns:
        return bool(data.levels)
    return bool(_tied_shares(data).max() >= _TIED_SHARE)


def _tied_shares(data: Dataset) -> np.ndarray:
    """For each modelled column, the share of the rows that hold its commonest value. A constant counts as 0."""
    rows = np.delete(data.values[:: len(data) // _MANY_ROWS + 1], data.inputs, 1)
    counts = (np.unique(column[column == column], return_counts=True)[1] for column in rows.T)
    return np.array([each.max() / len(rows) if len(each) > 1 else 0.0 for each in counts])


def _has_few_targets(data: Dataset) -> bool:
    return bool(data.inputs) and data.values.shape[1] - len(data.inputs) <= _FEW_TARGETS


class LinkedBlueprint(TableBlueprint):
    lr = 0.012
    warmup_share = 0.2  # While z is cheap it takes up the joint tails, which the bounded links would flatten.
    final_rate = 0.01
    calibration_draws = 40_000
    calibrated_from = 5.0  # Moving the inner scores would shift the spikes from where the decoder has learned them.

    def defaults(self, data: Dataset, given: Mapping[str, Any], own: Collection[str]) -> dict[str, Any]:
        rows = len(np.unique(data.units))
        crowding = data.values.shape[1] / rows  # The more columns a row has to teach, the more is learned by heart.
        chosen = super().defaults(data, given, own) | {"hide": 0.0, "elbo": "trace", "components": 1}
        chosen["batch_size"] = 128 if len(data) < 2000 else 256 if len(data) < _MANY_ROWS else 512
        dropout = min(0.3, max(0.0, 6 * crowding - 0.03))
        chosen |= {"weight_decay": min(3.0, 600 * crowding**1.5), "dropout": dropout}
        if _has_few_targets(data):  # A few cells teach far less than a whole row, so the weights need more smoothing.
            decay = min(1.0, 50 / rows**0.5)
            if (tied := float(_tied_shares(data).min())) > _MOSTLY_TIED:  # Such as claims: only the other rows teach.
                decay = max(decay, min(3.0, 5000 / (1 + (1 - tied) * rows)))
            # The size of a longer z varies too little to give each row the power tail of a t.
            chosen["latent_dim"] = data.values.shape[1] - len(data.inputs)
            return chosen | {"lr": 0.02, "weight_decay": decay, "average": 0.2, "hide": 0.05, "dropout": dropout / 2}
        # Muon learns fine structure in fewer steps, but from few rows it learns their noise as fast.
        if given.get("optimizer", "muon" if crowding <= _MUON_CROWDING else "adam") == "muon":
            chosen |= {"optimizer": "muon", "lr": 0.025}
        return chosen

    def steps(self, data: Dataset, rows: int, batches: int) -> float:
        """The fewer rows there are to a column, the fewer epochs it takes to learn them by heart."""
        usual = super().steps(data, rows, batches)
        if _has_few_targets(data):
            return max(2000, 0.4 * usual)
        return min(usual, max(800, 0.6 * rows / data.values.shape[1] * batches))

    def tolerance(self, schema: Schema, validation_rows: int) -> float:
        """A few held-out rows, each with its own random order, give a noisy loss. Averaged weights do not."""
        noise = 0.25 / max(1, validation_rows) ** 0.5
        if schema.inputs and len(schema.targets) <= _FEW_TARGETS:
            return noise / 2
        return max(super().tolerance(schema, validation_rows), noise * (2 + len(schema.targets)))

    def vae_type(self, own: Mapping[str, Any]) -> type[VAE]:
        return LinkedVAE

    def likelihood_type(self, named: type[Likelihood] | Likelihood) -> type[Likelihood] | Likelihood:
        return LinkedLikelihood

    def encoder(self, schema: Schema, shape: Architecture, inputs: int, outputs: int) -> nn.Module:
        layers = [max(1, width // 2) for width in shape.layers]
        return ColumnEncoder(schema.numbers + 1, schema.class_counts, layers, shape.latent_dim, outputs, True)

    def decoder(self, schema: Schema, shape: Architecture, inputs: int, outputs: int) -> nn.Module:
        bins = 16 if schema.inputs else 8
        return LinkedDecoder(inputs, schema.numbers, schema.class_counts, shape.layers[0], bins, shape.dropout or 0.0)

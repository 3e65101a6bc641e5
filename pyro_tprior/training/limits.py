"""Refuses a model that would not fit in memory, before any is taken."""

import torch

from ..data import Schema
from ..memory import available_memory, draw_bytes, posterior_bytes
from .building import build
from .options import Config
from .parts import Parts

# Copies of each weight: itself, its gradient, Adam's two moments, the best so far, and those that check a fast step.
_WEIGHT_COPIES = 12
_SURELY_FITS = 2**12


def check_memory(config: Config, schema: Schema, parts: Parts, batch_rows: int, device: torch.device) -> None:
    try:
        # The meta device takes no memory, but its first use imports torch's compiler, which takes a second.
        vae = build(config, schema, parts, "meta" if parts or _widest(config, schema) > _SURELY_FITS else "cpu")
    except RuntimeError as error:
        if "overflow" not in str(error):
            return  # A user's part that cannot be built without real tensors.
        raise MemoryError("this model would take more than 8 billion GB: lower --latent-dim or --hidden") from None
    weights = 4 * _WEIGHT_COPIES * sum(weight.numel() for weight in vae.parameters())
    step = batch_rows * (config.particles * draw_bytes(vae) + posterior_bytes(vae, device))
    if weights + step > (available := available_memory(device)):
        raise MemoryError(
            f"training would take about {(weights + step) / 1e9:,.1f} GB ({weights / 1e9:,.1f} for the weights and "
            f"{step / 1e9:,.1f} for a step), but {available / 1e9:,.1f} GB of memory is free: "
            "lower --latent-dim, --hidden, --batch-size or --particles, or use fewer features"
        )


def _widest(config: Config, schema: Schema) -> int:
    """About the most inputs or outputs that any layer of ours could have."""
    columns = 2 * schema.features + sum(schema.level_counts.values())
    return max(columns, config.hidden or 0, config.latent_dim**2, config.components)

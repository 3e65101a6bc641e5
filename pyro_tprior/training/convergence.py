"""Judges from a run's history whether more training would still help."""

import numpy as np

from .options import Config

_MIN_EPOCHS = 3
_GAIN_A_FEATURE, _GAIN = 0.04, 0.1  # In nats a row.


def shortfall(history: list[dict[str, float]], config: Config, features: int) -> str | None:
    """Why training has not converged, or None if it has."""
    losses = np.array([row.get("validation_loss", row["loss"]) for row in history])
    if len(losses) < config.epochs:
        return None  # The validation loss had stopped falling.
    if len(losses) < max(_MIN_EPOCHS, config.decay):
        return f"--epochs ended it after {len(losses)} of the {max(_MIN_EPOCHS, config.decay)} that its schedule needs"
    # The learning rate falls to nearly nothing, so every run ends flat. The last third shows whether it had to.
    earlier, later = np.array_split(losses[-max(2, len(losses) // 3) :], 2)
    if (gain := earlier.min() - later.min()) > _GAIN + _GAIN_A_FEATURE * features:
        return f"its loss fell by {gain:.2g} nats a row in the last {len(later)} epoch(s)"
    return None

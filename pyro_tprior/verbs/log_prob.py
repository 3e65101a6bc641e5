"""`log_prob`: the log probability of each row's observed cells."""

import numpy as np

from ..data import Dataset
from ..data.io.result import Result
from .model import Block, Model


def log_prob(model: Model, data: Dataset, particles: int) -> Result:
    if model.vae.latent.amortized:
        raise ValueError("with --df amortized the prior depends on x, so the model defines no log p(x)")

    def in_users_units(block: Block) -> np.ndarray:
        return (model.log_density(block.batch, particles).cpu().numpy() + block.log_jacobian)[:, None]

    return Result(model.map(data, particles, in_users_units), ["log_prob"], (), data)

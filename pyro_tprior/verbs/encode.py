"""`encode`: the centre of each row's posterior."""

import numpy as np

from ..data import Dataset
from ..data.io.result import Result
from ..distributions.summaries import center
from ..inference.traces import trace
from .model import Block, Model


def encode(model: Model, data: Dataset) -> Result:
    vae = model.vae

    def centres(block: Block) -> np.ndarray:
        return center(trace(vae, vae.guide, vae.through_z(block.batch)).nodes[vae.latent.name]["fn"]).cpu().numpy()

    return Result(model.map(data, 1, centres), latent_names(model), (vae.latent.dim,), data)


def latent_names(model: Model) -> list[str]:
    return [f"z{index}" for index in range(model.vae.latent.dim)]

"""`reconstruct`: the centre of p(x | z), at the centre of q(z | x)."""

import numpy as np
from torch import Tensor

from ..batch import Batch
from ..data import Dataset
from ..data.io.result import Result
from ..distributions.summaries import center
from ..inference.traces import trace
from ..vae import VAE
from .model import Block, Model


def reconstruct(model: Model, data: Dataset) -> Result:
    def rows(block: Block) -> np.ndarray:
        return model.centres(rebuilt(model.vae, block.batch), block)

    return model.as_rows(model.map(data, 1, rows), data)


def rebuilt(vae: VAE, batch: Batch) -> Tensor:
    guide = trace(vae, vae.guide, batch := vae.through_z(batch))
    site = guide.nodes[vae.latent.name]
    site["value"] = center(site["fn"])
    return center(trace(vae, vae.model, batch, replaying=guide).nodes["x"]["fn"])

"""`decode`: the centre of p(x | z)."""

import numpy as np
from pyro import poutine

from ..data import Dataset
from ..data.dataset import chunks, spool
from ..data.io.result import Result
from ..data.schema import as_tensor
from ..distributions.summaries import center
from ..inference.traces import trace
from ..memory import rows_at_once
from .encode import latent_names
from .model import Model


def decode(model: Model, latents: Dataset) -> Result:
    vae, values, names = model.vae, latents.values, latent_names(model)
    if latents.columns and set(names) <= set(latents.columns):  # As `encode` gives them, beside carried columns.
        values = values[:, [latents.columns.index(name) for name in names]]
    if values.shape[1] != vae.latent.dim:
        raise ValueError(f"z must have shape (rows, {vae.latent.dim}), not {(len(latents), *latents.shape)}")

    def rows(z: np.ndarray) -> np.ndarray:
        program = poutine.condition(vae.model, {vae.latent.name: as_tensor(z).to(model.weight)})
        return model.centres(center(trace(vae, program, vae.through_z(model.blank.repeated(len(z)))).nodes["x"]["fn"]))

    with model.evaluating():
        return model.new_rows(spool(rows(z) for _, z in chunks(values, rows_at_once(vae))))

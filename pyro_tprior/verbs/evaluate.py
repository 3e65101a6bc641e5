"""`evaluate`: the ELBO a row and the numbers' RMSE, in the user's units. For images, SSIM beside a blank page's."""

import numpy as np
import torch

from ..data import Dataset
from ..inference import density
from ..inference.ssim import similarity
from .model import Block, Model
from .reconstruct import rebuilt

_ELBO_DRAWS = 20_000


def evaluate(model: Model, data: Dataset, draws: int | None = None) -> dict[str, float]:
    draws = draws or min(64, max(1, _ELBO_DRAWS // len(data) // (1 + model.schema.features // 1000)))
    dates = [index for index in range(model.schema.features) if model.schema.kind(index) == "date"]

    def measure(block: Block) -> np.ndarray:
        batch, raw, log_jacobian, schema = block
        centres = rebuilt(model.vae, batch)
        errors = np.delete(model.centres(centres, block) - raw, [*schema.level_counts, *schema.inputs, *dates], 1)
        elbo = density.elbo(model.vae, batch, draws).cpu().numpy() + log_jacobian
        columns = [elbo, np.nansum(errors**2, 1), np.count_nonzero(~np.isnan(errors), 1)]
        if schema.has_ssim:
            x = torch.where(batch.cells.isnan(), centres, batch.cells)
            others = centres.clamp(0, 1), torch.full_like(x[:1], schema.background)
            columns += [similarity(schema.as_images(x), schema.as_images(other)) for other in others]
        return np.stack(columns, axis=1, dtype=float)

    elbo, squares, cells, *ssims = np.average(model.map(data, draws, measure, seed=0), 0, data.weights).tolist()
    rmse = (squares / cells) ** 0.5 if cells else 0.0
    return {"rows": len(data), "elbo": elbo, "rmse": rmse, **dict(zip(("ssim", "ssim_blank"), ssims))}

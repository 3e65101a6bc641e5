"""What follows the last epoch: the model's own quantiles, the anomaly detector and the metrics."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ..blueprint import Blueprint
from ..data import Dataset
from ..data.dataset import Split
from ..inference.distances import reference_rows
from ..tables.kinds.scores import LEVEL_SPACING, levels
from ..training.parts import blueprint_for
from ..verbs import anomaly_score
from ..verbs.evaluate import evaluate
from ..verbs.model import Model
from .record import Record, Trained

_MIN_DRAWS, _DRAWS_A_STEP, _MAX_CELLS = 2000, 150, 2**24
_DRAWS_PAST_LAST_LEVEL = 40
_MAX_GAPS = 0.1
_MAX_MISS = 3.0


def finish(record: Record, trained: Trained, dataset: Dataset, split: Split) -> None:
    """Fill in `trained.fitted` and `trained.metrics`."""
    fitted, steps = trained.fitted, len(trained.history) * math.ceil(len(split.training) / record.config.batch_size)
    dataset = replace(dataset, groups=dataset.units)  # So that its parts keep them.
    training = dataset.subset(np.sort(dataset.by_weight(split.training)[: reference_rows(record.schema.features)]))
    fitted.quantiles = _own_quantiles(Model(trained.vae, record.schema), training, steps, blueprint_for(record.config))
    model = Model(trained.vae, record.schema, fitted)
    validation = dataset.subset(np.sort(dataset.by_weight(split.validation, 3))) if len(split.validation) else None
    fitted.detector, fitted.held_out_scores = anomaly_score.fit(model, training, validation)
    fitted.held_out_units = torch.tensor(dataset.effective_units(split.validation), device="cpu")
    name, rows = held_out(dataset, split)
    trained.metrics = {"split": name, **evaluate(model, rows)}


def held_out(data: Dataset, split: Split) -> tuple[str, Dataset]:
    """The best rows to judge a model by, of the data that it was trained on, and their name."""
    if data.test is not None:
        return "test", data.test
    if len(split.validation):
        return "validation", data.subset(np.sort(split.validation))
    return "training", data.subset(np.sort(split.training[:20_000]))


def blow_up(record: Record, trained: Trained, dataset: Dataset, split: Split) -> str | None:
    """How training has blown up, if it has. Heavy-tailed noise keeps the loss finite after the weights run away."""
    if limit := blueprint_for(record.config).max_cell_loss:
        loss = trained.history[trained.best_epoch - 1]["loss"] / (
            record.schema.numbers + len(record.schema.class_counts)
        )
        return f"training blew up, to a loss of {loss:.3g} nats a cell" if loss > limit else None
    if record.schema.pixels:
        return None
    _, rows = held_out(dataset, split)
    rmse = evaluate(Model(trained.vae, record.schema), rows.subset(np.arange(min(len(rows), 32))), draws=1)["rmse"]
    if rmse > _MAX_MISS * (extent := dataset.survey.high - dataset.survey.low) > 0:
        return f"training blew up: reconstructions miss by {rmse:.3g}, and the data's whole range is {extent:.3g}"
    return None


def _own_quantiles(model: Model, training: Dataset, steps: int, blueprint: Blueprint) -> Tensor | None:
    """The quantiles of the model's scores. A short run gets fewer draws, so that they stay a small part of it."""
    if not (numbers := len(columns := model.schema.scored_columns)):
        return None
    count = max(_MIN_DRAWS, min(blueprint.calibration_draws, _DRAWS_A_STEP * steps, _MAX_CELLS // numbers))
    inputs = model.block(training.values).batch if model.schema.inputs else model.blank
    with model.evaluating(seed=1):
        scores = np.concatenate(
            [cells[:, :numbers].t().cpu().numpy() for cells in model.inference.new_rows(inputs, count, True)], 1
        )
    at = levels(int(math.log(count / _DRAWS_PAST_LAST_LEVEL) / LEVEL_SPACING))
    quantiles = np.sort(np.nan_to_num(scores), 1)[:, (count / (1 + np.exp(-at))).astype(int)]
    # Gaps need not fall at random. Where there are many, the model knows the column better than its observed cells do.
    cells = model.rules.for_training(training.values) if model.rules.hidden else training.values
    trust = (1 - np.isnan(cells).mean(0)[columns] / _MAX_GAPS).clip(0, 0.9999)[:, None]
    trust[np.isin(columns, model.schema.inputs)] = 0
    trust = trust * ((np.abs(at) - blueprint.calibrated_from) / 2 + 1).clip(0, 1)
    quantiles = trust * quantiles + (1 - trust) * at
    return torch.from_numpy(np.maximum.accumulate(quantiles - 1e-4 * at, 1) + 1e-4 * at)

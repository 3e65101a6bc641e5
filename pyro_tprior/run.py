"""A trained model with its options and history, and what can be asked of it."""

import os
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from . import folder
from .answers import PARTICLES, Answers
from .data import Dataset, read
from .data.reading import is_built_in
from .data.result import Result
from .folder import RunFolder
from .recipe import Recipe
from .training import parts
from .training.batches import split_rows
from .training.building import build
from .training.config import COUNT, DEVICE, WHOLE, checked
from .training.devices import choose_device
from .vae import VAE

_CALIBRATION = "anomaly_calibration"


class Run:
    """What `train` and `load` return.

    Its methods take a path, an array, a tensor or a DataFrame, and answer in kind, row for row, in the
    data's own units. They repeat exactly, and leave torch's global generator as it was.

    Attributes:
        vae: The trained `VAE`.
        config: Every option, as resolved.
        schema: The data's columns, shape and scaling.
        metrics: What `evaluate` gave on the held-out rows after training.
        path: The run folder, if there is one.
    """

    def __init__(self, vae: VAE, recipe: Recipe, epochs: list[dict[str, float]], best_epoch: int) -> None:
        self.vae, self.recipe, self.config, self.schema = vae, recipe, recipe.config, recipe.schema
        self.epochs, self.best_epoch = epochs, best_epoch
        self.metrics: dict[str, Any] = {}
        self.path: Path | None = None
        self.calibration: Tensor | None = None

    @cached_property
    def history(self) -> Any:
        """A DataFrame with one row an epoch, as in history.csv."""
        import pandas as pd

        return pd.DataFrame(self.epochs)

    @property
    def kept_epoch(self) -> dict[str, float]:
        """The history's row for the weights that the model has."""
        return self.epochs[self.best_epoch - 1]

    @property
    def seconds(self) -> float:
        return sum(row["seconds"] for row in self.epochs)

    def encode(self, x: Any) -> Any:
        """The centre of each row's posterior."""
        return self.answers().encode(self.read(x)).like(x)

    def decode(self, z: Any) -> Any:
        """The rows that an array of latent vectors stands for, in the form that `sample` gives."""
        return self.answers().decode(read(z)).like(None)

    def reconstruct(self, x: Any) -> Any:
        """Each row as the decoder rebuilds it from `encode`'s answer."""
        return self.answers().reconstruct(self.read(x)).like(x)

    def impute(self, x: Any, particles: int = PARTICLES) -> Any:
        """The rows with their missing cells filled in. Observed cells stay as they were."""
        return self.answers().impute(self.read(x), checked("particles", COUNT, particles)).like(x)

    def log_prob(self, x: Any, particles: int = PARTICLES) -> Any:
        """Each row's log density over its observed cells, by importance sampling. Refuses an amortized df."""
        return self.answers().log_prob(self.read(x), checked("particles", COUNT, particles)).like(x)

    def anomaly_score(self, x: Any, particles: int = PARTICLES) -> Any:
        """How unusual each row is beside the training rows: higher is stranger."""
        both = self.scores(self.read(x), particles)
        return Result(both.values[:, 1:], ["anomaly_score"], (), both.source).like(x)

    def score(self, x: Any, particles: int = PARTICLES) -> Any:
        """`log_prob` and `anomaly_score` side by side, for the price of one."""
        return self.scores(self.read(x), particles).like(x)

    def sample(self, count: int, *, seed: int = 0, noise: bool = True) -> Any:
        """New rows from the whole model. `noise=False` leaves out the likelihood's noise, as for viewing images."""
        return self.answers(seed).sample(checked("count", COUNT, count), noise).like(None)

    def evaluate(self, x: Any = None, *, data_dir: str | os.PathLike | None = None) -> dict[str, Any]:
        """The ELBO, the RMSE and, for images, SSIM: on `x`, or else on the rows held out from training."""
        data = self.recipe.read(x, data_dir)
        if x is None and data.test is None and not self.recipe.was_trained_on(data):
            raise ValueError(f"{data.name} has changed since training, so its held-out rows are unknown: name the data")
        split, rows = self.held_out(data) if x is None or is_built_in(x) else ("given", data)
        return {"split": split, **self.answers().evaluate(rows)}

    def save(self, path: str | os.PathLike) -> None:
        """Write a new run folder that `load` opens. Only a run trained with `out` can be resumed."""
        target = RunFolder(path)
        target.check_unused()
        with target.locked():
            target.check_unused()
            target.write_json(folder.CONFIG, self.recipe.to_json())
            self.write_weights(target)
            target.write_json(folder.METRICS, self.metrics)

    def write_weights(self, target: RunFolder) -> None:
        tensors = self.vae.state_dict() | ({} if self.calibration is None else {_CALIBRATION: self.calibration})
        notes = {"history": self.epochs, "best_epoch": self.best_epoch, "metrics": self.metrics}
        target.write_state(folder.WEIGHTS, self.recipe, tensors, notes)

    def read(self, x: Any, data_dir: str | os.PathLike | None = None) -> Dataset:
        return read(x, self.schema, data_dir=data_dir)

    def answers(self, seed: int = 0) -> Answers:
        return Answers(self.vae, self.schema, checked("seed", WHOLE, seed))

    def scores(self, data: Dataset, particles: int = PARTICLES) -> Result:
        if self.calibration is None:
            raise ValueError("this run has no anomaly scale, because its training was cut off: resume it first")
        return self.answers().score(data, self.calibration, checked("particles", COUNT, particles))

    def held_out(self, data: Dataset) -> tuple[str, Dataset]:
        """The best rows to judge the model by, of the data that it was trained on, and their name."""
        if data.test is not None:
            return "test", data.test
        training, validation = split_rows(data, self.config.validation, self.config.seed)
        if len(validation):
            return "validation", data.subset(np.sort(validation))
        return "training", data.subset(np.sort(training[:20_000]))

    def __repr__(self) -> str:
        return f"<Run: {self.config.prior}, {self.config.latent_dim} latents, {len(self.epochs)} epochs>"


def load(path: str | os.PathLike, *, device: str = "auto", **own_parts: Any) -> Run:
    """Open a run folder. It needs no data, and runs no code from the folder.

    Args:
        path: The folder.
        device: "auto", "cpu" or "cuda".
        **own_parts: New instances of the `encoder`, `decoder`, `likelihood` or `prior` objects that
            `train` was given. Classes that it was given only need to be imported.
    """
    given = parts.take_parts(own_parts)
    if own_parts:
        raise TypeError(f"load() takes only your own parts, not {min(own_parts)!r}")
    source = RunFolder(path)
    recipe = source.read_recipe()
    finished = source.has(folder.WEIGHTS)
    if not (finished or source.has(folder.CHECKPOINT)):
        raise FileNotFoundError(f"{source.path} has no {folder.WEIGHTS} yet: resume its training")
    tensors, notes = source.read_state(folder.WEIGHTS if finished else folder.CHECKPOINT, recipe)
    if not finished:
        tensors = {name.removeprefix("best."): value for name, value in tensors.items() if name.startswith("best.")}
    vae = build(recipe.config, recipe.schema, parts.recover(recipe.parts, given))
    run = Run(vae, recipe, notes["history"], notes["best_epoch"])
    run.path, run.metrics, run.calibration = (source.path, notes.get("metrics", {}), tensors.pop(_CALIBRATION, None))
    try:
        vae.load_state_dict(tensors)
    except RuntimeError as error:
        raise ValueError(
            f"the weights in {source.path} do not fit this model: {' '.join(str(error).split())}"
        ) from error
    vae.to(choose_device(checked("device", DEVICE, device))).eval().publish()
    return run

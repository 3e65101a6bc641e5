"""A trained model with its options and history, and what can be asked of it."""

import os
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ..data import Dataset, read
from ..data.dataset import Split
from ..data.io.result import Result
from ..data.reading import is_built_in
from ..training import parts
from ..training.building import build
from ..training.devices import choose_device
from ..training.options import COUNT, DEVICE, WHOLE, checked
from . import folder
from .answering import PARTICLES, Answers
from .folder import RunFolder
from .record import Record, Trained
from .summary import summarise

File = str | os.PathLike | None


class Run:
    """What `train` and `load` return.

    Its methods take a path, an array, a tensor or a DataFrame, and answer in kind, row for row, in the
    data's own units. With `out`, they write the answer to that file instead, and return its number of rows.
    They repeat exactly, and leave torch's global generator as it was.

    Attributes:
        vae: The trained `VAE`.
        config: Every option, as resolved.
        schema: The data's columns, shape and scaling.
        metrics: What `evaluate` gave on the held-out rows after training.
        best_epoch: The epoch whose weights were kept.
        step: How the training steps ran: "plain", "traced" or "fused".
        path: The run folder, if there is one.
    """

    def __init__(self, record: Record, trained: Trained, path: Path | None = None) -> None:
        self._record, self._trained, self.path = record, trained, path
        self.vae, self.metrics, self.best_epoch = trained.vae, trained.metrics, trained.best_epoch
        self.config, self.schema, self.step = record.config, record.schema, record.step

    @cached_property
    def history(self) -> Any:
        """A DataFrame with one row an epoch, as in history.csv."""
        import pandas as pd

        return pd.DataFrame(self._trained.history)

    def encode(self, x: Any, *, out: File = None, data_dir: File = None) -> Any:
        """The centre of each row's posterior."""
        return self._answer(self._answers().encode, x, out, data_dir)

    def decode(self, z: Any) -> Any:
        """The rows that an array of latent vectors stands for, in the form that `sample` gives."""
        return self._answers().decode(read(z)).like(None)

    def reconstruct(self, x: Any, *, out: File = None, data_dir: File = None) -> Any:
        """Each row as the decoder rebuilds it from `encode`'s answer."""
        return self._answer(self._answers().reconstruct, x, out, data_dir)

    def impute(self, x: Any, particles: int = PARTICLES, *, out: File = None, data_dir: File = None) -> Any:
        """The rows with their missing cells filled in. Observed cells stay as they were."""
        return self._answer(self._answers(particles).impute, x, out, data_dir)

    def log_prob(self, x: Any, particles: int = PARTICLES) -> Any:
        """Each row's log density over its observed cells, by importance sampling. Refuses an amortized df."""
        return self._answer(self._answers(particles).log_prob, x)

    def anomaly_score(self, x: Any, particles: int = PARTICLES) -> Any:
        """How unusual each row is beside the training rows: higher is stranger."""
        return self._answer(self._answers(particles).anomaly_score, x)

    def score(self, x: Any, particles: int = PARTICLES, *, out: File = None, data_dir: File = None) -> Any:
        """`log_prob` and `anomaly_score` side by side, for the price of one."""
        return self._answer(self._answers(particles).score, x, out, data_dir)

    def sample(self, count: int, *, seed: int = 0, noise: bool = True, out: File = None) -> Any:
        """New rows from the whole model. `noise=False` leaves out the likelihood's noise, as for viewing images."""
        return self._deliver(lambda: self._answers(seed=seed).sample(checked("count", COUNT, count), noise), None, out)

    def evaluate(self, x: Any = None, *, data_dir: File = None) -> dict[str, Any]:
        """The ELBO, the RMSE and, for images, SSIM: on `x`, or else on the rows held out from training."""
        name, data = "given", self._record.read(x, data_dir)
        if x is None and data.test is None and not self._record.was_trained_on(data):
            raise ValueError(f"{data.name} has changed since training, so its held-out rows are unknown: name the data")
        if x is None or is_built_in(x):
            name, data = held_out(data, data.split(self.config.validation, self.config.seed))
        return {"split": name, **self._answers().evaluate(data)}

    def summary(self) -> str:
        """A few lines on the model, the data and the training, as the `train` command prints them."""
        return summarise(self._record, self._trained, self.path)

    def save(self, path: str | os.PathLike) -> None:
        """Write a new run folder that `load` opens. Only a run trained with `out` can be resumed."""
        target = RunFolder(path)
        target.check_unused()
        with target.locked():
            target.check_unused()
            target.write_record(self._record)
            target.write_state(folder.WEIGHTS, self._record, *self._trained.to_state())
            target.write_metrics(self.metrics)

    def _answers(self, particles: int = PARTICLES, seed: int = 0) -> Answers:
        particles, seed = checked("particles", COUNT, particles), checked("seed", WHOLE, seed)
        return Answers(self.vae, self.schema, self._trained.fitted, particles, seed)

    def _answer(self, question: Callable[[Dataset], Result], x: Any, out: File = None, data_dir: File = None) -> Any:
        return self._deliver(lambda: question(read(x, self.schema, data_dir=data_dir)), x, out)

    def _deliver(self, answer: Callable[[], Result], x: Any, out: File) -> Any:
        if out is None:
            return answer().like(x)
        from ..data.io import writing

        inputs = [Path(each) for each in (x, self._record.data["source"]) if isinstance(each, (str, os.PathLike))]
        writing.check_target(Path(out), inputs + [self.path / name for name in folder.FILES if self.path])
        writing.write(result := answer(), Path(out))
        return len(result.values)

    def __repr__(self) -> str:
        return f"<Run: {self.config.prior}, {self.config.latent_dim} latents, {len(self._trained.history)} epochs>"


def held_out(data: Dataset, split: Split) -> tuple[str, Dataset]:
    """The best rows to judge a model by, of the data that it was trained on, and their name."""
    if data.test is not None:
        return "test", data.test
    if len(split.validation):
        return "validation", data.subset(np.sort(split.validation))
    return "training", data.subset(np.sort(split.training[:20_000]))


def load(path: str | os.PathLike, *, device: str = "auto", **own_parts: Any) -> Run:
    """Open a run folder. It needs no data, and runs no code from the folder.

    Args:
        path: The folder.
        device: "auto", "cpu" or "cuda".
        **own_parts: New instances of the `encoder`, `decoder`, `likelihood` or `prior` objects that
            `train` was given. Classes that it was given only need to be imported.
    """
    source, given = RunFolder(path), parts.take_parts(own_parts)
    record = source.read_record()
    if extra := [name for name, part in own_parts.items() if name not in parts.ROLES or part != record.config[name]]:
        raise TypeError(f"load() takes only your own parts, not {extra[0]!r}")
    name = next(filter(source.has, (folder.WEIGHTS, folder.CHECKPOINT)), None)
    if name is None:
        raise FileNotFoundError(f"{source.path} has no {folder.WEIGHTS} yet: resume its training")
    state = source.read_state(name, record)
    trained = Trained.from_state(build(record.config, record.schema, parts.recover(record.parts, given)), *state)
    trained.vae.to(choose_device(checked("device", DEVICE, device))).eval().publish()
    return Run(record, trained, source.path)

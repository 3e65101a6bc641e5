"""A trained model with its options and history, and what can be asked of it."""

import copy
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypedDict, Unpack

import numpy as np

from ..data import Dataset, read
from ..data.fresh_ids import with_fresh_ids
from ..data.given import locate_column
from ..data.io.names import locate
from ..data.io.result import Result
from ..data.reading import is_built_in
from ..distributions.noise import ONE_AT_A_TIME
from ..tables.schema import book_of
from ..tables.series.dynamics import Dynamics
from ..training import parts
from ..training.building import build
from ..training.convergence import shortfall
from ..training.devices import choose_device
from ..training.options import COUNT, DEVICE, LEVEL, NAMES, WHOLE, Config, checked, dialect_of
from ..training.roles import with_roles
from ..verbs.anomaly_score import anomaly_score
from ..verbs.backtest import Backtest, Weights, backtest
from ..verbs.check import Check, check
from ..verbs.decode import decode
from ..verbs.encode import encode
from ..verbs.evaluate import evaluate
from ..verbs.explain import explain
from ..verbs.forecast import forecast
from ..verbs.impute import impute, impute_draws
from ..verbs.in_time import in_time
from ..verbs.log_prob import log_prob
from ..verbs.model import PARTICLES, Model
from ..verbs.predict import PARTICLES as PREDICT_PARTICLES
from ..verbs.predict import predict
from ..verbs.probability import probability
from ..verbs.reconstruct import reconstruct
from ..verbs.sample import sample, sample_given
from ..verbs.score import score
from . import folder
from .finishing import held_out
from .folder import RunFolder
from .record import Record, Trained
from .summary import summarise

File = str | os.PathLike | None


class Reading(TypedDict, total=False):
    """How to read a file, where that differs from how the training data was read."""

    sep: str | None
    decimal: str | None
    header: bool | None
    encoding: str | None
    sheet: str | None
    date_order: str | None
    data_dir: File


class Run:
    """What `train` and `load` return.

    Its methods take a path, an array, a tensor or a DataFrame, and answer in kind, row for row, in the
    data's own units. With `out`, they write the answer to that file instead, and return its number of rows.
    They repeat exactly, leave torch's global generator as it was, and may be called from several threads.
    Those that read rows also take `sep`, `decimal`, `header`, `encoding`, `sheet`, `date_order` and `data_dir`.
    On a run trained with `time`, the rows are a series, and each is judged given the rows before it.

    Attributes:
        vae: The trained `VAE`.
        config: Every option, as resolved.
        schema: The data's columns, shape and scaling.
        metrics: What `evaluate` gave on the held-out rows after training.
        best_epoch: The epoch whose weights were kept.
        step: How the training steps ran: "plain", "traced" or "fused".
        path: The run folder, if there is one.

    Example:
        >>> import numpy as np, pandas as pd, pyro_tprior as tp
        >>> table = pd.DataFrame({"loss": np.random.pareto(2, 200), "line": ["fire", "flood"] * 100})
        >>> run = tp.train(table, epochs=2)
        >>> list(run.score(table))
        ['log_prob', 'anomaly_score', 'p_value']
        >>> set(run.sample(3, given={"line": "fire"}).line)
        {'fire'}
        >>> [len(completed) for completed in run.impute(table.assign(loss=np.nan), draws=2)]
        [200, 200]
        >>> run.explain(table[:1].assign(loss=1e9)).idxmax(axis=1).item()
        'loss'
        >>> run.decode(run.encode(table)).shape == run.reconstruct(table).shape
        True
        >>> run.check(table).worst in table
        True
    """

    def __init__(self, record: Record, trained: Trained, path: Path | None = None, unfinished: bool = False) -> None:
        self._may_be_unfinished = unfinished
        self._record, self._trained, self.path = record, trained, path
        self.vae, self.metrics, self.best_epoch = trained.vae, trained.metrics, trained.best_epoch
        self.config, self.schema, self.step = record.config, record.users_schema, record.step
        self._cached_model: Model | None = None

    @cached_property
    def history(self) -> Any:
        """A DataFrame with one row an epoch, as in history.csv."""
        import pandas as pd

        return pd.DataFrame(self._trained.history)

    @property
    def rules(self) -> list[str]:
        """The rules that were declared or found, and that every sample keeps."""
        return book_of(self.schema).texts

    @property
    def converged(self) -> bool:
        """Whether the loss had stopped falling when training ended. If not, `summary` says why."""
        return bool(self.metrics) and not shortfall(self._trained.history, self.config, self.schema.features)

    def encode(self, x: Any, *, out: File = None, **reading: Unpack[Reading]) -> Any:
        """The centre of each row's posterior: a column for each latent."""
        return self._answer(encode, x, out, reading)

    def decode(self, z: Any) -> Any:
        """The rows that an array of latent vectors stands for, in the form that `sample` gives."""
        self._refuse_series("decode")
        return decode(self._model, read(z)).like(None)

    def reconstruct(self, x: Any, *, out: File = None, **reading: Unpack[Reading]) -> Any:
        """Each row as the decoder rebuilds it from `encode`'s answer."""
        return self._answer(reconstruct, x, out, reading)

    def impute(
        self,
        x: Any,
        particles: int = PARTICLES,
        *,
        draws: int | None = None,
        seed: int = 0,
        complete: bool = False,
        out: File = None,
        **reading: Unpack[Reading],
    ) -> Any:
        """The rows with their missing cells filled in. Observed cells stay as they were.

        A number gets its median given the rest of its row, since a heavy tail may have no mean, and a category
        gets its likeliest level. A pixel gets its mean. On a run with targets, the rows may lack those, and the gaps of
        inputs stay.

        Args:
            x: The rows.
            particles: Importance samples for each row.
            draws: For multiple imputation: give a list of this many tables, each with its gaps drawn at random.
                In a file they stand one below the other, numbered by a column `draw`.
            seed: Another seed gives other `draws`.
            complete: Fill even the cells that a rule shows not to apply, which otherwise stay empty.
            out: A file to write.
            **reading: See `Run`.
        """
        if draws is None:
            return self._answer(impute, x, out, reading, particles, optional=self._own_targets, complete=complete)
        counts = checked("draws", COUNT, draws), checked("particles", COUNT, particles), checked("seed", WHOLE, seed)
        self._check_target(x, out)
        results = self._ask(impute_draws, data := self._read(x, reading, self._own_targets), *counts, complete)
        if out is None:
            return [result.like(x) for result in results]
        from ..data.io.writing import write_draws

        write_draws(results, Path(out))
        return counts[0] * len(data)

    def predict(
        self,
        x: Any,
        *,
        target: Any = None,
        quantiles: float | Sequence[float] = (),
        above: Any = (),
        particles: int = PREDICT_PARTICLES,
        out: File = None,
        **reading: Unpack[Reading],
    ) -> Any:
        """Each row's own distribution of its targets, given its other cells. It is computed, so there is no seed.

        A number `cost` gets the columns `cost_mean`, `cost_q0.99` and `cost_above_0`. Its mean is NaN, with a warning,
        if its fitted tail has none. A category `line` gets its likeliest level as `line`, and `line_p_fire` and so on.

        Args:
            x: The rows. They may lack the targets, and what they hold for them is ignored.
            target: A column, or a list of them. By default, those that the run was trained with, or all of a series.
            quantiles: Levels between 0 and 1.
            above: Numbers or dates, for the chance of exceeding each.
            particles: Importance samples for each row. A run with links needs none.
            out: A file to write.
            **reading: See `Run`.
        """
        schema, names = self.schema, checked("target", NAMES, () if target is None else target)
        named = [locate_column(name, schema.columns, schema.features, schema.carried, "be a target") for name in names]
        usual = schema.targets if self.config.time else self._own_targets
        if not (targets := list(dict.fromkeys(named)) or usual):
            raise ValueError("this run was trained without targets, so predict needs one: name it with --target")
        for name, index in zip(names, named):
            if index in schema.inputs:
                raise ValueError(f"{name!r} is an input of this run, so the model has no distribution for it")
        levels = list(dict.fromkeys(checked("a quantile", LEVEL, each) for each in np.ravel(quantiles).tolist()))
        values = list(np.ravel(np.array(above, object)))
        question = {"targets": targets, "quantiles": levels, "above": values}
        optional = sorted({*targets, *self._own_targets})
        return self._answer(predict, x, out, reading, particles, optional=optional, **question)

    def probability(self, event: Mapping[Any, Any]) -> float:
        """The chance that a new row meets a condition, in the form that `sample` takes as `given`.

        It stays accurate however rare the event is. One exact value of a continuous column has chance 0.
        """
        self._refuse_series("probability")
        return probability(self._model, event)

    def log_prob(self, x: Any, particles: int = PARTICLES, **reading: Unpack[Reading]) -> Any:
        """Each row's log probability over its observed cells: a density for numbers, and a mass for the rest.

        Without links it is estimated with `particles` importance samples, and errs low. An amortized df defines none.
        """
        return self._answer(log_prob, x, None, reading, particles)

    def anomaly_score(self, x: Any, particles: int = PARTICLES, **reading: Unpack[Reading]) -> Any:
        """How unusual each row is, in interquartile ranges above the training rows' median.

        It always takes the few particles that its p-values were fitted with, so `particles` makes no difference.
        """
        return self._answer(anomaly_score, x, None, reading)

    def score(self, x: Any, particles: int = PARTICLES, *, out: File = None, **reading: Unpack[Reading]) -> Any:
        """`log_prob`, `anomaly_score` and `p_value`, side by side.

        The p-value is the share of held-out rows whose anomaly score is at least as high, so `p_value <= 0.01`
        flags at most about 1% of rows that are like the training rows. Past the highest of them it goes on falling.
        """
        return self._answer(score, x, out, reading, particles)

    def explain(self, x: Any, particles: int = PARTICLES // 2, *, out: File = None, **reading: Unpack[Reading]) -> Any:
        """Each cell's surprise given the rest of its row, which is largest for the cell that is wrong.

        A surprise is −log of the chance of a value at least this extreme: 3 is one in 20, and 7 one in 1,000.
        A missing cell or an input gets NaN. Carried columns go only to a file.
        """
        return self._answer(explain, x, out, reading, particles)

    def sample(
        self,
        count: int,
        *,
        given: Mapping[Any, Any] | None = None,
        seed: int = 0,
        noise: bool = True,
        complete: bool = False,
        out: File = None,
    ) -> Any:
        """New rows from the whole model, with every modelled column, and with fresh values for ids.

        Args:
            count: How many rows.
            given: By column name, a value that every row will have, a range as a tuple (low, high) with None for an
                open end, or a list of values. The other columns follow them. A run with inputs needs all of those. A
                condition that is rarer than one training row gets a warning, and one with next to no support an error.
            seed: Another seed gives other rows.
            noise: False leaves out the likelihood's noise, as for viewing images.
            complete: Leave no gaps. By default, the rows have them as the training rows do.
            out: A file to write.
        """
        self._refuse_series("sample")
        count, seed = checked("count", COUNT, count), checked("seed", WHOLE, seed)
        self._check_target(None, out)
        given = {} if given is None else given
        if len(given) or self.schema.inputs:
            rows = sample_given(self._model, count, given, self._record.data.training_rows, noise, seed, complete)
        else:
            rows = sample(self._model, count, noise, seed, complete)
        return self._deliver(with_fresh_ids(rows, self.schema, seed), None, out)

    def forecast(
        self,
        x: Any,
        steps: int = 1,
        *,
        draws: int = 1000,
        given: Mapping[Any, Any] | None = None,
        seed: int = 0,
        out: File = None,
        **reading: Unpack[Reading],
    ) -> Any:
        """Paths that go on from the end of a series: its columns, with `draw` and `step`, which count from 1.

        Args:
            x: The history, which may have days that training did not. For a run with inputs, it ends in a row for each
                step, with its time and its inputs and no targets.
            steps: How many rows each path has.
            draws: How many paths.
            given: A condition on the first step, as `sample` takes it.
            seed: Another seed gives other paths.
            out: A file to write.
            **reading: See `Run`.
        """
        sizes, seed = (checked("steps", COUNT, steps), checked("draws", COUNT, draws)), checked("seed", WHOLE, seed)
        self._check_target(x, out)
        series = self._dynamics("forecast"), self._model, self._read(x, reading)
        paths = forecast(*series, *sizes, {} if given is None else given, self._record.data.training_rows, seed)
        return self._deliver(paths, None, out)

    def backtest(
        self,
        x: Any,
        *,
        start: Any = None,
        weights: Weights = None,
        level: float = 0.01,
        out: File = None,
        **reading: Unpack[Reading],
    ) -> Backtest:
        """A portfolio's VaR and expected shortfall on each day of a series, given the days before, with their tests.

        Args:
            x: The series.
            start: The first day. By default, the first after those that the run was trained on.
            weights: The portfolio, by column name or in the columns' order. By default each column has 1/n.
            level: The quantile's level.
            out: A .png file for the picture, or another file for the table.
            **reading: See `Run`.
        """
        level = checked("level", LEVEL, level)
        self._check_target(x, out)
        series = self._dynamics("backtest"), self._model, self._read(x, reading)
        result = backtest(*series, start, weights, level, self._record.data.validation_rows)
        if out is not None:
            from .backtest_files import save

            save(result, Path(out))
        return result

    def check(self, x: Any = None, *, out: File = None, **reading: Unpack[Reading]) -> Check:
        """The model's samples against real rows: each column, its tails, the pairs, detection and copying.

        Args:
            x: The real rows. By default, the file that the run was trained on.
            out: A .png file for the picture.
            **reading: See `Run`.
        """
        if out is not None and Path(out).suffix.lower() != ".png":
            raise ValueError(f"cannot write {out}: a check's picture is a .png file")
        if self.schema.has_ssim:
            raise ValueError("a check is for tables. For images, look at `sample` and `evaluate`")
        self._check_target(x, out)
        data = self._given_or_own(x, reading)
        own = self._training_data(data) if self.config.validation else None
        result = check(self._model, data, (own, self._record.split(own)) if own else None)
        if out is not None:
            from .check_panels import save

            save(result, Path(out))
        return result

    def evaluate(self, x: Any = None, **reading: Unpack[Reading]) -> dict[str, Any]:
        """The ELBO, the RMSE and, for images, SSIM: on `x`, or else on the rows held out from training."""
        name, data = "given", self._given_or_own(x, reading)
        if x is None and data.test is None and not self._record.was_trained_on(data):
            raise ValueError(f"{data.name} has changed since training, so its held-out rows are unknown: name the data")
        if x is None or is_built_in(x):
            name, data = held_out(data, self._record.split(data))
        return {"split": name, **evaluate(self._model, data)}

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

    @property
    def _model(self) -> Model:
        if not self._may_be_unfinished:
            self._check_finished()
        if self._cached_model is None or self._cached_model.weight is not next(self.vae.parameters()):
            self._cached_model = Model(self.vae, self._record.schema, self._trained.fitted)
        return self._cached_model

    @property
    def _own_targets(self) -> list[int]:
        return self.schema.targets if self.schema.inputs else []

    def _weighted(self, data: Dataset) -> Dataset:
        """The rows with their weights, if they have the run's column of them."""
        name, table = self.config.weight, data.table
        has_column = name and table is not None and None not in locate([name], table.names)
        return with_roles(data, {"weight": name}) if has_column else data

    def _dynamics(self, verb: str) -> Dynamics:
        if self._record.dynamics is None:
            raise ValueError(f"{verb} needs a run that was trained with --time")
        return self._record.dynamics

    def _refuse_series(self, verb: str) -> None:
        if self.config.time:
            raise ValueError(f"this run draws each row given its past, so {verb} has nothing to go on: use forecast")

    def _ask(self, verb: Callable[..., Any], data: Dataset, *args: Any, **more: Any) -> Any:
        if dynamics := self._record.dynamics:
            return in_time(verb, dynamics, self._model, data, *args, **more)
        return verb(self._model, data, *args, **more)

    def _check_finished(self) -> None:
        trained = self._trained
        anyway = "To use its weights as they are, add --unfinished, or load(..., unfinished=True)"
        if trained.failure:
            raise ValueError(f"{self.path} is unfinished, and --resume will not help: {trained.failure}. {anyway}")
        if not trained.metrics and len(trained.history) < self.config.epochs:
            raise ValueError(
                f"{self.path} is unfinished: it was cut off after {len(trained.history)} of {self.config.epochs} "
                f"epochs. Finish it with: train --resume --out {self.path}. {anyway}"
            )

    def _training_data(self, given: Dataset) -> Dataset | None:
        if self._record.was_trained_on(given):
            return given
        with suppress(ValueError, OSError):
            if self._record.was_trained_on(found := self._given_or_own(None, {})):
                return found
        return None

    def _given_or_own(self, x: Any, reading: Reading) -> Dataset:
        data = self._record.read(None, reading.get("data_dir")) if x is None else self._read(x, reading)
        return self._record.as_trained_on(self._weighted(data))

    def _read(self, x: Any, reading: Reading, optional: Sequence[int] = ()) -> Dataset:
        if unknown := reading.keys() - Reading.__annotations__.keys():
            raise TypeError(f"unknown argument {min(unknown)!r}")
        said = Config.parse({name: value for name, value in reading.items() if name != "data_dir"})
        return read(
            x,
            self.schema,
            dialect=dialect_of(vars(self.config) | said),
            data_dir=reading.get("data_dir"),
            optional=optional,
        )

    def _answer(
        self,
        question: Callable[..., Result],
        x: Any,
        out: File,
        reading: Reading,
        *particles: int,
        optional: Sequence[int] = (),
        **more: Any,
    ) -> Any:
        counts = [checked("particles", COUNT, count) for count in particles]
        self._check_target(x, out)
        return self._deliver(self._ask(question, self._read(x, reading, optional), *counts, **more), x, out)

    def _check_target(self, x: Any, out: File) -> None:
        if out is not None:
            from ..data.io.writing import check_target

            inputs = [Path(each) for each in (x, self._record.data.source) if isinstance(each, (str, os.PathLike))]
            check_target(Path(out), inputs + [self.path / name for name in folder.FILES if self.path])

    def _deliver(self, result: Result, x: Any, out: File) -> Any:
        if out is None:
            return result.like(x)
        from ..data.io.writing import write

        write(result, Path(out))
        return len(result.values)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds no generated code, and its weights lie on the CPU, so that it opens on any machine."""
        on_gpu = next(self.vae.parameters()).is_cuda
        vae = copy.deepcopy(self.vae).cpu() if on_gpu else self.vae
        trained = replace(self._trained, vae=vae)
        return vars(self) | {"_cached_model": None, "vae": vae, "_trained": trained, "on_gpu": on_gpu}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state.pop("on_gpu"):
            state["vae"].to(choose_device("auto"))
        vars(self).update(state)

    def __repr__(self) -> str:
        return f"<Run: {self.config.prior}, {self.config.latent_dim} latents, {len(self._trained.history)} epochs>"


def load(path: str | os.PathLike, *, device: str = "auto", unfinished: bool = False, **own_parts: Any) -> Run:
    """Open a run folder. It needs no data, and runs no code from the folder.

    Args:
        path: The folder.
        device: "auto", "cpu" or "cuda".
        unfinished: Let a run answer although its training was cut off, or diverged.
        **own_parts: New instances of the `encoder`, `decoder`, `likelihood` or `prior` objects that
            `train` was given. Classes that it was given only need to be imported.

    Returns:
        The `Run` that was saved there.

    Example:
        >>> import tempfile, pyro_tprior as tp
        >>> with tempfile.TemporaryDirectory() as path:
        ...     tp.train("ovals", epochs=1).save(path)
        ...     load(path).config.prior
        'batch-st'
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
    with ONE_AT_A_TIME:
        trained.vae.to(choose_device(checked("device", DEVICE, device))).eval().publish()
    return Run(record, trained, source.path, unfinished)

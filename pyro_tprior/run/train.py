"""`train`: reads the data, settles the options, trains, and fills the run folder."""

import math
import os
import uuid
import warnings
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from ..data import Dataset
from ..data.dataset import Split
from ..data.reading import is_built_in
from ..distributions.noise import ONE_AT_A_TIME
from ..tables.series.dynamics import Dynamics
from ..training import parts
from ..training.batches import Rows
from ..training.building import build
from ..training.convergence import shortfall
from ..training.defaults import read_for, resolve
from ..training.devices import choose_device, threads
from ..training.interrupts import leave
from ..training.limits import check_memory
from ..training.loop import OnEpoch, Trainer
from ..training.modes import choose_mode, threads_for
from ..training.options import Config, Options, listing
from ..training.ranks import Ranks
from ..training.schemas import fit_schema
from ..verbs.check import MIN_ROWS, side_by_side
from ..verbs.model import Model
from . import folder, resuming
from .finishing import blow_up, finish, held_out
from .folder import RunFolder
from .record import Record, Trained, TrainingData
from .run import Run

# As `out`, asks for a new folder under runs/.
NUMBERED = Path("runs", "*")


class DivergenceError(FloatingPointError):
    """The loss stopped being finite, or blew up. `run` holds the best weights, as does the run folder."""

    run: Run


def train(
    data: Any = None,
    *,
    out: str | os.PathLike | None = None,
    resume: bool = False,
    data_dir: str | os.PathLike | None = None,
    progress: bool = False,
    on_epoch: OnEpoch | None = None,
    **options: Unpack[Options],
) -> Run:
    """Train a VAE by SVI. Options that are left out are chosen from the data.

    Args:
        data: "ovals" (the default), "omniglot", a path, an array, a tensor or a DataFrame.
        out: A new folder for the run and its checkpoints. Without it, nothing is written.
        resume: Continue the run in `out`. A higher `epochs` extends it.
        data_dir: The folder that holds `omniglot/`.
        progress: Show a progress bar.
        on_epoch: Called after each epoch with its row of the history, as a dict, to feed a tracker of your own.
        **options: The command line's options, listed below. `prior`, `likelihood`, `encoder` and
            `decoder` also take your own class or instance, and `vae` your own subclass of `VAE`.

    Returns:
        The trained `Run`.

    Example:
        >>> import numpy as np
        >>> run = train("ovals", prior="mvt-diag", epochs=2)
        >>> run.encode(np.zeros((3, 2))).shape
        (3, 2)
    """
    own_parts = parts.take_parts(given := dict[str, Any](options))
    given = Config.parse(given)
    target = None if out is None or out is NUMBERED else RunFolder(out)
    with Ranks(choose_device(given.get("device", "auto"))) as ranks, ExitStack() as held:
        if saved := ranks.from_first(partial(resuming.saved_record, target, resume)):
            own_parts = parts.recover(saved.parts, own_parts)
            record, dataset = resuming.continued(saved, given, data, data_dir)
            config = record.config
        else:
            data = "ovals" if data is None else data
            settled = parts.settle(given, own_parts)
            dataset = read_for(settled, own_parts, data, data_dir)
            config, dynamics = resolve(settled, dataset, own_parts), None
            if config.time:
                dynamics, dataset = _follow(dataset, config)
                config = resolve(settled | {"validation": config.validation}, dataset, own_parts)
        split = saved.split(dataset) if saved else dataset.split(config.validation, config.seed)
        device = choose_device(config.device)
        is_filtered = bool(not saved and dynamics and dynamics.follows)
        schema = saved.schema if saved else fit_schema(config, dataset, split, own_parts, is_filtered)
        batch_rows = math.ceil(min(config.batch_size, len(split.training)) / ranks.count)
        check_memory(config, schema, own_parts, batch_rows, device)
        vae = build(config, schema, own_parts).to(device)
        with ONE_AT_A_TIME:
            vae.publish()
        if not saved:
            facts = TrainingData(_source(data), dataset.digest(), len(split.training), len(split.validation))
            step = choose_mode(config, vae, len(split.training))
            record = Record(config, schema, facts, parts.describe(own_parts), step, uuid.uuid4().hex, dynamics)
        trainer = Trainer(vae, config, record.step, Rows(dataset, schema, device), split, ranks)

        if out is NUMBERED:
            stem = NUMBERED.with_name(f"{folder.bare_name(dataset.name)}-{config.prior}")
            target = ranks.from_first(lambda: RunFolder.numbered(stem))
        if target and (state := ranks.from_first(partial(resuming.claim, target, record, saved is not None, held))):
            trainer.restore(*state)
        with vae.masking(dataset.survey.has_missing or bool(config.hide)):
            save = partial(target.write_state, folder.CHECKPOINT, record) if target else None
            trainer.fit(save, progress and ranks.is_first, on_epoch if ranks.is_first else None)
        trained = Trained(vae, trainer.progress.history, trainer.progress.best_epoch)
        failure = f"the loss stopped being finite in epoch {len(trained.history) + 1}" if trainer.diverged else None
        if ranks.is_first:
            held.enter_context(threads(threads_for(vae, config)))
            if not (trainer.signal or failure or (failure := blow_up(record, trained, dataset, split))):
                finish(record, trained, dataset, split)
            trained.failure = failure
            if target:
                _write(target, record, trained, dataset, split)
    with ONE_AT_A_TIME:
        vae.publish()
    run = Run(record, trained, target.path if target else None, unfinished=True)
    if trainer.signal:
        leave(trainer.signal, f"stopped and saved. To go on, add: --resume --out {run.path}")
    if failure:
        raise _divergence(run, failure)
    # Someone who cut the schedule short knows it, and finds it in the summary.
    if ranks.is_first and config.epochs >= config.decay and "epochs" not in given and not run.converged:
        reason = shortfall(trained.history, config, schema.features)
        warnings.warn(f"training has not converged: {reason}. Train with more --epochs", stacklevel=2)
    return run


train.__doc__ = f"{train.__doc__}".rstrip(" ") + listing()


def _follow(data: Dataset, config: Config) -> tuple[Dynamics, Dataset]:
    """A series' dynamics, and its residuals."""
    from ..tables.series import fitting, past, series

    if config.likelihood != "columns" or not config.time:
        raise ValueError("--time needs the table model, with its own likelihood and scaling")
    rows = series.Series.of(data, config.time, None, fitting.MIN_ROWS)
    dynamics = fitting.fit(rows, config.time, config.validation)
    return dynamics, past.Past.of(dynamics, rows).for_training()


def _source(data: Any) -> str | None:
    if is_built_in(data):
        return data
    return os.path.abspath(data) if isinstance(data, (str, os.PathLike)) else None


def _write(target: RunFolder, record: Record, trained: Trained, dataset: Dataset, split: Split) -> None:
    target.write_state(folder.WEIGHTS, record, *trained.to_state())
    for stale in (folder.METRICS, folder.REPORT):
        (target.path / stale).unlink(missing_ok=True)
    if trained.metrics:
        from .report import draw_report

        target.write_metrics(trained.metrics)
        is_table = not (record.schema.has_ssim or is_built_in(record.data.source)) and len(dataset) >= MIN_ROWS
        check = side_by_side(Model(trained.vae, record.schema, trained.fitted), dataset) if is_table else None
        draw_report(record, trained, held_out(dataset, split)[1], check, target.path / folder.REPORT)


def _divergence(run: Run, failure: str) -> DivergenceError:
    kept = f"those of epoch {run.best_epoch}" if run.best_epoch else "the initial ones"
    error = DivergenceError(
        f"{failure}. The best weights, {kept}, are kept{f' in {run.path}' if run.path else ''}. "
        f"Try a lower --lr than {run.config.lr:g}, a --clip-norm, or a higher --df-min"
    )
    error.run = run
    return error

"""`train`: reads the data, settles the options, trains, and fills the run folder."""

import math
import os
import uuid
import warnings
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from ..data import Dataset
from ..data.dataset import Split
from ..data.reading import is_built_in
from ..training import parts
from ..training.batches import Rows
from ..training.building import build
from ..training.defaults import read_for, resolve
from ..training.devices import choose_device
from ..training.interrupts import leave
from ..training.limits import check_memory
from ..training.loop import Trainer
from ..training.options import Config
from ..training.ranks import Ranks
from ..training.steps import choose_mode
from . import folder, resuming
from .answering import Answers
from .finishing import finish
from .folder import RunFolder
from .record import Record, Trained, schema_type
from .run import Run, held_out

# As `out`, asks for a new folder under runs/.
NUMBERED = Path("runs", "*")


class DivergenceError(FloatingPointError):
    """The loss stopped being finite. `run` holds the last good weights, as does the run folder."""

    run: Run


def train(
    data: Any = None,
    *,
    out: str | os.PathLike | None = None,
    resume: bool = False,
    data_dir: str | os.PathLike | None = None,
    progress: bool = False,
    **options: Any,
) -> Run:
    """Train a VAE by SVI. Options that are left out are chosen from the data.

    Args:
        data: "ovals" (the default), "omniglot", a path, an array, a tensor or a DataFrame.
        out: A new folder for the run and its checkpoints. Without it, nothing is written.
        resume: Continue the run in `out`. A higher `epochs` extends it.
        data_dir: The folder that holds `omniglot/`.
        progress: Show a progress bar.
        **options: The command line's options, with underscores. `prior`, `likelihood`, `encoder` and
            `decoder` also take your own class or instance, and `vae` your own subclass of `VAE`.

    Example:
        >>> import numpy as np
        >>> run = train("ovals", prior="mvt-diag", epochs=2)
        >>> run.encode(np.zeros((3, 2))).shape
        (3, 2)
    """
    own_parts = parts.take_parts(options)
    given = Config.parse(options)
    target = None if out is None or out is NUMBERED else RunFolder(out)
    with Ranks(choose_device(given.get("device", "auto"))) as ranks, ExitStack() as lock:
        if saved := ranks.from_first(partial(resuming.saved_record, target, resume)):
            own_parts = parts.recover(saved.parts, own_parts)
            record, dataset = resuming.continued(saved, given, data, data_dir)
            config = record.config
        else:
            data = "ovals" if data is None else data
            config = parts.settle(Config(**given), own_parts)
            dataset = read_for(config, own_parts, data, data_dir)
            config = resolve(config, dataset, own_parts)
        split, device = dataset.split(config.validation, config.seed), choose_device(config.device)
        schema = saved.schema if saved else schema_type(config).fit(dataset, split.training, config.scaling)
        batch_rows = math.ceil(min(config.batch_size, len(split.training)) / ranks.count)
        check_memory(config, schema, own_parts, batch_rows, device)
        vae = build(config, schema, own_parts).to(device)
        vae.publish()
        if not saved:
            counts = {"training_rows": len(split.training), "validation_rows": len(split.validation)}
            facts = {"source": _source(data), "sha256": dataset.digest(), **counts}
            step = choose_mode(config, vae, len(split.training))
            record = Record(config, schema, facts, parts.describe(own_parts), step, uuid.uuid4().hex)
        trainer = Trainer(vae, config, record.step, Rows(dataset, schema, device), split, ranks)

        if out is NUMBERED:
            stem = NUMBERED.with_name(f"{folder.bare_name(dataset.name)}-{config.prior}")
            target = ranks.from_first(lambda: RunFolder.numbered(stem))
        if target and (state := ranks.from_first(partial(resuming.claim, target, record, saved is not None, lock))):
            trainer.restore(*state)
        with vae.masking(dataset.survey.has_missing or bool(config.hide)):
            save = partial(target.write_state, folder.CHECKPOINT, record) if target else None
            trainer.fit(save, progress and ranks.is_first)
        trained = Trained(vae, trainer.progress.history, trainer.progress.best_epoch)
        if ranks.is_first:
            _finish(record, trained, dataset, split, target, complete=not (trainer.signal or trainer.diverged))
    vae.publish()
    run = Run(record, trained, target.path if target else None)
    if trainer.signal:
        leave(trainer.signal, f"stopped and saved. To go on, add: --resume --out {run.path}")
    if trainer.diverged:
        raise _divergence(run)
    return run


def _source(data: Any) -> str | None:
    if is_built_in(data):
        return data
    return os.path.abspath(data) if isinstance(data, (str, os.PathLike)) else None


def _finish(
    record: Record, trained: Trained, dataset: Dataset, split: Split, target: RunFolder | None, complete: bool
) -> None:
    if complete:
        steps = len(trained.history) * math.ceil(len(split.training) / record.config.batch_size)
        trained.fitted = finish(trained.vae, record.schema, dataset, split, steps)
        answers = Answers(trained.vae, record.schema, trained.fitted)
        name, rows = held_out(dataset, split)
        trained.metrics = {"split": name, **answers.evaluate(rows)}
        _warn_of_blow_up(trained.metrics["rmse"], record.config, dataset)
    if target is None:
        return
    target.write_state(folder.WEIGHTS, record, *trained.to_state())
    for stale in (folder.METRICS, folder.REPORT):
        (target.path / stale).unlink(missing_ok=True)
    if complete:
        from .report import draw_report

        target.write_metrics(trained.metrics)
        draw_report(Run(record, trained), rows, target.path / folder.REPORT)


def _warn_of_blow_up(rmse: float, config: Config, dataset: Dataset) -> None:
    """A t likelihood keeps the loss finite long after the weights have run away."""
    if rmse > (extent := dataset.survey.high - dataset.survey.low) > 0:
        warnings.warn(
            f"training failed: reconstructions miss by {rmse:.3g}, more than the data's whole range "
            f"of {extent:.3g}. Try a lower --lr than {config.lr:g}, or more --epochs",
            stacklevel=4,
        )


def _divergence(run: Run) -> DivergenceError:
    kept = f"those of epoch {run.best_epoch}" if run.best_epoch else "the initial ones"
    error = DivergenceError(
        f"the loss stopped being finite in epoch {len(run.history) + 1}. The last good weights, {kept}, are kept"
        f"{f' in {run.path}' if run.path else ''}. Try a lower --lr than {run.config.lr:g}, a --clip-norm, "
        "or a higher --df-min"
    )
    error.run = run
    return error

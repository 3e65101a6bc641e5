"""`train`: reads the data, settles the options, trains, and fills the run folder."""

import math
import os
import warnings
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from . import anomaly, folder, resuming
from .data import Dataset, Schema, read
from .data.reading import is_built_in
from .folder import RunFolder
from .recipe import Recipe
from .run import Run
from .training import parts
from .training.batches import Rows, split_rows
from .training.building import build
from .training.config import Config
from .training.defaults import resolve
from .training.devices import choose_device
from .training.interrupts import leave
from .training.limits import check_memory
from .training.loop import Trainer
from .training.ranks import Ranks
from .training.steps import choose_mode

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
        >>> run = train("ovals", prior="mvt-diag", epochs=2)
        >>> run.encode(np.zeros((3, 2))).shape
        (3, 2)
    """
    own_parts = parts.take_parts(options)
    given = Config.parse(options)
    device = choose_device(given.get("device", "auto"))
    ranks = Ranks(device)
    target = None if out is None or out is NUMBERED else RunFolder(out)
    saved = ranks.from_first(partial(resuming.saved_recipe, target, resume))

    if saved:
        own_parts = parts.recover(saved.parts, own_parts)
        recipe, dataset = resuming.continued(saved, given, data, data_dir)
        device = choose_device(recipe.config.device)
    else:
        recipe, dataset = _new_recipe("ovals" if data is None else data, data_dir, Config(**given), own_parts)
    config, schema = recipe.config, recipe.schema
    split = split_rows(dataset, config.validation, config.seed)
    check_memory(config, schema, own_parts, math.ceil(min(config.batch_size, len(split[0])) / ranks.count), device)
    vae = build(config, schema, own_parts).to(device)
    vae.publish()
    recipe = replace(recipe, step=recipe.step or choose_mode(config, vae, len(split[0])))
    trainer = Trainer(vae, config, recipe.step, Rows(dataset, schema, device), split, ranks)

    if out is NUMBERED:
        stem = NUMBERED.with_name(f"{folder.bare_name(dataset.name)}-{config.prior}")
        target = ranks.from_first(lambda: RunFolder.numbered(stem))
    with ExitStack() as lock:
        if target and (state := ranks.from_first(partial(resuming.claim, target, recipe, saved is not None, lock))):
            trainer.restore(*state)
        with vae.masking(dataset.survey.has_missing or bool(config.hide)):
            save = partial(target.write_state, folder.CHECKPOINT, recipe) if target else None
            trainer.fit(save, progress and ranks.is_first)
        run = Run(vae, recipe, trainer.progress.history, trainer.progress.best_epoch)
        run.path = target.path if target else None
        if ranks.is_first:
            _finish(run, dataset, split[0], target, complete=not (trainer.signal or trainer.diverged))
    vae.publish()
    if trainer.signal:
        leave(trainer.signal, f"stopped and saved. To go on, add: --resume --out {run.path}")
    if trainer.diverged:
        raise _divergence(run)
    return run


def _new_recipe(
    data: Any, data_dir: str | os.PathLike | None, config: Config, own_parts: parts.Parts
) -> tuple[Recipe, Dataset]:
    """Its `step` is still empty, since that depends on the model's parts."""
    config = parts.settle(config, own_parts)
    family = parts.family_type(config, own_parts)
    dataset = read(data, exclude=config.exclude or (), data_dir=data_dir)
    config = resolve(config, dataset, family)
    training, validation = split_rows(dataset, config.validation, config.seed)
    counts = {"training_rows": len(training), "validation_rows": len(validation)}
    facts = {"source": _source(data), "sha256": dataset.digest(), **counts}
    return Recipe(config, Schema.fit(dataset, training, config.scaling), facts, parts.describe(own_parts), ""), dataset


def _source(data: Any) -> str | None:
    if is_built_in(data):
        return data
    return os.path.abspath(data) if isinstance(data, (str, os.PathLike)) else None


def _finish(run: Run, dataset: Dataset, training_rows: np.ndarray, target: RunFolder | None, complete: bool) -> None:
    usual = dataset.subset(training_rows[: anomaly.reference_rows(run.schema.features) // 2])
    run.calibration = run.answers().calibrate(usual)
    if complete:
        split, held_out = run.held_out(dataset)
        run.metrics = {"split": split, **run.answers().evaluate(held_out)}
        _warn_of_blow_up(run, dataset)
    if target is None:
        return
    run.write_weights(target)
    for stale in (folder.METRICS, folder.REPORT):
        (target.path / stale).unlink(missing_ok=True)
    if complete:
        from .report import draw_report

        target.write_json(folder.METRICS, run.metrics)
        draw_report(run, held_out, target.path / folder.REPORT)


def _warn_of_blow_up(run: Run, dataset: Dataset) -> None:
    """A t likelihood keeps the loss finite long after the weights have run away."""
    if run.metrics["rmse"] > (extent := dataset.survey.high - dataset.survey.low) > 0:
        warnings.warn(
            f"training failed: reconstructions miss by {run.metrics['rmse']:.3g}, more than the data's whole range "
            f"of {extent:.3g}. Try a lower --lr than {run.config.lr:g}, or more --epochs",
            stacklevel=4,
        )


def _divergence(run: Run) -> DivergenceError:
    kept = f"those of epoch {run.best_epoch}" if run.best_epoch else "the initial ones"
    error = DivergenceError(
        f"the loss stopped being finite in epoch {len(run.epochs) + 1}. The last good weights, {kept}, are kept"
        f"{f' in {run.path}' if run.path else ''}. Try a lower --lr than {run.config.lr:g}, a --clip-norm, "
        "or a higher --df-min"
    )
    error.run = run
    return error

"""`train`: reads the data, settles the options, trains, and fills the run folder."""

import math
import os
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from . import anomaly, folder
from .data import Dataset, Schema, read
from .data.reading import BUILT_IN
from .folder import Recipe, RunFolder
from .run import Run
from .training import parts
from .training.batches import Rows, split_rows
from .training.config import Config, flag
from .training.defaults import resolve
from .training.interrupts import leave
from .training.limits import check_memory
from .training.loop import Trainer
from .training.ranks import Ranks, choose_device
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
    if resume and not (target and target.path.is_dir()):
        raise FileNotFoundError(
            f"--resume needs --out with the run's folder{f': {out} does not exist' if target else ''}"
        )
    saved = ranks.from_first(partial(_saved_recipe, target, resume))

    if saved:
        recipe, own_parts = (
            replace(saved, config=_continued(saved.config, given)),
            parts.recover(saved.parts, own_parts),
        )
        dataset, device = _same_data(saved, data, data_dir), choose_device(recipe.config.device)
    else:
        recipe, dataset = _new_recipe("ovals" if data is None else data, data_dir, Config(**given), own_parts)
    config, schema = recipe.config, recipe.schema
    split = split_rows(dataset, config.validation, config.seed)
    check_memory(config, schema, own_parts, math.ceil(min(config.batch_size, len(split[0])) / ranks.count), device)
    vae = parts.build(config, schema, own_parts).to(device)
    vae.publish()
    recipe = replace(recipe, step=recipe.step or choose_mode(config, vae, len(split[0])))
    trainer = Trainer(vae, config, recipe.step, Rows(dataset, schema, device), split, ranks)

    if out is NUMBERED:
        stem = NUMBERED.with_name(f"{Path(dataset.name).name.partition('.')[0]}-{config.prior}")
        target = ranks.from_first(lambda: RunFolder.numbered(stem))
    with ExitStack() as lock:
        if target and (state := ranks.from_first(partial(_open, target, recipe, saved is not None, lock))):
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


def _saved_recipe(target: RunFolder | None, resume: bool) -> Recipe | None:
    """A run that was killed before it wrote anything simply starts again."""
    if target and resume and target.has(folder.CONFIG):
        return target.read_recipe()
    if target:
        target.check_unused()
    return None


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


def _continued(config: Config, given: dict[str, Any]) -> Config:
    changed = [name for name, value in given.items() if name not in folder.ADJUSTABLE and value != config[name]]
    if changed:
        listing = ", ".join(f"{flag(name)} {given[name]} (the run has {config[name]})" for name in changed)
        raise ValueError(f"cannot resume with different options: {listing}")
    return replace(config, **given)


def _same_data(saved: Recipe, data: Any, data_dir: str | os.PathLike | None) -> Dataset:
    if data is None and saved.data["source"] is None:
        raise ValueError("this run was trained on data in memory: pass the same data to resume it")
    dataset = read(saved.data["source"] if data is None else data, saved.schema, data_dir=data_dir)
    if dataset.digest() != saved.data["sha256"]:
        raise ValueError(f"cannot resume on changed data: {dataset.name} is not what the run was trained on")
    return dataset


def _source(data: Any) -> str | None:
    if isinstance(data, str) and data in BUILT_IN:
        return data
    return os.path.abspath(data) if isinstance(data, (str, os.PathLike)) else None


def _open(target: RunFolder, recipe: Recipe, resumed: bool, lock: ExitStack) -> tuple | None:
    """Lock the folder and write its config. Gives the checkpoint, if there is one."""
    lock.enter_context(target.locked())
    state = None
    if not resumed:
        target.check_unused()
    elif target.has(folder.CHECKPOINT):
        state = target.read_state(folder.CHECKPOINT, recipe)
        if recipe.config.epochs < (done := len(state[1]["history"]) + bool(state[1]["step"])):
            raise ValueError(f"cannot resume with --epochs {recipe.config.epochs}: the run has reached epoch {done}")
    elif target.has(folder.WEIGHTS) and target.read_state(folder.WEIGHTS, recipe)[1]["history"]:
        raise FileNotFoundError(f"cannot resume {target.path}: it has no {folder.CHECKPOINT}")
    target.write_json(folder.CONFIG, recipe.to_json())
    return state


def _finish(run: Run, dataset: Dataset, training_rows: np.ndarray, target: RunFolder | None, complete: bool) -> None:
    usual = dataset.subset(training_rows[: anomaly.reference_rows(run.schema.features) // 2])
    run.calibration = run.answers().calibrate(usual)
    if complete:
        split, held_out = run.held_out(dataset)
        run.metrics = {"split": split, **run.answers().evaluate(held_out)}
    if target is None:
        return
    run.write_weights(target)
    for stale in (folder.METRICS, folder.REPORT):
        (target.path / stale).unlink(missing_ok=True)
    if complete:
        from .report import draw_report

        target.write_json(folder.METRICS, run.metrics)
        draw_report(run, held_out, target.path / folder.REPORT)


def _divergence(run: Run) -> DivergenceError:
    kept = f"those of epoch {run.best_epoch}" if run.best_epoch else "the initial ones"
    error = DivergenceError(
        f"the loss stopped being finite in epoch {len(run.epochs) + 1}. The last good weights, {kept}, are kept"
        f"{f' in {run.path}' if run.path else ''}. Try a lower --lr than {run.config.lr:g}, a --clip-norm, "
        "or a higher --df-min"
    )
    error.run = run
    return error

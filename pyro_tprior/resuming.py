"""Decides whether a run folder may be started or continued, and with what."""

import os
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from . import folder
from .data import Dataset
from .folder import RunFolder
from .recipe import ADJUSTABLE, Recipe
from .training.config import flag


def saved_recipe(target: RunFolder | None, resume: bool) -> Recipe | None:
    """None for a new run. One that was killed before it wrote anything simply starts again."""
    if resume and not (target and target.path.is_dir()):
        missing = f": {target.path} does not exist" if target else ""
        raise FileNotFoundError(f"--resume needs --out with the run's folder{missing}")
    if target and resume and target.has(folder.CONFIG):
        return target.read_recipe()
    if target:
        target.check_unused()
    return None


def continued(
    saved: Recipe, given: dict[str, Any], data: Any, data_dir: str | os.PathLike | None
) -> tuple[Recipe, Dataset]:
    """Refuses other options and other data."""
    config = saved.config
    if changed := [name for name, value in given.items() if name not in ADJUSTABLE and value != config[name]]:
        listing = ", ".join(f"{flag(name)} {given[name]} (the run has {config[name]})" for name in changed)
        raise ValueError(f"cannot resume with different options: {listing}")
    dataset = saved.read(data, data_dir)
    if not saved.was_trained_on(dataset):
        raise ValueError(f"cannot resume on changed data: {dataset.name} is not what the run was trained on")
    return replace(saved, config=replace(config, **given)), dataset


def claim(target: RunFolder, recipe: Recipe, resumed: bool, lock: ExitStack) -> tuple | None:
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

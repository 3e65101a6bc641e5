"""Decides whether a run folder may be started or continued, and with what."""

import os
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from ..data import Dataset
from ..data.io.dialect import Dialect
from ..training.options import flag
from ..training.roles import with_roles
from . import folder
from .folder import RunFolder
from .migrations import State
from .record import Record

_ADJUSTABLE = ("epochs", "device", "show_data", *Dialect._fields)


def saved_record(target: RunFolder | None, resume: bool) -> Record | None:
    """The record to resume from, or None for a new run. One that was killed too early starts again."""
    if resume and not (target and target.path.is_dir()):
        missing = f": {target.path} does not exist" if target else ""
        raise FileNotFoundError(f"--resume needs --out with the run's folder{missing}")
    if target and resume and target.has(folder.CONFIG):
        return target.read_record()
    if target:
        target.check_unused()
    return None


def continued(
    saved: Record, given: dict[str, Any], data: Any, data_dir: str | os.PathLike | None
) -> tuple[Record, Dataset]:
    """The record and the data to go on with. Other options and other data are refused."""
    config = saved.config
    if changed := [name for name, value in given.items() if name not in _ADJUSTABLE and value != config[name]]:
        listing = ", ".join(f"{flag(name)} {given[name]} (the run has {config[name]})" for name in changed)
        raise ValueError(f"cannot resume with different options: {listing}")
    record = replace(saved, config=replace(config, **given))
    dataset = record.as_trained_on(with_roles(record.read(data, data_dir, resuming=True), vars(config)))
    if not saved.was_trained_on(dataset):
        raise ValueError(
            f"cannot resume on changed data: {dataset.name} is not what the run trained on, or version 0.1 misread it"
        )
    return record, dataset


def claim(target: RunFolder, record: Record, resumed: bool, lock: ExitStack) -> State | None:
    """Lock the folder and write its config. Gives the checkpoint, if there is one."""
    lock.enter_context(target.locked())
    if not resumed:
        target.check_unused()
    states = {name: target.read_state(name, record) for name in (folder.WEIGHTS, folder.CHECKPOINT) if target.has(name)}
    if state := states.get(folder.CHECKPOINT):
        if record.config.epochs < (done := len(state[1]["history"]) + bool(state[1]["step"])):
            raise ValueError(f"cannot resume with --epochs {record.config.epochs}: the run has reached epoch {done}")
    elif states and states[folder.WEIGHTS][1]["history"]:
        raise FileNotFoundError(f"cannot resume {target.path}: it has no {folder.CHECKPOINT}")
    for name, each in states.items():  # Before config.json, so that its format is never newer than theirs.
        target.write_state(name, record, *each)
    target.write_record(record)
    return state

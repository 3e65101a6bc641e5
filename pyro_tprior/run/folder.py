"""The run folder: which files it has, who may write it, and whether what is read from it is whole."""

import csv
import hashlib
import io
import itertools
import json
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torch import Tensor

from ..data.io.atomic import write_atomically
from ..data.reading import is_built_in
from .migrations import FORMAT_VERSION, State, upgrade_record, upgrade_state
from .record import Record
from .tensor_file import read_tensors, write_tensors

CONFIG, WEIGHTS, CHECKPOINT = "config.json", "weights.safetensors", "checkpoint.safetensors"
HISTORY, METRICS, REPORT, LOCK = "history.csv", "metrics.json", "report.png", ".lock"
FILES = (CONFIG, WEIGHTS, CHECKPOINT, HISTORY, METRICS, REPORT)
_BLANK = "0" * 64


def bare_name(data: str) -> str:
    """The data's name without its folders and suffixes, for naming a run after it."""
    return Path(data).name.partition(".")[0]


class RunFolder:
    def __init__(self, path: str | os.PathLike) -> None:
        self.path = Path(path)

    @classmethod
    def numbered(cls, stem: Path) -> "RunFolder":
        """A new, empty folder: `stem`, or else `stem-2`, `stem-3` and so on."""
        stem.parent.mkdir(parents=True, exist_ok=True)
        for number in itertools.count(1):
            path = stem if number == 1 else stem.with_name(f"{stem.name}-{number}")
            try:
                path.mkdir()
                break
            except FileExistsError:
                continue
        return cls(path)

    def has(self, name: str) -> bool:
        return (self.path / name).is_file()

    def check_unused(self) -> None:
        if self.has(CONFIG):
            raise FileExistsError(f"{self.path} already holds a run: choose another folder, or add --resume")
        if self.path.exists() and not (self.path.is_dir() and all(f.name[0] == "." for f in self.path.iterdir())):
            raise FileExistsError(f"{self.path} exists and is not an empty folder: choose another")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder's lock. The system drops it when the process ends, however it ends."""
        from filelock import FileLock, Timeout

        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / LOCK)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise BlockingIOError(f"{self.path} is locked: another process is writing to it") from None
        try:
            yield
        finally:
            lock.release()

    def write_metrics(self, metrics: dict[str, Any]) -> None:
        write_atomically(self.path / METRICS, (json.dumps(metrics, indent=2) + "\n").encode())

    def write_record(self, record: Record) -> None:
        """Write config.json. Its checksum is that of its own text, with zeros in the checksum's place."""
        content = _with_source(record.to_json(), self._relative)
        text = json.dumps({"format_version": FORMAT_VERSION, "checksum": _BLANK} | content, indent=2) + "\n"
        write_atomically(self.path / CONFIG, text.replace(_BLANK, _checksum(text), 1).encode())

    def read_record(self) -> Record:
        path = self.path / CONFIG
        if not self.has(CONFIG):
            raise FileNotFoundError(f"{self.path} is not a run folder: it has no {CONFIG}")
        try:
            stored = json.loads(text := path.read_text("utf-8"))
            if (version := stored["format_version"]) <= FORMAT_VERSION:
                if (checksum := stored.pop("checksum", "")) and checksum != _checksum(
                    text.replace(checksum, _BLANK, 1)
                ):
                    raise ValueError("its checksum does not match")
                content = _with_source(upgrade_record(stored), lambda source: os.path.realpath(self.path / source))
                return Record.from_json({name: value for name, value in content.items() if name != "format_version"})
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise ValueError(f"{path} is truncated or was edited ({type(error).__name__}: {error})") from error
        raise ValueError(f"{path} has format {version}, which is newer than {FORMAT_VERSION}: upgrade pyro_tprior")

    def write_state(self, name: str, record: Record, tensors: dict[str, Tensor], notes: dict[str, Any]) -> None:
        write_tensors(self.path / name, tensors, {"format_version": FORMAT_VERSION, "id": record.id, **notes})
        text = io.StringIO()
        if history := notes["history"]:
            writer = csv.DictWriter(text, list(history[0]), lineterminator="\n")
            writer.writeheader()
            writer.writerows(history)
            try:
                write_atomically(self.path / HISTORY, text.getvalue().encode())
            except OSError as error:  # On Windows a viewer locks the file. It is only a copy, so training goes on.
                warnings.warn(str(error), stacklevel=2)

    def read_state(self, name: str, record: Record) -> State:
        tensors, notes = read_tensors(self.path / name)
        try:
            tensors, notes = upgrade_state(json.loads((self.path / CONFIG).read_bytes()), tensors, notes)
            if notes.pop("id") == record.id:
                return tensors, notes
        except KeyError:
            pass
        raise ValueError(f"{self.path / CONFIG} was edited, or {name} belongs to another run")

    def _relative(self, source: str) -> str | None:
        """The data's path from the folder, which so names none of its owner's directories and can be moved."""
        try:
            return Path(os.path.relpath(os.path.realpath(source), self.path.resolve())).as_posix()
        except ValueError:  # It is on another drive.
            return None


def _with_source(content: dict[str, Any], change: Callable[[str], str | None]) -> dict[str, Any]:
    source = content["data"]["source"]
    return (
        content
        if source is None or is_built_in(source)
        else content | {"data": content["data"] | {"source": change(source)}}
    )


def _checksum(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()

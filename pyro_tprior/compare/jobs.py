"""Runs many trainings on all cores, and keeps each result as it comes, so that a study can be resumed."""

import io
import json
import multiprocessing
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from tqdm import tqdm

from ..data import Dataset
from ..data.io.atomic import write_atomically
from ..families import StudentTFamily, get_family
from ..memory import available_memory
from ..run.folder import RunFolder
from ..run.run import Run
from ..run.train import train
from ..training import parts
from ..training.devices import choose_device
from ..training.interrupts import Stderr, exiting_on_sigterm

RESULTS = "results.jsonl"
_GPU_WORKER_BYTES = 2**32  # A CUDA context, the data, a model, and one pass.


@dataclass(frozen=True)
class Job:
    labels: dict[str, Any]  # What sets it apart in its study.
    options: dict[str, Any]
    load: Callable[[], Dataset]  # With a test part. Both functions must pickle.
    measure: Callable[[Run, Dataset], dict[str, Any]]  # Gives numbers, and arrays for figures.
    checkpoints: bool = False

    @property
    def name(self) -> str:
        return "_".join(f"{key}-{value}" for key, value in self.labels.items())


def for_prior(prior: str, options: dict[str, Any]) -> dict[str, Any]:
    """The options for one prior of several: a Gaussian one gets none about df."""
    has_df = issubclass(get_family(prior), StudentTFamily)
    return {name: value for name, value in options.items() if has_df or name not in ("df", "df_min", "extra_df")} | {
        "prior": prior
    }


def default_workers(job: Job) -> int:
    """One a core, but no more than a GPU has room for."""
    cores, device = torch.get_num_threads(), choose_device(job.options.get("device", "auto"))
    return cores if device.type == "cpu" else max(1, min(cores, available_memory(device) // _GPU_WORKER_BYTES))


def _start_worker(threads: int, started: Any) -> None:
    """Workers take the machine's GPUs in turn."""
    torch.set_num_threads(threads)
    with started.get_lock():
        if torch.cuda.device_count() > 1:
            os.environ["LOCAL_RANK"] = str(started.value % torch.cuda.device_count())
        started.value += 1


class Study:
    """A folder of results. `data` identifies the data, so that results on other data are never mixed in."""

    def __init__(self, path: str | os.PathLike, data: str, workers: int | None = None) -> None:
        self.path, self.data, self.workers = Path(path), data, workers

    def run(self, jobs: list[Job]) -> pd.DataFrame:
        """One row a job, with its labels and measures. Finished jobs are not run again."""
        file = self.path / RESULTS
        if not file.exists():
            RunFolder(self.path).check_unused()
        with RunFolder(self.path).locked():
            file.touch()
            done = {record["name"]: record for record in map(json.loads, file.read_text("utf-8").splitlines())}
            waiting = [job for job in jobs if not self._is_done(job, done.get(job.name))]
            for record in tqdm(self._finish(waiting), "runs", len(waiting), disable=not waiting, file=Stderr()):
                done[record["name"]] = record
                write_atomically(file, "".join(json.dumps(done[name]) + "\n" for name in sorted(done)).encode())
        return pd.DataFrame([job.labels | done[job.name]["measures"] | {"name": job.name} for job in jobs])

    def arrays(self, name: str) -> dict[str, np.ndarray]:
        return dict(np.load(self._arrays_path(name)))

    def write_text(self, name: str, text: str) -> None:
        write_atomically(self.path / name, text.encode())

    def _arrays_path(self, name: str) -> Path:
        return self.path / "arrays" / f"{name}.npz"

    def _request(self, job: Job) -> dict[str, Any]:
        return {"data": self.data} | json.loads(json.dumps(job.options, default=parts.class_name))

    def _is_done(self, job: Job, record: dict[str, Any] | None) -> bool:
        if record is None:
            return False
        old, new = record["request"], self._request(job)
        if changed := sorted(key for key in old.keys() | new.keys() if old.get(key) != new.get(key)):
            raise ValueError(f"{self.path} holds results with other {', '.join(changed)}: choose another --out")
        return not record["has_arrays"] or self._arrays_path(job.name).exists()

    def _finish(self, jobs: list[Job]) -> Iterator[dict[str, Any]]:
        workers = min(self.workers or default_workers(jobs[0]), len(jobs)) if jobs else 0
        if workers <= 1:
            yield from map(self._run_one, jobs)
            return
        # Small models gain little from threads. Workers share compiled steps through Inductor's disk cache.
        threads = max(1, torch.get_num_threads() // workers)
        context = multiprocessing.get_context("spawn")
        pool = ProcessPoolExecutor(workers, context, _start_worker, (threads, context.Value("i")))
        others = set(multiprocessing.active_children())
        try:
            with exiting_on_sigterm():
                futures = [pool.submit(self._run_one, job) for job in jobs]
                yield from (future.result() for future in as_completed(futures))
        except BaseException:
            for worker in set(multiprocessing.active_children()) - others:
                worker.kill()  # A checkpoint is written whole or not at all, so this loses only its last steps.
            raise
        finally:
            pool.shutdown(cancel_futures=True)

    def _run_one(self, job: Job) -> dict[str, Any]:
        data, out = job.load(), self.path / "runs" / job.name if job.checkpoints else None
        run = train(data, out=out, resume=bool(out and out.exists()), **job.options)
        measures = job.measure(run, data)
        arrays = {name: measures.pop(name) for name in list(measures) if isinstance(measures[name], np.ndarray)}
        if arrays:
            np.savez_compressed(content := io.BytesIO(), **arrays)
            self._arrays_path(job.name).parent.mkdir(exist_ok=True)
            write_atomically(self._arrays_path(job.name), content.getvalue())
        resolved = {name: value for name, value in asdict(run.config).items() if job.options.get(name) != value}
        record = {"name": job.name, "request": self._request(job), "resolved": resolved, "has_arrays": bool(arrays)}
        return record | {"measures": measures}

"""Trains several priors on the same splits, and says whether one is better."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ..families import PAPER_PRIORS
from ..training.defaults import read_for, resolve
from ..training.options import Config
from .jobs import Job, Study, for_prior
from .measures import measure
from .presenting import comparison, draw_comparison
from .splits import Source, load_split

_CHECKPOINT_FROM_CELLS = 10**6


def compare(
    data: Any = "ovals",
    *,
    out: str | os.PathLike,
    priors: Sequence[str] = PAPER_PRIORS,
    seeds: int = 6,
    workers: int | None = None,
    data_dir: str | os.PathLike | None = None,
    **options: Any,
) -> str:
    """Train each prior with each seed, fill the folder `out`, and return the summary as Markdown.

    Data without a test set of its own is split 80/20 anew for each seed. Run it again to resume. With more
    than one worker, a script must call it under `if __name__ == "__main__":`.

    Args:
        data: Anything that `train` takes.
        out: The folder for the results, tables and figure.
        priors: The families' names.
        seeds: How many seeds, from 0 up.
        workers: How many processes. By default one a core, and at most one for each 4 GB free on a GPU.
        data_dir: The folder that holds `omniglot/`.
        **options: As for `train`. `df`, `df_min` and `extra_df` go to the t priors only.
    """
    if single := options.keys() & {"prior", "seed"}:
        raise TypeError(f"compare() takes {min(single)}s, not {min(single)}")
    if options.get("time"):
        raise ValueError("compare splits rows at random, so it does not take --time: train each prior, and backtest it")
    given, priors = Config.parse(options), list(dict.fromkeys(prior.lower() for prior in priors))
    read = partial(read_for, given, {}, data, data_dir)
    given = {
        name: value
        for name, value in given.items()
        if name not in ("exclude", "columns", "group", "weight", "target", "input")
    }
    load = partial(load_split, Source(read) if isinstance(data, (str, os.PathLike)) else replace(read(), table=None))
    whole = load(None)
    for prior in priors:  # So that a conflict is reported at once, and not by a worker.
        resolve(for_prior(prior, given), whole, {})
    jobs = [
        Job(
            {"prior": prior, "seed": seed},
            for_prior(prior, given) | {"seed": seed},
            partial(load, seed),
            measure,
            checkpoints=whole.values.size >= _CHECKPOINT_FROM_CELLS,
        )
        for seed in range(seeds)
        for prior in priors
    ]
    study = Study(out, whole.digest(), workers)
    results = study.run(jobs)
    overlap = results.test_over_train.mean() if whole.test is None else 0.0
    summary, tests = comparison(results, overlap)
    study.write_text("comparison.md", summary + tests)
    study.write_text("results.csv", results.drop(columns="name").to_csv(index=False))
    draw_comparison(results, overlap, Path(out, "comparison.png"))
    return summary

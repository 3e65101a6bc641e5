"""The experiment on Omniglot: the paper's Figure 5 and Tables 1 and 2."""

import os
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import stats
from skimage.metrics import structural_similarity

from ..compare.jobs import Job, Study, for_prior
from ..compare.measures import measure
from ..compare.presenting import comparison, draw_comparison, markdown, summary_table
from ..compare.splits import Source, load_split
from ..data import Dataset, Schema, read
from ..data.dataset import chunks
from ..families import PAPER_PRIORS, BatchStudentT, get_family
from ..inference.ssim import similarity
from ..run.run import Run
from . import PINNED, omniglot_figure

EPOCHS = 1000
_OPTIONS = PINNED | {
    "bias": False,
    "latent_dim": 25,
    "likelihood": "bernoulli",
    "scaling": "pixels",
    "batch_size": 32,
    "lr": 1e-4,
    "shape_lr": 1e-4,
    "decay": 0,
}
_SETTINGS = {
    "ssim": "standard",
    "ssim_black": "black paper",
    "ssim_range_2": "data range 2",
    "ssim_flat": "flattened",
    "ssim_flat_range_2": "flattened, range 2",
    "ssim_threshold": "thresholded",
}
# The settings other than the standard one use every 11th test image. Each character comes in 20 hands, in turn,
# so a stride that shares a factor with 20 would see only some of them.
_STRIDE, _EXAMPLES = 11, 4
_FUSE_FROM_EPOCHS = 20


def reproduce(
    out: str | os.PathLike,
    *,
    epochs: int = EPOCHS,
    seeds: int = 1,
    priors: Sequence[str] = PAPER_PRIORS,
    df: str = "amortized",
    workers: int | None = None,
    data_dir: str | os.PathLike | None = None,
) -> str:
    """Fill `out` with Figure 5 and the tables, and return the tables."""
    load = partial(load_split, Source(partial(read, "omniglot", data_dir=data_dir)), None)
    data = load()
    options = _OPTIONS | {"epochs": epochs, "df": df, "compile": "on" if epochs >= _FUSE_FROM_EPOCHS else "auto"}
    jobs = [
        Job(
            {"prior": prior, "seed": seed},
            for_prior(prior, options) | {"seed": seed, "elbo": _elbo(prior)},
            load,
            _measure,
            True,
        )
        for seed in range(seeds)
        for prior in priors
    ]
    study = Study(out, data.digest(), workers)
    results = study.run(jobs)
    first = {row.prior: study.arrays(row.name) for row in results[results.seed == 0].itertuples()}
    baselines = _baselines(data)
    summary, tests = comparison(results, 0.0)
    text = f"{epochs} epochs, {df} df.\n\n## SSIM of the decoded posterior mean\n\n"
    text += summary_table(pd.concat([results, baselines]), ["prior"], _SETTINGS, 0.0)
    text += "\n## Tables 1 and 2\n\n"
    text += summary_table(results, ["prior"], {"outputs": "encoder outputs", "seconds": "training seconds"}, 0.0)
    text += f"\n## Tests over images, first seed\n\n{_image_tests(first)}\n## Tests over seeds\n\n{summary}"
    study.write_text("tables.md", text + tests)
    assert data.test is not None
    omniglot_figure.draw(first, _examples(data.test).reshape(-1, *data.shape), baselines, study.path / "figure-5.png")
    if seeds > 1:
        draw_comparison(results, 0.0, study.path / "comparison.png")
    return text


def _elbo(prior: str) -> str:
    """The paper samples the KL of Batch-St alone."""
    return "trace" if get_family(prior) is BatchStudentT else "mean-field"


def _examples(test: Dataset) -> np.ndarray:
    return test.values[np.random.default_rng(0).choice(len(test), _EXAMPLES, replace=False)]


def _measure(run: Run, data: Dataset) -> dict[str, Any]:
    assert data.test is not None
    spaced = data.test.values[::_STRIDE]
    measures = _other_settings(run.schema, spaced, run.reconstruct(spaced)) | measure(run, data)
    measures["outputs"] = run.vae.latent.num_inputs
    if run.config.seed == 0:
        by_image = [_ssim(run.schema, rows, run.reconstruct(rows)) for _, rows in chunks(data.test.values)]
        examples = np.round(255 * run.reconstruct(_examples(data.test))).astype(np.uint8)
        measures |= {"by_image": np.concatenate(by_image), "examples": examples}
    return measures


def _ssim(schema: Schema, true: np.ndarray, rebuilt: np.ndarray, data_range: float = 1.0) -> np.ndarray:
    first, second = (schema.as_images(torch.from_numpy(each.astype(np.float32))) for each in (true, rebuilt))
    return similarity(first, second, data_range)


def _other_settings(schema: Schema, true: np.ndarray, rebuilt: np.ndarray) -> dict[str, Any]:
    pairs = list(zip(true.astype(float), np.broadcast_to(rebuilt, true.shape).astype(float)))
    values: dict[str, Any] = {
        "ssim_black": _ssim(schema, 1 - true, 1 - rebuilt),
        "ssim_range_2": _ssim(schema, true, rebuilt, 2.0),
        "ssim_flat": [structural_similarity(*pair, data_range=1) for pair in pairs],
        "ssim_flat_range_2": [structural_similarity(*pair, data_range=2) for pair in pairs],
        "ssim_threshold": _ssim(schema, true, rebuilt > 0.5),
    }
    return {name: float(np.mean(each)) for name, each in values.items()}


def _baselines(data: Dataset) -> pd.DataFrame:
    assert data.test is not None
    schema, test, mean = (Schema.fit(data, np.arange(len(data)), "pixels"), data.test.values, data.values.mean(0)[None])
    return pd.DataFrame(
        {"prior": name, "ssim": np.concatenate([_ssim(schema, rows, image) for _, rows in chunks(test)]).mean()}
        | _other_settings(schema, test[::_STRIDE], image)
        for name, image in (("a blank page", np.ones_like(mean)), ("the mean image", mean))
    )


def _image_tests(first: omniglot_figure.Arrays) -> str:
    """The last prior against each other. Both tests treat one training run as if it were the prior."""
    *others, last = first
    rows = []
    for prior in others:
        # SciPy answers in the precision it is given, and these p-values underflow in float32.
        ours, theirs = (first[name]["by_image"].astype(float) for name in (last, prior))
        p_values = stats.mannwhitneyu(ours, theirs).pvalue, stats.wilcoxon(ours, theirs).pvalue
        rows.append(
            [
                f"{last} − {prior}",
                f"{np.mean(ours - theirs):+.4f}",
                *(f"{p:.2g}" if p > 1e-300 else "< 1e-300" for p in p_values),
            ]
        )
    return markdown(["pair", "SSIM difference", "p, Mann-Whitney (unpaired)", "p, Wilcoxon (paired)"], rows)

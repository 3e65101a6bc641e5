"""The experiments on the Gaussian ovals: the paper's Figures 2, 3 and 4."""

import os
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from ..compare import statistics
from ..compare.jobs import Job, Study, for_prior
from ..compare.measures import measure
from ..compare.presenting import estimate, markdown, pairs_of, summary_table
from ..data import Dataset
from ..data.ovals import load_ovals
from ..distributions.noise import seeded
from ..families import PAPER_PRIORS, MVNDiag, StudentTFamily, get_family
from ..run.run import Run
from ..vae import VAE
from ..verbs.model import Model
from ..verbs.sample import prior_draws
from . import PINNED, ovals_figures

SIGMAS = (1.0, 0.5, 0.1, 0.01)
READINGS = ("prior", "sampling noise")
EPOCHS, SPLITS = 150, 10
_OPTIONS = PINNED | {
    "latent_dim": 2,
    "likelihood": "normal",
    "noise_scale": 0.1,
    "scaling": "none",
    "elbo": "mean-field",
    "batch_size": 105,
    "lr": 0.1,
    "shape_lr": 0.1,
    "compile": "auto",
    "device": "cpu",
}
# Each changes one choice. "draw" is the seed of the ovals themselves.
_VARIATIONS: dict[str, dict[str, Any]] = {
    "standardised data": {"scaling": "standard"},
    "decoder noise 0.3": {"noise_scale": 0.3},
    "decoder noise 1": {"noise_scale": 1.0},
    **{f"draw {draw}": {"draw": draw} for draw in (1, 2, 3)},
}
_HEADINGS = {"rmse": "RMSE (mean z)", "sampled_rmse": "RMSE (sampled z)", "elbo": "ELBO", "parameters": "parameters"}


class QuietNoise(MVNDiag):
    """The other reading of the paper's σ: it shrinks the sampling noise, while the KL stays against N(0, I)."""

    def __init__(self, name: str, dim: int, prior_scale: float = 1.0) -> None:
        super().__init__(name, dim)
        self.sigma = prior_scale


class QuietNoiseVAE(VAE):
    """Decodes μ + σ (z − μ). The model needs the encoder's μ, so this is no longer an ELBO."""

    def model(self, x: Tensor) -> None:
        with self.rows(x):
            z = pyro.sample("z", self.prior())
            self.observe(self.decoder(self.quieten(z, self.posterior(x))), x)

    def quieten(self, z: Tensor, posterior: dist.Distribution) -> Tensor:
        return torch.lerp(posterior.mean, z, self.latent.sigma)  # type: ignore[arg-type]


def reproduce(
    out: str | os.PathLike,
    *,
    epochs: int = EPOCHS,
    seeds: int = SPLITS,
    sensitivity: bool = False,
    workers: int | None = None,
) -> str:
    """Fill `out` with the three figures and their tables, and return the tables. Each seed is a 70/30 split."""
    study = Study(out, load_ovals().digest(), workers)
    make = partial(_jobs, epochs, seeds)
    sigma_jobs = [
        job
        for reading, bias, sigma in product(READINGS, (True, False), SIGMAS)
        for job in make(
            {"reading": reading, "bias": bias, "sigma": sigma}, "mvn-diag", bias=bias, **_sigma(reading, sigma)
        )
    ]
    prior_jobs = [
        job
        for bias, (prior, df) in product((False, True), _priors(("learned", "amortized")))
        for job in make({"bias": bias, "prior": prior, "df_source": df}, prior, bias=bias, df=df)
    ]
    varied_jobs = [
        job
        for (variation, changes), (prior, df) in product(_VARIATIONS.items(), _priors(("amortized",)))
        for job in make({"variation": variation, "prior": prior}, prior, bias=False, df=df, **changes)
    ]
    results = study.run(sigma_jobs + prior_jobs + (varied_jobs if sensitivity else []))
    sigmas, priors = results.iloc[: len(sigma_jobs)], results.iloc[len(sigma_jobs) :].iloc[: len(prior_jobs)]
    overlap = results.test_over_train.mean()
    text = f"Test rows; means over {seeds} random 70/30 split(s), with 95% intervals.\n\n## Figure 2\n\n"
    text += summary_table(sigmas, ["reading", "bias", "sigma"], _HEADINGS, overlap) + "\n## Figure 3\n\n"
    text += summary_table(priors, ["bias", "prior", "df_source"], _HEADINGS | {"df": "df"}, overlap) + "\n"
    for bias, df in product((False, True), ("amortized", "learned")):
        chosen = priors[(priors.bias == bias) & priors.df_source.isin([df, "none"])]
        for name, title in (("rmse", "RMSE"), ("elbo", "ELBO")):
            verdict = statistics.verdict(pairs_of(chosen, name, overlap))
            text += f"- {'With' if bias else 'Without'} biases, {df} df, by {title}: {verdict}.\n"
    if sensitivity:
        text += "\n## Sensitivity (RMSE; no biases, amortized df)\n\n"
        text += _sensitivity(results.iloc[-len(varied_jobs) :], overlap)
    study.write_text("tables.md", text)
    ovals_figures.draw(study, sigmas, priors)
    return text


def _sigma(reading: str, sigma: float) -> dict[str, Any]:
    return {"prior_scale": sigma} | ({} if reading == "prior" else {"prior": QuietNoise, "vae": QuietNoiseVAE})


def _priors(sources: tuple[str, ...]) -> list[tuple[str, str]]:
    has_df = {prior: issubclass(get_family(prior), StudentTFamily) for prior in PAPER_PRIORS}
    return [(prior, df) for prior in PAPER_PRIORS for df in (sources if has_df[prior] else ("none",))]


def _jobs(epochs: int, seeds: int, labels: dict[str, Any], name: str, draw: int = 0, **changes: Any) -> list[Job]:
    own = {role: changes.pop(role) for role in ("prior", "vae") if role in changes}
    options = for_prior(name, _OPTIONS | {"epochs": epochs, "decay": epochs} | changes) | own
    return [
        Job(labels | {"seed": seed}, options | {"seed": seed}, partial(load_ovals, draw, seed), _measure)
        for seed in range(seeds)
    ]


@torch.no_grad()
def _measure(run: Run, data: Dataset) -> dict[str, Any]:
    assert data.test is not None
    vae, points = run.vae, data.test.values
    with seeded(torch.device("cpu")):
        posterior = vae.posterior(run.schema.encode(points, torch.device("cpu"))[0].cells)
        z = posterior.sample()
    decoded = vae.decoder(vae.quieten(z, posterior) if isinstance(vae, QuietNoiseVAE) else z)
    measures = measure(run, data) | {
        "sampled_rmse": float(np.sqrt(np.mean((run.schema.decode(decoded) - points) ** 2)))
    }
    if isinstance(vae, QuietNoiseVAE):
        del measures["elbo"], measures["log_prob"]
    if run.config.seed == 0:
        measures |= {
            "rebuilt": run.reconstruct(points),
            "posterior": z.numpy(),
            "prior": prior_draws(Model(vae, run.schema), 1500),
        }
    return measures


def _sensitivity(results: pd.DataFrame, overlap: float) -> str:
    rows = []
    for variation, group in results.groupby("variation", sort=False):
        cells = [estimate(group.rmse[group.prior == prior], overlap) for prior in PAPER_PRIORS]
        rows.append([variation, *cells, statistics.verdict(pairs_of(group, "rmse", overlap))])
    return markdown(["change", *PAPER_PRIORS, "verdict"], rows)

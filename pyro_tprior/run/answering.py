"""Puts a question to a model for every row of a data set, batch by batch, in the user's units."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import pyro
import torch
from torch import Tensor

from ..answers import anomaly, coding, density
from ..answers.passes import rows_at_once
from ..answers.ssim import similarity
from ..data import Dataset, Schema
from ..data.dataset import chunks, spool
from ..data.io.result import Result
from ..data.schema import as_tensor
from ..distributions.noise import seeded
from ..vae import VAE

PARTICLES = 128
_ELBO_DRAWS = 20_000


class Answers:
    def __init__(
        self,
        vae: VAE,
        schema: Schema,
        fitted: dict[str, Tensor] | None = None,
        particles: int = PARTICLES,
        seed: int = 0,
    ) -> None:
        self.vae, self.schema, self.fitted, self.particles, self.seed = vae, schema, fitted or {}, particles, seed
        self.weight = next(vae.parameters())

    def encode(self, data: Dataset) -> Result:
        values = self._map(data, 1, lambda x, raw, schema: _numpy(coding.encode(self.vae, x)))
        return Result(values, _latent_names(values.shape[1]), values.shape[1:], data)

    def reconstruct(self, data: Dataset) -> Result:
        values = self._map(data, 1, lambda x, raw, schema: schema.decode(coding.reconstruct(self.vae, x)))
        return self._as_rows(values, data)

    def impute(self, data: Dataset) -> Result:
        def fill(x: Tensor, raw: np.ndarray, schema: Schema) -> np.ndarray:
            filled, missing = raw.copy(), np.isnan(raw)
            if len(rows := np.flatnonzero(missing.any(1))):
                guesses = schema.decode(density.impute(self.vae, x[rows], self.particles))
                filled[missing] = guesses[missing[rows]]
            return filled

        return self._as_rows(self._map(data, self.particles, fill), data)

    def log_prob(self, data: Dataset) -> Result:
        if self.vae.latent.amortized:
            raise ValueError("with --df amortized the prior depends on x, so the model defines no log p(x)")

        def log_prob(x: Tensor, raw: np.ndarray, schema: Schema) -> np.ndarray:
            return (_numpy(density.log_prob(self.vae, x, self.particles)) + schema.log_jacobian(raw))[:, None]

        return Result(self._map(data, self.particles, log_prob), ["log_prob"], (), data)

    def score(self, data: Dataset) -> Result:
        """`log_prob`, which is NaN for an amortized df, and `anomaly_score`."""
        if (calibration := self.fitted.get("anomaly_calibration")) is None:
            raise ValueError("this run has no anomaly scale, because its training was cut off: resume it first")
        marginals = self._marginals()

        def score(x: Tensor, raw: np.ndarray, schema: Schema) -> np.ndarray:
            log_prob = density.log_prob(self.vae, x, self.particles)
            scores = anomaly.score(anomaly.surprises(x, log_prob, marginals), calibration)
            in_units = _numpy(log_prob) + (np.nan if self.vae.latent.amortized else schema.log_jacobian(raw))
            return np.stack([in_units, _numpy(scores)], axis=1, dtype=float)

        return Result(self._map(data, self.particles, score), ["log_prob", "anomaly_score"], (2,), data)

    def anomaly_score(self, data: Dataset) -> Result:
        return Result(self.score(data).values[:, 1:], ["anomaly_score"], (), data)

    def calibrate(self, data: Dataset) -> Tensor:
        """What is usual for the rows of `data`, as `score` needs to know."""
        marginals, particles = self._marginals(), anomaly.CALIBRATION_PARTICLES

        def surprises(x: Tensor, raw: np.ndarray, schema: Schema) -> np.ndarray:
            return _numpy(anomaly.surprises(x, density.log_prob(self.vae, x, particles), marginals))

        return anomaly.calibrate(torch.from_numpy(self._map(data, particles, surprises)))

    def sample(self, count: int, noise: bool = True) -> Result:
        with self._evaluating():
            return self._new_rows(self._samples(count, noise))

    def decode(self, latents: Dataset) -> Result:
        values, names = latents.values, _latent_names(self.vae.latent.dim)
        if latents.columns and set(names) <= set(latents.columns):  # As `encode` gives them, beside carried columns.
            values = values[:, [latents.columns.index(name) for name in names]]
        if values.shape[1] != self.vae.latent.dim:
            raise ValueError(f"z must have shape (rows, {self.vae.latent.dim}), not {(len(latents), *latents.shape)}")
        blocks = (as_tensor(z).to(self.weight) for _, z in chunks(values, rows_at_once(self.vae)))
        with self._evaluating():
            return self._new_rows(coding.decode(self.vae, z, z.new_zeros(len(z), self.schema.features)) for z in blocks)

    def prior_draws(self, count: int) -> np.ndarray:
        with self._evaluating(), pyro.plate("draws", count):
            return _numpy(pyro.sample("z", self.vae.prior()))

    def evaluate(self, data: Dataset) -> dict[str, float]:
        """The ELBO a row and the RMSE, in the user's units. For images, SSIM too, beside a blank page's."""
        draws = min(64, max(1, _ELBO_DRAWS // len(data) // (1 + self.schema.features // 1000)))

        def measure(x: Tensor, raw: np.ndarray, schema: Schema) -> np.ndarray:
            rebuilt = coding.reconstruct(self.vae, x)
            errors = schema.decode(rebuilt) - raw
            elbo = _numpy(density.elbo(self.vae, x, draws)) + schema.log_jacobian(raw)
            columns = [elbo, np.nansum(errors**2, 1), np.count_nonzero(~np.isnan(errors), 1)]
            if schema.has_ssim:
                x = torch.where(x.isnan(), rebuilt, x)
                others = rebuilt.clamp(0, 1), torch.full_like(x[:1], schema.background)
                columns += [similarity(schema.as_images(x), schema.as_images(other)) for other in others]
            return np.stack(columns, axis=1, dtype=float)

        elbo, squares, cells, *ssims = self._map(data, draws, measure).mean(0).tolist()
        rmse = (squares / cells) ** 0.5 if cells else 0.0
        return {"rows": len(data), "elbo": elbo, "rmse": rmse, **dict(zip(("ssim", "ssim_blank"), ssims))}

    def _samples(self, count: int, noise: bool) -> Iterator[Tensor]:
        rows = rows_at_once(self.vae)
        for start in range(0, count, rows):
            yield coding.sample(self.vae, self.weight.new_zeros(min(rows, count - start), self.schema.features), noise)

    def _marginals(self) -> Tensor:
        with self._evaluating():
            draws = torch.cat(list(self._samples(anomaly.reference_rows(self.schema.features), noise=True)))
        return draws.t().contiguous().sort().values

    def _map(
        self, data: Dataset, particles: int, function: Callable[[Tensor, np.ndarray, Schema], np.ndarray]
    ) -> np.ndarray:
        schema = self.schema.check(data)
        scale = schema.scaler(self.weight.device)
        blocks = chunks(data.values, rows_at_once(self.vae, min(particles, 16)))
        with self._evaluating(), self.vae.masking(data.survey.has_missing):
            return spool(
                function(scale(as_tensor(raw).to(self.weight.device)).to(self.weight.dtype), raw, schema)
                for _, raw in blocks
            )

    def _new_rows(self, blocks: Iterator[Tensor]) -> Result:
        values = spool(map(self.schema.decode, blocks))
        return Result(values, self.schema.columns, tuple(self.schema.shape), None, _pixel_max(self.schema))

    def _as_rows(self, values: np.ndarray, data: Dataset) -> Result:
        return Result(values, data.columns, data.shape, data, _pixel_max(self.schema.check(data)))

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        was_training = self.vae.training
        self.vae.eval()
        try:
            with torch.no_grad(), pyro.validation_enabled(False), seeded(self.weight.device, self.seed):
                yield
        finally:
            self.vae.train(was_training)


def _latent_names(dim: int) -> list[str]:
    return [f"z{index}" for index in range(dim)]


def _pixel_max(schema: Schema) -> float | None:
    return schema.scale[0] if schema.pixels else None


def _numpy(tensor: Tensor) -> np.ndarray:
    return tensor.cpu().numpy()

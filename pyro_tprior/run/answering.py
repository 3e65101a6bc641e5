"""Puts a question to a model for every row of a data set, batch by batch, in the user's units."""

import math
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyro
import torch
from torch import Tensor

from ..answers import anomaly, coding, conditional, density, filling, surprise
from ..answers.passes import draws_at_once, rows_at_once
from ..answers.ssim import similarity
from ..answers.traces import center
from ..data import Dataset, Schema
from ..data.columns import ColumnSchema
from ..data.dataset import chunks, spool
from ..data.given import given_row
from ..data.io.result import Result
from ..data.schema import as_tensor
from ..distributions.noise import seed_noise, seeded
from ..vae import VAE

PARTICLES = 128
_ELBO_DRAWS = 20_000
_GIVEN_PARTICLES = 8192
_IMPOSSIBLE = math.log(1e6)


class Batch(NamedTuple):
    x: Tensor  # As the model sees it.
    raw: np.ndarray
    log_jacobian: np.ndarray
    schema: Schema  # With the pixel scale of this data.


class Answers:
    """`fitted` holds what `finishing` has fitted to the trained model."""

    def __init__(self, vae: VAE, schema: Schema, fitted: dict[str, Tensor] | None = None) -> None:
        self.vae, self.fitted, self.weight = vae, fitted or {}, next(vae.parameters())
        calibrated = isinstance(schema, ColumnSchema) and "quantiles" in self.fitted
        self.schema = schema.calibrated(self.fitted["quantiles"]) if calibrated else schema  # type: ignore[attr-defined]

    def encode(self, data: Dataset) -> Result:
        values = self._map(data, 1, lambda batch: _numpy(coding.encode(self.vae, batch.x)))
        return Result(values, _latent_names(values.shape[1]), values.shape[1:], data)

    def reconstruct(self, data: Dataset) -> Result:
        values = self._map(data, 1, lambda batch: batch.schema.decode(coding.reconstruct(self.vae, batch.x)))
        return self._as_rows(values, data)

    def impute(self, data: Dataset, particles: int = PARTICLES) -> Result:
        def guess(batch: Batch) -> np.ndarray:
            guesses = batch.schema.decode(filling.impute(self.vae, batch.x, particles))
            are_flags = self.schema.pixels and not self.schema.image_shape
            return np.where(are_flags & (np.nan_to_num(batch.raw) % 1 == 0).all(1)[:, None], guesses.round(), guesses)

        gappy = _gappy_rows(data)
        guesses = self._map(data, min(particles, conditional.MAX_KEPT), guess, gappy, all_at_once=True)
        return self._as_rows(_filled(data, gappy, guesses), data, fills_gaps=True)

    def impute_draws(self, data: Dataset, count: int, particles: int = PARTICLES, seed: int = 0) -> Iterator[Result]:
        def draw(batch: Batch) -> np.ndarray:
            cells = torch.cat(list(self._draws(batch.x, count, particles, noise=True))).transpose(0, 1)
            return batch.schema.decode(cells.flatten(0, 1), drawn=True).reshape(cells.shape)

        gappy = _gappy_rows(data)
        draws = self._map(data, max(particles, 4 * count), draw, gappy, seed, all_at_once=True)
        for index in range(count):
            yield self._as_rows(_filled(data, gappy, draws[:, index] if len(gappy) else draws), data, fills_gaps=True)

    def explain(self, data: Dataset, particles: int = PARTICLES) -> Result:
        def explain(batch: Batch) -> np.ndarray:
            surprises = batch.schema.in_column_order(_numpy(surprise.explain(self.vae, batch.x, particles)))
            unmodelled = np.isnan(surprises) & ~np.isnan(batch.raw)
            return np.where(unmodelled, batch.schema.constant_surprise(batch.raw), surprises)

        values = self._map(data, min(particles, conditional.MAX_KEPT), explain, all_at_once=True)
        return Result(values, data.columns, data.shape, data)

    def log_prob(self, data: Dataset, particles: int = PARTICLES) -> Result:
        if self.vae.latent.amortized:
            raise ValueError("with --df amortized the prior depends on x, so the model defines no log p(x)")

        def log_prob(batch: Batch) -> np.ndarray:
            return (_numpy(density.log_prob(self.vae, batch.x, particles)) + batch.log_jacobian)[:, None]

        return Result(self._map(data, particles, log_prob), ["log_prob"], (), data)

    def anomaly_score(self, data: Dataset) -> Result:
        schema = self.schema.check(data)
        scores = spool(self._detector.score(detector_rows(raw, schema)).numpy() for _, raw in chunks(data.values))
        return Result(scores[:, None], ["anomaly_score"], (), data)

    def score(self, data: Dataset, particles: int = PARTICLES) -> Result:
        """`log_prob`, which is NaN for an amortized df, `anomaly_score` and `p_value`."""
        scores = self.anomaly_score(data).values[:, 0]
        log_probs = p_values = np.full(len(data), np.nan)
        if not self.vae.latent.amortized:
            log_probs = self.log_prob(data, particles).values[:, 0]
        if len(held_out := self.fitted.get("held_out_scores", torch.empty(0))):
            p_values = anomaly.p_values(torch.tensor(scores, device="cpu"), held_out).numpy()
        elif "held_out_scores" in self.fitted:
            warnings.warn("p_value is empty, because training held no rows out: set --validation", stacklevel=5)
        else:
            warnings.warn(
                "p_value is empty, because this run was cut off or saved by version 0.1, and so has no scores of "
                "held-out rows: train --resume adds them",
                stacklevel=5,
            )
        return Result(np.stack([log_probs, scores, p_values], 1), ["log_prob", "anomaly_score", "p_value"], (3,), data)

    def sample(self, count: int, noise: bool = True, seed: int = 0) -> Result:
        with self.evaluating(seed):
            return self._new_rows(spool(self.schema.decode(cells, noise) for cells in self.samples(count, noise)))

    def sample_given(self, count: int, given: Mapping[Any, Any], training_rows: int, noise: bool, seed: int) -> Result:
        row = given_row(self.schema, given)
        self._check_support(row, training_rows)
        x = self.schema.encode(row, self.weight.device)[0].to(self.weight.dtype)
        with self.evaluating(seed):
            blocks = (
                self.schema.decode(cells[:, 0], noise) for cells in self._draws(x, count, _GIVEN_PARTICLES, noise)
            )
            return self._new_rows(spool(np.where(np.isnan(row), block, row) for block in blocks))

    def decode(self, latents: Dataset) -> Result:
        values, names = latents.values, _latent_names(self.vae.latent.dim)
        if latents.columns and set(names) <= set(latents.columns):  # As `encode` gives them, beside carried columns.
            values = values[:, [latents.columns.index(name) for name in names]]
        if values.shape[1] != self.vae.latent.dim:
            raise ValueError(f"z must have shape (rows, {self.vae.latent.dim}), not {(len(latents), *latents.shape)}")
        blocks = (as_tensor(z).to(self.weight) for _, z in chunks(values, rows_at_once(self.vae)))
        with self.evaluating():
            decoded = (coding.decode(self.vae, z, z.new_zeros(len(z), self.schema.width)) for z in blocks)
            return self._new_rows(spool(map(self.schema.decode, decoded)))

    def prior_draws(self, count: int) -> np.ndarray:
        with self.evaluating(), pyro.plate("draws", count):
            return _numpy(pyro.sample("z", self.vae.prior()))

    def evaluate(self, data: Dataset) -> dict[str, float]:
        """The ELBO a row and the numbers' RMSE, in the user's units. For images, SSIM too, beside a blank page's."""
        draws = min(64, max(1, _ELBO_DRAWS // len(data) // (1 + self.schema.features // 1000)))

        def measure(batch: Batch) -> np.ndarray:
            x, raw, log_jacobian, schema = batch
            rebuilt = coding.reconstruct(self.vae, x)
            errors = np.delete(schema.decode(rebuilt) - raw, list(schema.level_counts), 1)
            elbo = _numpy(density.elbo(self.vae, x, draws)) + log_jacobian
            columns = [elbo, np.nansum(errors**2, 1), np.count_nonzero(~np.isnan(errors), 1)]
            if schema.has_ssim:
                x = torch.where(x.isnan(), rebuilt, x)
                others = rebuilt.clamp(0, 1), torch.full_like(x[:1], schema.background)
                columns += [similarity(schema.as_images(x), schema.as_images(other)) for other in others]
            return np.stack(columns, axis=1, dtype=float)

        elbo, squares, cells, *ssims = self._map(data, draws, measure, seed=0).mean(0).tolist()
        rmse = (squares / cells) ** 0.5 if cells else 0.0
        return {"rows": len(data), "elbo": elbo, "rmse": rmse, **dict(zip(("ssim", "ssim_blank"), ssims))}

    def samples(self, count: int, noise: bool = True) -> Iterator[Tensor]:
        """Blocks of new rows, as the model gives them."""
        rows = rows_at_once(self.vae)
        for start in range(0, count, rows):
            yield coding.sample(self.vae, self.weight.new_zeros(min(rows, count - start), self.schema.width), noise)

    @contextmanager
    def evaluating(self, seed: int = 0) -> Iterator[None]:
        with seeded(self.weight.device, seed), torch.no_grad(), pyro.validation_enabled(False):
            if was_training := self.vae.training:
                self.vae.eval()
            try:
                yield
            finally:
                if was_training:
                    self.vae.train()

    @cached_property
    def _detector(self) -> anomaly.Detector:
        if "detector.usual" in self.fitted:
            return anomaly.Detector.from_tensors(self.fitted)
        # A run that was cut off, or migrated, has none. Rows drawn from its model stand for the training rows.
        rows = detector_rows(self.sample(anomaly.reference_rows(self.schema.features)).values, self.schema)
        with self.evaluating():
            return anomaly.Detector.fit(rows, self.schema.level_counts)

    def _draws(self, x: Tensor, count: int, particles: int, noise: bool) -> Iterator[Tensor]:
        at_once = 4 * draws_at_once(self.vae, x.device)
        for start in range(0, count, at_once):
            cells = conditional.draw(self.vae, x, min(at_once, count - start), min(particles, 4 * at_once))
            yield cells.sample() if noise else center(cells)

    def _check_support(self, row: np.ndarray, training_rows: int) -> None:
        data = Dataset("the condition", row, (row.shape[1],))
        surprises = self.explain(data, conditional.MAX_KEPT).values[0] if (~np.isnan(row)).any() else np.zeros(1)
        index = int(np.nanargmax(surprises))
        name = repr(self.schema.columns[index] if self.schema.columns else index)
        others = " beside the other given cells" if np.count_nonzero(~np.isnan(row)) > 1 else ""
        chance = f"the model gives this value of {name}{others} a chance of about {math.exp(-surprises[index]):.0e}"
        if surprises[index] > max(_IMPOSSIBLE, math.log(100 * training_rows)):
            raise ValueError(f"{chance}, which is next to no support: it cannot say what such rows look like")
        if surprises[index] > math.log(2 * training_rows):
            warnings.warn(f"{chance}, which is less than one training row: these rows are extrapolated", stacklevel=6)

    def _map(
        self,
        data: Dataset,
        particles: int,
        function: Callable[[Batch], np.ndarray],
        rows: np.ndarray | None = None,
        seed: int | None = None,
        all_at_once: bool = False,
    ) -> np.ndarray:
        """Without a `seed`, every batch starts from the same noise, so that a row's place does not matter."""
        schema, device = self.schema.check(data), self.weight.device
        size = rows_at_once(self.vae, particles if all_at_once else min(particles, draws_at_once(self.vae, device)))

        def answer(start: int) -> np.ndarray:
            raw = data.values[slice(start, start + size) if rows is None else rows[start : start + size]]
            x, log_jacobian = schema.encode(raw, device)
            with self.evaluating(), self.vae.masking(data.survey.has_missing or all_at_once):
                if seed is not None:
                    seed_noise(device, seed, start)
                return function(Batch(x.to(self.weight.dtype), raw, log_jacobian, schema))

        return spool(map(answer, range(0, len(data if rows is None else rows), size)))

    def _new_rows(self, values: np.ndarray) -> Result:
        schema = self.schema
        return Result(values, schema.columns, tuple(schema.shape), None, _pixel_max(schema), schema.levels, self._types)

    def _as_rows(self, values: np.ndarray, data: Dataset, fills_gaps: bool = False) -> Result:
        pixel_max = _pixel_max(self.schema.check(data))
        types = {name: each for name, each in self._types.items() if name in self.schema.levels}
        return Result(values, data.columns, data.shape, data, pixel_max, self.schema.levels, types, fills_gaps)

    @cached_property
    def _types(self) -> dict[str, Any]:
        """The training dtypes, each with whether the model gives whole numbers."""
        whole = {name: self.schema.is_whole(index) for index, name in enumerate(self.schema.columns or ())}
        return {name: described | {"whole": whole[name]} for name, described in self.schema.types.items()}


def detector_rows(raw: np.ndarray, schema: Schema) -> Tensor:
    return as_tensor(raw).double() / (schema.scale[0] if schema.pixels else 1)


def _gappy_rows(data: Dataset) -> np.ndarray:
    return np.concatenate([start + np.flatnonzero(np.isnan(raw).any(1)) for start, raw in chunks(data.values)])


def _filled(data: Dataset, gappy: np.ndarray, guesses: np.ndarray) -> np.ndarray:
    def fill(start: int, raw: np.ndarray) -> np.ndarray:
        first, last = np.searchsorted(gappy, [start, start + len(raw)])
        filled, rows = raw.copy(), gappy[first:last] - start
        if len(rows):
            filled[rows] = np.where(np.isnan(raw[rows]), guesses[first:last], raw[rows])
        return filled

    return spool(fill(*chunk) for chunk in chunks(data.values))


def _latent_names(dim: int) -> list[str]:
    return [f"z{index}" for index in range(dim)]


def _pixel_max(schema: Schema) -> float | None:
    return schema.scale[0] if schema.pixels else None


def _numpy(tensor: Tensor) -> np.ndarray:
    return tensor.cpu().numpy()

"""Puts a question to a model for every row of a data set, batch by batch, in the user's units."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pyro
import torch
from torch import Tensor

from ..answers import coding, density
from ..answers.passes import draws_at_once, rows_answered_at_once, rows_at_once
from ..answers.ssim import similarity
from ..compiled import ReplayedFunction, fast_products
from ..data import Dataset, Schema
from ..data.columns import ColumnSchema
from ..data.dataset import chunks, spool
from ..data.given import column_names
from ..data.io.result import Result
from ..data.schema import as_tensor
from ..distributions.noise import seed_noise, seeded
from ..params import publishing_once
from ..training.modes import is_static
from ..vae import VAE
from . import checking
from .checking import Check

PARTICLES = 128
_ELBO_DRAWS = 20_000


class Batch(NamedTuple):
    x: Tensor  # As the model sees it.
    raw: np.ndarray
    log_jacobian: np.ndarray
    schema: Schema  # With the pixel scale of this data.


class Answers:
    """`fitted` holds what `calibrating` and `detecting` have fitted to the trained model."""

    def __init__(self, vae: VAE, schema: Schema, fitted: dict[str, Tensor] | None = None) -> None:
        self.vae, self.fitted, self.weight = vae, fitted or {}, next(vae.parameters())
        self._replayed: dict[tuple, ReplayedFunction] = defaultdict(ReplayedFunction)
        calibrated = isinstance(schema, ColumnSchema) and "quantiles" in self.fitted
        self.schema = schema.calibrated(self.fitted["quantiles"]) if calibrated else schema  # type: ignore[attr-defined]

    def encode(self, data: Dataset) -> Result:
        values = self.map(data, 1, lambda batch: _numpy(coding.encode(self.vae, batch.x)))
        return Result(values, _latent_names(values.shape[1]), values.shape[1:], data)

    def reconstruct(self, data: Dataset) -> Result:
        values = self.map(data, 1, lambda batch: batch.schema.decode(coding.reconstruct(self.vae, batch.x)))
        return self.as_rows(values, data)

    def log_prob(self, data: Dataset, particles: int = PARTICLES) -> Result:
        if self.vae.latent.amortized:
            raise ValueError("with --df amortized the prior depends on x, so the model defines no log p(x)")

        def log_prob(batch: Batch) -> np.ndarray:
            return (_numpy(self.log_density(batch.x, particles)) + batch.log_jacobian)[:, None]

        return Result(self.map(data, particles, log_prob), ["log_prob"], (), data)

    def sample(self, count: int, noise: bool = True, seed: int = 0) -> Result:
        with self.evaluating(seed):
            return self.new_rows(spool(self.schema.decode(cells, noise) for cells in self.samples(count, noise)))

    def check(self, data: Dataset) -> Check:
        """Samples against these rows or, if they are many, against a random part of them."""
        if len(data) < checking.MIN_ROWS:
            raise ValueError(f"a check needs at least {checking.MIN_ROWS} real rows, and {data.name} has {len(data)}")
        most = max(200, min(checking.MAX_ROWS, checking.MAX_CELLS // self.schema.features))
        real = data.values[np.sort(np.random.default_rng(0).permutation(len(data))[:most])]
        real = as_numbers(real, self.schema.check(data)).numpy()
        samples = as_numbers(self.sample(min(most, 5 * len(real) + 1000)).values, self.schema).numpy()
        return Check(real, samples, column_names(self.schema), self.schema.level_counts)

    def decode(self, latents: Dataset) -> Result:
        values, names = latents.values, _latent_names(self.vae.latent.dim)
        if latents.columns and set(names) <= set(latents.columns):  # As `encode` gives them, beside carried columns.
            values = values[:, [latents.columns.index(name) for name in names]]
        if values.shape[1] != self.vae.latent.dim:
            raise ValueError(f"z must have shape (rows, {self.vae.latent.dim}), not {(len(latents), *latents.shape)}")
        blocks = (as_tensor(z).to(self.weight) for _, z in chunks(values, rows_at_once(self.vae)))
        with self.evaluating():
            decoded = (coding.decode(self.vae, z, z.new_zeros(len(z), self.schema.width)) for z in blocks)
            return self.new_rows(spool(map(self.schema.decode, decoded)))

    def prior_draws(self, count: int) -> np.ndarray:
        with self.evaluating(), pyro.plate("draws", count):
            return _numpy(pyro.sample("z", self.vae.prior()))

    def evaluate(self, data: Dataset, draws: int | None = None) -> dict[str, float]:
        """The ELBO a row and the numbers' RMSE, in the user's units. For images, SSIM too, beside a blank page's."""
        draws = draws or min(64, max(1, _ELBO_DRAWS // len(data) // (1 + self.schema.features // 1000)))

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

        elbo, squares, cells, *ssims = self.map(data, draws, measure, seed=0).mean(0).tolist()
        rmse = (squares / cells) ** 0.5 if cells else 0.0
        return {"rows": len(data), "elbo": elbo, "rmse": rmse, **dict(zip(("ssim", "ssim_blank"), ssims))}

    def log_density(self, x: Tensor, particles: int) -> Tensor:
        """Single rows, as a server gets them, are replayed."""
        function = partial(density.log_prob, self.vae, particles=particles)
        if len(x) > 1 or x.is_cuda or particles > PARTICLES or not is_static(self.vae):
            return function(x)
        key = particles, x.dtype, self.vae.masks_missing, *(weight.data_ptr() for weight in self.vae.parameters())
        return self._replayed[key](function, x)

    def samples(self, count: int, noise: bool = True) -> Iterator[Tensor]:
        """Blocks of new rows, as the model gives them."""
        rows = rows_at_once(self.vae)
        for start in range(0, count, rows):
            yield coding.sample(self.vae, self.weight.new_zeros(min(rows, count - start), self.schema.width), noise)

    @contextmanager
    def evaluating(self, seed: int = 0) -> Iterator[None]:
        quickly = fast_products() if self._is_ours_on_cpu else nullcontext()
        with (
            seeded(self.weight.device, seed),
            torch.no_grad(),
            pyro.validation_enabled(False),
            publishing_once(),
            quickly,
        ):
            if was_training := self.vae.training:
                self.vae.eval()
            try:
                yield
            finally:
                if was_training:
                    self.vae.train()

    def map(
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
        size = 1
        if len(data) > 1:
            held = particles if all_at_once else min(particles, draws_at_once(self.vae, device))
            size = rows_answered_at_once(self.vae, held)

        def answer(start: int) -> np.ndarray:
            raw = data.values[slice(start, start + size) if rows is None else rows[start : start + size]]
            x, log_jacobian = schema.encode(raw, device)
            with self.evaluating(), self.vae.masking(data.survey.has_missing or all_at_once):
                if seed is not None:
                    seed_noise(device, seed, start)
                return function(Batch(x.to(self.weight.dtype), raw, log_jacobian, schema))

        return spool(map(answer, range(0, len(data if rows is None else rows), size)))

    def new_rows(self, values: np.ndarray) -> Result:
        schema = self.schema
        return Result(values, schema.columns, tuple(schema.shape), None, _pixel_max(schema), schema.levels, self._types)

    def as_rows(self, values: np.ndarray, data: Dataset, fills_gaps: bool = False) -> Result:
        pixel_max = _pixel_max(self.schema.check(data))
        types = {name: each for name, each in self._types.items() if name in self.schema.levels}
        return Result(values, data.columns, data.shape, data, pixel_max, self.schema.levels, types, fills_gaps)

    @cached_property
    def _is_ours_on_cpu(self) -> bool:
        return self.weight.is_cpu and is_static(self.vae)

    @cached_property
    def _types(self) -> dict[str, Any]:
        """The training dtypes, each with whether the model gives whole numbers."""
        whole = {name: self.schema.is_whole(index) for index, name in enumerate(self.schema.columns or ())}
        return {name: described | {"whole": whole[name]} for name, described in self.schema.types.items()}


def as_numbers(raw: np.ndarray, schema: Schema) -> Tensor:
    """In the user's units, but with pixels from 0 to 1."""
    return as_tensor(raw).double() / (schema.scale[0] if schema.pixels else 1)


def _latent_names(dim: int) -> list[str]:
    return [f"z{index}" for index in range(dim)]


def _pixel_max(schema: Schema) -> float | None:
    return schema.scale[0] if schema.pixels else None


def _numpy(tensor: Tensor) -> np.ndarray:
    return tensor.cpu().numpy()

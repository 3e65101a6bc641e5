"""The running covariance of the scaled errors, and the maps that take it out of a row and put it back."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

_RATES = 1 - 0.5 ** (1 / np.array([8, 30, 120, 480]))
_DF, _RIDGE, _LEAST_USUAL = 6.0, 1e-6, 0.01
_BLOCK_CELLS, _FIT_CELLS = 2**20, 2**21
_MIN_GAIN = 12.0  # In nats.


class Given(NamedTuple):
    """What the observed cells of some rows say under their covariances. The parts begin with the rows."""

    covariance: np.ndarray
    white: np.ndarray  # The observed cells with their covariance taken out, and NaN at the gaps.
    log_determinant: np.ndarray  # Of that map.
    whitener: np.ndarray

    @classmethod
    def of(cls, covariance: np.ndarray, errors: np.ndarray) -> "Given":
        seen = ~np.isnan(errors)
        both = seen[:, :, None] & seen[:, None]
        whitener, sizes = _power(np.where(both, covariance, np.eye(errors.shape[1])), -0.5)
        white = _times(whitener := whitener * both, np.nan_to_num(errors))
        return cls(covariance, np.where(seen, white, np.nan), -np.log(sizes).sum(1) / 2, whitener)

    def gaps(self) -> tuple[np.ndarray, np.ndarray]:
        """The center and the covariance of the gaps. An observed cell has itself, and no variance."""
        loadings = self.covariance @ self.whitener
        return _times(loadings, np.nan_to_num(self.white)), self.covariance - loadings @ loadings.swapaxes(1, 2)

    def each_given_the_others(self) -> np.ndarray:
        """How far each observed cell lies from what the others lead one to expect, in its own spread."""
        lengths = np.where(np.isnan(self.white), np.nan, np.linalg.norm(self.whitener, axis=2))
        return _times(self.whitener, np.nan_to_num(self.white)) / lengths


@dataclass(frozen=True)
class Correlations:
    usual: np.ndarray
    weights: np.ndarray  # Of the running means, and then of the usual covariance.

    @classmethod
    def fit(cls, errors: np.ndarray) -> "Correlations | None":
        """None if running covariances fit these rows no better than a fixed one."""
        from scipy.optimize import minimize

        width = errors.shape[1]
        usual = np.eye(width)
        for _ in range(8):
            usual = sum(_products(usual, part).sum(0) for part in _blocks(errors)) / len(errors) + _RIDGE * np.eye(
                width
            )
        errors = errors[-max(250, _FIT_CELLS // width**2) :]
        means = torch.from_numpy(np.concatenate([each for _, each in _running(usual, errors)], 1))
        gaps, rows = torch.from_numpy(np.isnan(errors)), torch.from_numpy(np.nan_to_num(errors))[..., None]
        means = torch.cat([means, torch.from_numpy(usual).expand_as(means[:1])]) * ~(gaps[:, :, None] | gaps[:, None])

        def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
            """Minus the log density under a multivariate t, and its gradient."""
            factor = torch.linalg.cholesky(torch.tensordot(torch.from_numpy(weights), means, 1) + gaps.diag_embed())
            solved, power = (precision := torch.cholesky_inverse(factor)) @ rows, _DF + (~gaps).sum(1)
            distances = _DF + (solved * rows).sum((1, 2))
            slopes = precision - (power / distances)[:, None, None] * solved * solved.mT
            total = factor.diagonal(0, 1, 2).log().sum() + (power * distances.log()).sum() / 2
            return float(total) / len(rows), (means.flatten(1) @ slopes.flatten()).numpy() / 2 / len(rows)

        least = np.append(np.zeros(len(_RATES)), _LEAST_USUAL)
        with torch.device("cpu"):
            best = minimize(loss, least + 0.2, jac=True, bounds=[(each, 2) for each in least], options={"maxfun": 15})
            fixed = min(loss(least * size / _LEAST_USUAL)[0] for size in (1.0, best.x.sum()))
        return cls(usual, best.x) if (fixed - best.fun) * len(rows) > _MIN_GAIN + len(rows) * 0.005 * width else None

    def run(self, errors: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Blocks of rows, with each row's covariance given the rows before it."""
        for rows, means in _running(self.usual, errors):
            yield rows, np.tensordot(self.weights[:-1], means, 1) + self.weights[-1] * self.usual


def coloured(white: np.ndarray, covariance: np.ndarray | None) -> np.ndarray:
    """Rows of residuals, with this covariance put back."""
    return white if covariance is None else white @ _power(covariance, 0.5)[0]


def _power(matrices: np.ndarray, exponent: float) -> tuple[np.ndarray, np.ndarray]:
    """A power of each symmetric matrix, and its eigenvalues. This root does not depend on the columns' order."""
    sizes, axes = np.linalg.eigh(matrices)
    sizes = sizes.clip(1e-30)
    return (axes * sizes[..., None, :] ** exponent) @ axes.swapaxes(-1, -2), sizes


def _running(usual: np.ndarray, errors: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    rates, start = _RATES[:, None, None], 0
    current = usual + 0 * rates
    for part in _blocks(errors):
        means = np.empty((len(rates), len(part), *usual.shape))
        for row, product in enumerate(_products(usual, part)):
            means[:, row] = current
            current += rates * (product - current)
        yield slice(start, start := start + len(part)), means


def _products(usual: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Each row times itself, with its gaps at their expected values. A far row counts for less, as under a t."""
    seen, precision = ~np.isnan(errors), np.linalg.inv(usual)
    filled, gappy, rest = errors.copy(), ~seen.all(1), 0.0
    if gappy.any():
        filled[gappy], rest = Given.of(usual[None], errors[gappy]).gaps()  # type: ignore[assignment]
    weights = (_DF + seen.sum(1)) / (_DF + (filled @ precision * filled).sum(1))
    products = (weights[:, None] * filled)[:, :, None] * filled[:, None]
    products[gappy] += rest
    return products


def _blocks(errors: np.ndarray) -> list[np.ndarray]:
    size = max(1, _BLOCK_CELLS // errors.shape[1] ** 2)
    return [errors[start : start + size] for start in range(0, len(errors), size)]


def _times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return (matrices @ vectors[..., None])[..., 0]

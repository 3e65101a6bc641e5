"""The running covariance of the scaled errors, and the maps that take it out of a row and put it back."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch

_RATES = 1 - 0.5 ** (1 / np.array([5, 20, 80, 320]))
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
    stretches: np.ndarray  # What each eigenvalue is multiplied by, from the smallest to the largest.

    @classmethod
    def fit(cls, errors: np.ndarray) -> "tuple[Correlations | None, float]":
        """None if running covariances fit the rows no better than a fixed one. And the better one's loss a row."""
        from scipy.optimize import minimize

        usual, width = _usual(errors), errors.shape[1]
        errors = errors[-cls.rows_fitted(width) :]
        # Each half is judged by the other's usual covariance. Its own would fit too well, and get too much weight.
        halves, parts = np.array_split(errors, 2), []
        for half, other in zip(halves, map(_usual, halves[::-1])):
            parts += [np.concatenate([each, other + 0 * each[:1]]) for _, each in _running(other, half)]
        gaps, rows = torch.from_numpy(np.isnan(errors)), torch.from_numpy(np.nan_to_num(errors))[..., None]
        means = torch.from_numpy(np.concatenate(parts, 1)) * ~(gaps[:, :, None] | gaps[:, None])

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
        if (fixed - best.fun) * len(rows) > _MIN_GAIN + width * (width + 1) / 2:  # More rows alone gain that much.
            return cls(usual, best.x, np.ones(width)), best.fun
        return None, fixed

    @staticmethod
    def rows_fitted(width: int) -> int:
        return max(250, _FIT_CELLS // width**2)

    def run(self, errors: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Blocks of rows, with each row's covariance given the rows before it."""
        for rows, means in _running(self.usual, errors):
            sizes, axes = np.linalg.eigh(np.tensordot(self.weights[:-1], means, 1) + self.weights[-1] * self.usual)
            yield rows, (axes * (sizes * self.stretches)[:, None]) @ axes.swapaxes(1, 2)

    def stretched_to(self, errors: np.ndarray) -> "Correlations":
        """A running covariance overstates its largest axes, and so a portfolio's risk. These rows show by how much."""
        lengths = []
        for rows, covariance in self.run(errors):
            sizes, axes = np.linalg.eigh(covariance)
            filled = Given.of(covariance, errors[rows]).gaps()[0]
            lengths.append(np.abs(_times(axes.swapaxes(1, 2), filled)) / np.sqrt(sizes))
        return replace(self, stretches=np.concatenate(lengths).mean(0).clip(0.1) ** 2)


def coloured(white: np.ndarray, covariance: np.ndarray | None) -> np.ndarray:
    """Rows of residuals, with this covariance put back."""
    return white if covariance is None else white @ _power(covariance, 0.5)[0]


def _power(matrices: np.ndarray, exponent: float) -> tuple[np.ndarray, np.ndarray]:
    """A power of each symmetric matrix, and its eigenvalues. This root does not depend on the columns' order."""
    sizes, axes = np.linalg.eigh(matrices)
    sizes = sizes.clip(1e-30)
    return (axes * sizes[..., None, :] ** exponent) @ axes.swapaxes(-1, -2), sizes


def _usual(errors: np.ndarray) -> np.ndarray:
    usual = identity = np.eye(errors.shape[1])
    for _ in range(6):
        usual = sum(_products(usual, part).sum(0) for part in _blocks(errors)) / len(errors) + _RIDGE * identity
    return usual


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

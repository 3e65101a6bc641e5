"""Holds a model's samples against real rows."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

MAX_CELLS, MAX_ROWS, MIN_ROWS = 2**22, 50_000, 20
_PAIR_COLUMNS, _DETECTION_COLUMNS, _DETECTION_ROWS = 40, 200, 5000
_COPY_SAMPLES, _COPY_ROWS = 2000, 20_000
_ALARM = 1.95  # A distance of this over the root of the rows comes about by chance once in 1,000 times.


@dataclass
class Check:
    """What `Run.check` returns. Print it for a short table.

    Attributes:
        real: The real rows as numbers, with each category as the position of its level.
        samples: The model's rows, in the same form.
        names: The columns' names.
        levels: For each category's column, its number of levels.
        detection: The cross-validated ROC-AUC of a classifier that tells samples from real rows. 0.5 is best.
        copying: How much nearer the samples lie to training rows than to held-out ones, from 0.5 for no nearer to
            1 for copies. It is None where the training rows could not be found.
    """

    real: np.ndarray = field(repr=False)
    samples: np.ndarray = field(repr=False)
    names: list[str]
    levels: dict[int, int]
    detection: float | None = None
    copying: float | None = None

    @cached_property
    def columns(self) -> Any:
        """A DataFrame with each column's distance from 0 to 1, and its far quantiles in real rows and in samples.

        The distance is Kolmogorov's for a number, and the total variation for a category.
        """
        import pandas as pd

        rows = []
        for index in range(len(self.names)):
            real, samples = self.observed(index)
            far = [self.far_level, 1 - self.far_level]
            is_number = index not in self.levels and len(real)
            ends = np.quantile(real, far).tolist() + np.quantile(samples, far).tolist() if is_number else [np.nan] * 4
            rows.append([_distance(real, samples, index in self.levels), ends[0], ends[2], ends[1], ends[3]])
        headings = ["distance", "low, real", "low, samples", "high, real", "high, samples"]
        return pd.DataFrame(rows, pd.Index(self.names), headings)

    @property
    def worst(self) -> str:
        """The name of the column whose samples are furthest from its real cells."""
        return self.columns.distance.idxmax()

    @property
    def far_level(self) -> float:
        """The tail probability at which quantiles are compared: 0.1% if ten real rows lie beyond that."""
        return next((level for level in (0.001, 0.01) if level * len(self.real) >= 10), 0.05)

    @cached_property
    def correlations(self) -> np.ndarray:
        """Each pair's rank correlation, in real rows and in samples. A category counts as its commonest level."""
        return np.stack([_pairs(np.corrcoef, ranks) for ranks in self._ranks], 1)

    @cached_property
    def tail_dependence(self) -> np.ndarray:
        """For each pair of numbers and each side, how often both are extreme if one is: real, then in samples."""
        numbers = [index for index in range(self._ranks[0].shape[1]) if index not in self.levels]
        level = self.joint_level

        def together(beyond: np.ndarray) -> np.ndarray:
            return _pairs(lambda flags: flags @ flags.T / (level * len(beyond)), beyond[:, numbers].astype(float))

        return np.stack([np.append(together(ranks < level), together(ranks > 1 - level)) for ranks in self._ranks], 1)

    @property
    def joint_level(self) -> float:
        return 0.01 if len(self.real) >= 2500 else 0.05

    def observed(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """One column's real cells, less its gaps, and its sampled ones."""
        return self.real[~np.isnan(self.real[:, index]), index], self.samples[:, index]

    def __str__(self) -> str:
        shown = self.columns.sort_values("distance", ascending=False, kind="stable")[:10]
        lines = [
            f"{len(self.samples):,} samples against {len(self.real):,} real rows. Low and high are the "
            f"{100 * self.far_level:g}% and {100 - 100 * self.far_level:g}% quantiles.",
            shown.to_string(float_format="{:.4g}".format, na_rep="", formatters={"distance": "{:.3f}".format}),
        ]
        if len(self.correlations):
            error = np.abs(np.diff(self.correlations)).mean()
            lines.append(f"Pairs:     rank correlations differ by {error:.3f} on average")
        if len(self.tail_dependence):
            real, samples = self.tail_dependence.mean(0)
            lines.append(f"Tails:     dependence {real:.3f} in real rows, {samples:.3f} in samples")
        if self.detection is not None:
            lines.append(f"Detection: AUC {self.detection:.3f} (0.5: samples pass for real rows; 1: none does)")
        if self.copying is not None:
            lines.append(
                f"Copying:   {self.copying:.0%} (50%: no nearer to training rows than to others; 100%: copies)"
            )
        return "\n".join([*lines, self._verdict()])

    def __repr__(self) -> str:
        return str(self)

    def _verdict(self) -> str:
        index, distance = self.names.index(self.worst), self.columns.distance.max()
        real, samples = self.observed(index)
        shares = np.unique(real, return_counts=True)[1] / len(real)
        level_noise = 0.4 * np.sqrt(shares).sum() - 1 if index in self.levels else 0.0
        by_chance = (_ALARM + max(0.0, level_noise)) * (1 / len(real) + 1 / len(samples)) ** 0.5
        meaning = "no more than chance would explain" if distance < by_chance else "more than chance would explain"
        return (
            f"The worst column is {self.worst!r}: {distance:.1%} of its samples are out of place, which is {meaning}."
        )

    @cached_property
    def _ranks(self) -> list[np.ndarray]:
        """From 0 to 1, for the first columns. Samples get the real rows' gaps, and a gap gets the middle rank."""
        import pandas as pd

        tables = [rows[:, :_PAIR_COLUMNS].copy() for rows in (self.real, _with_gaps_of(self.real, self.samples))]
        for index in self.levels.keys() & range(_PAIR_COLUMNS):
            commonest = np.bincount(self.samples[:, index].astype(int)).argmax()
            for rows in tables:
                rows[:, index] = rows[:, index] == commonest
        ranks = [(pd.DataFrame(rows).rank().to_numpy(), (~np.isnan(rows)).sum(0)) for rows in tables]
        return [np.nan_to_num((rank - 0.5) / count.clip(1), nan=0.5) for rank, count in ranks]


def detection(real: np.ndarray, samples: np.ndarray, levels: dict[int, int]) -> float:
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.model_selection import StratifiedKFold, cross_val_score

    real = real[np.random.default_rng(0).permutation(len(real))[:_DETECTION_ROWS]]
    kept = np.flatnonzero((~np.isnan(real)).sum(0) >= 3)[:_DETECTION_COLUMNS]
    rows = np.concatenate([real, _with_gaps_of(real, samples[: len(real)])])[:, kept]
    classifier = HistGradientBoostingClassifier(
        categorical_features=[levels.get(index, 255) < 255 for index in kept], early_stopping=False, random_state=0
    )
    folds, labels = StratifiedKFold(3, shuffle=True, random_state=0), np.arange(len(rows)) < len(real)
    return float(cross_val_score(classifier, rows, labels, cv=folds, scoring="roc_auc").mean())


def copying(samples: np.ndarray, training: np.ndarray, held_out: np.ndarray, levels: dict[int, int]) -> float:
    """The share of samples whose nearest row, by Gower's distance, is a training row, as if both sets were as large."""
    from scipy.spatial.distance import cdist

    training, held_out, categories = training[:_COPY_ROWS], held_out[:_COPY_ROWS], list(levels)
    real = np.concatenate([training, held_out])
    numbers = [index for index in range(real.shape[1]) if index not in levels]
    extent = np.fmax.reduce(real) - np.fmin.reduce(real)
    real, samples = (np.where(np.isnan(rows), np.median(samples, 0), rows) for rows in (real, samples))
    scale, share = np.where(extent > 0, extent, 1)[numbers], []
    count = max(200, min(_COPY_SAMPLES, _COPY_SAMPLES * 30 // real.shape[1]))
    for block in np.array_split(samples[:count], 20):
        distances = cdist(block[:, numbers] / scale, real[:, numbers] / scale, "cityblock")
        if categories:
            distances += len(categories) * cdist(block[:, categories], real[:, categories], "hamming")
        nearest = distances <= distances.min(1, keepdims=True) + 1e-12
        share.append(nearest[:, : len(training)].sum(1) / nearest.sum(1))
    mine = np.concatenate(share).mean()
    return float(mine * len(held_out) / (mine * len(held_out) + (1 - mine) * len(training)))


def _with_gaps_of(real: np.ndarray, samples: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(real)[np.arange(len(samples)) % len(real)], np.nan, samples)


def _distance(real: np.ndarray, samples: np.ndarray, is_category: bool) -> float:
    if not len(real):
        return 0.0
    # Rounded, so that one value in float32 and in float64 is the same value.
    real, samples = (np.sort(cells.clip(-1e38, 1e38).astype(np.float32)) for cells in (real, samples))
    points = np.union1d(real, samples)
    gaps = real.searchsorted(points, "right") / len(real) - samples.searchsorted(points, "right") / len(samples)
    return float(np.abs(np.diff(gaps, prepend=0)).sum() / 2 if is_category else np.abs(gaps).max())


def _pairs(measure: Any, rows: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore", divide="ignore"):
        matrix = np.atleast_2d(measure(rows.T))
    return np.nan_to_num(matrix[np.triu_indices(rows.shape[1], 1)])

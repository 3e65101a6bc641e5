"""How far a row lies from one robust fit to all rows, and from the rows nearest to it.

These lead the anomaly score. The VAE learns the anomalies among its training rows like any others, and a stiff
model cannot.
"""

import math
import warnings
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

_DF, _RIDGE, _EM_STEPS = 3.0, 0.02, 10
_FULL_RANK_UP_TO, _RANK, _BASIS_CELLS = 512, 128, 2**19
_NEIGHBOURS, _CLUSTERS, _MIN_CLUSTER = 32, 64, 5
_COMMON_LEVELS, _LEVEL_WEIGHT = 8, 0.5
_CHANGED_CONSTANT, _ROUNDING = 10.0, 1e-7
_FILL_STEPS, _FLOOR, _LARGEST = 20, 1e-3, 1e140
_MIN_SPREAD, _MIN_UNITS = 0.05, 3
_PASS_CELLS = 2**19
_CELLS, _MIN_ROWS, _MAX_ROWS = 2**22, 500, 20_000


def reference_rows(features: int) -> int:
    """How many rows the detector is fitted to, at most."""
    fewest = min(_MIN_ROWS, max(16, 4 * _CELLS // features))  # Large images get fewer, to bound the memory.
    return max(fewest, min(_MAX_ROWS, _CELLS // features))


def rows_at_once(features: int) -> int:
    """How many rows to score in one pass. Each row takes several numbers for each cell and each cluster."""
    return max(1, _PASS_CELLS // (features + _CLUSTERS))


class Standardiser(NamedTuple):
    """Puts numbers in units of their own spread. A category becomes its rarity, and a flag for each common level."""

    center: Tensor
    scale: Tensor  # 0 for a constant.
    categories: Tensor  # Their columns.
    rarity: Tensor  # (categories, levels + 1)
    rank: Tensor  # The same shape. It is `_COMMON_LEVELS` for all levels that have no flag.

    @classmethod
    def fit(cls, rows: Tensor, levels: dict[int, int]) -> "Standardiser":
        counts = rows.new_zeros(len(levels), max(levels.values(), default=0) + 1)
        for each, column in zip(counts, levels):
            each += torch.bincount(rows[:, column][~rows[:, column].isnan()].long(), minlength=len(each))
        rank = counts.argsort(dim=1, descending=True, stable=True).argsort(1).clamp(max=_COMMON_LEVELS)
        rarity = -((counts + 0.5) / (counts.sum(1, keepdim=True) + 1)).log()
        categories = torch.tensor(list(levels), dtype=torch.long, device="cpu")
        numbers = cls(rows, rows, categories, rarity, rank)._numbers(rows)
        middle = (0.5 + rows.new_tensor([-1, 0, 1]) / len(rows)).clamp(0, 1)  # A median would be one row's value.
        low, median, high = numbers.nanquantile(middle, dim=0)
        center = (median + ((low - median) + (high - median)) / 3).nan_to_num(0.0)
        offsets = (numbers - center).abs()
        moved = (offsets > 1e-14 * center.abs()).sum(0) / (~offsets.isnan()).sum(0)
        # The root keeps a column that is nearly always zero from making each other value enormous.
        scale = (offsets.nanmean(0) / moved.sqrt()).masked_fill(moved == 0, 0.0).nan_to_num(0.0)
        return cls(center, scale, categories, rarity, rank)

    def __call__(self, rows: Tensor) -> Tensor:
        offsets = self._numbers(rows) - self.center
        relative = (offsets / self.center).abs().nan_to_num(0.0, math.e)
        changed = (relative > _ROUNDING) * (_CHANGED_CONSTANT + relative.log1p()) + 0 * offsets
        numbers = torch.where(self.scale > 0, offsets / self.scale, changed).clamp(-_LARGEST, _LARGEST)
        if not len(self.categories):
            return numbers
        codes = rows[:, self.categories]
        flags = one_hot(self._look_up(self.rank, codes), _COMMON_LEVELS + 1)[..., :-1] + 0 * codes.unsqueeze(-1)
        return torch.cat([numbers, _LEVEL_WEIGHT * flags.flatten(1)], 1)

    def _numbers(self, rows: Tensor) -> Tensor:
        codes = rows[:, self.categories]
        return rows.index_copy(1, self.categories, self._look_up(self.rarity, codes) + 0 * codes)

    def _look_up(self, table: Tensor, codes: Tensor) -> Tensor:
        return table.gather(1, codes.nan_to_num(0.0).long().clamp(0, table.size(1) - 1).t()).t()


class RobustFit(NamedTuple):
    """A multivariate t. After division by `noise`, its precision is I − basis · diag(shrink) · basisᵀ."""

    mean: Tensor
    noise: Tensor
    basis: Tensor
    shrink: Tensor

    @classmethod
    def fit(cls, rows: Tensor) -> "RobustFit":
        """Fit by EM. Where most rows share one value, the ridge is wider, or EM would collapse onto that value."""
        filled, weights, width = rows.nan_to_num(0.0), rows.new_ones(len(rows), 1), rows.size(1)
        tied = (filled == filled.mode(0).values).double().mean(0)
        ridge = _RIDGE + tied**2 * filled.var(0, correction=0)
        rank = min(_RANK, len(rows), 1 + _BASIS_CELLS // width)
        for _ in range(_EM_STEPS if width <= _FULL_RANK_UP_TO else 3):
            weights = weights / weights.sum()
            mean = (weights * filled).sum(0)
            centred, noise = (filled - mean) * weights.sqrt(), ridge.sqrt()
            if width <= _FULL_RANK_UP_TO:
                variances, basis = torch.linalg.eigh((centred / noise).t() @ (centred / noise))
            else:
                left, singular, right = torch.svd_lowrank(centred, rank, niter=1)
                noise = (ridge + (centred - left * singular @ right.t()).square().sum(0)).sqrt()
                basis, singular, _ = torch.linalg.svd(right * singular / noise[:, None], full_matrices=False)
                variances = singular**2
            fit = cls(mean, noise, basis.contiguous(), variances.clamp(min=0) / (1 + variances.clamp(min=0)))
            filled, squares = fit.fill(rows)
            weights = ((_DF + width) / (_DF + width * squares)).unsqueeze(1)
        return fit

    def fill(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The rows with each gap at its likeliest value, and their squared Mahalanobis distances for each cell."""
        missing, point = rows.isnan(), ((rows - self.mean) / self.noise).nan_to_num(0.0)
        if (gappy := missing.any(1)).any():
            point[gappy] = self._descend(point[gappy], missing[gappy])
        squares = (point * self._precision(point)).sum(1).clamp(min=0) / (~missing).sum(1).clamp(min=1)
        return point * self.noise + self.mean, squares

    def _precision(self, point: Tensor) -> Tensor:
        return point - (point @ self.basis * self.shrink) @ self.basis.t()

    def _descend(self, point: Tensor, free: Tensor) -> Tensor:
        """Conjugate gradients, for all rows at once, where a direct solve would need a matrix for each."""
        direction = residual = -self._precision(point) * free
        size = residual.square().sum(1, keepdim=True)
        done = 1e-20 * size
        for _ in range(_FILL_STEPS):
            pushed = self._precision(direction) * free
            step = torch.where(size > done, size / (direction * pushed).sum(1, keepdim=True), 0.0)
            point, residual, before = point + step * direction, residual - step * pushed, size
            size = residual.square().sum(1, keepdim=True)
            direction = residual + (size / before).nan_to_num(0.0) * direction
        return point


class Clusters(NamedTuple):
    """Centres that stand for the training rows, which a run does not keep. Each is a mean of several unlike rows."""

    centres: Tensor
    shares: Tensor
    spreads: Tensor  # The mean squared distance of a cluster's rows from its centre.

    @classmethod
    def fit(cls, rows: Tensor, units: Tensor) -> "Clusters":
        from scipy.cluster.vq import kmeans2

        kinds = torch.from_numpy(np.unique(rows.numpy().round(9), return_inverse=True, axis=0)[1].ravel())
        count = min(_CLUSTERS, len(units.unique()) // 10, (int(kinds.max()) + 1) // 5)
        starts = rows[torch.randperm(len(rows), device="cpu")[: max(1, count)]]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "One of the clusters is empty")
            centres, labels = map(torch.from_numpy, kmeans2(rows.numpy(), starts.numpy(), minit="matrix"))
        sizes = torch.bincount(labels, minlength=len(centres))
        spreads = torch.bincount(labels, (rows - centres[labels]).square().sum(1), len(centres)) / sizes
        members = (
            torch.stack([labels, each]).unique(dim=1)[0].bincount(minlength=len(sizes)) for each in (units, kinds)
        )
        if not (kept := torch.minimum(*members) >= _MIN_CLUSTER).any():
            return cls(rows.mean(0, keepdim=True), rows.new_ones(1), rows.var(0, correction=0).sum(0, keepdim=True))
        return cls(centres[kept], sizes[kept].double() / sizes[kept].sum(), spreads[kept])

    def log_distance(self, rows: Tensor) -> Tensor:
        """The expected log distance to the nearest of `_NEIGHBOURS` random rows."""
        squares, order = (torch.cdist(rows, self.centres).square() + self.spreads).sort(1)
        none_nearer = (1 - self.shares[order].cumsum(1)).clamp(min=0) ** _NEIGHBOURS
        chances = -none_nearer.diff(prepend=torch.ones_like(none_nearer[:, :1]))
        return (chances * (squares / rows.size(1) + _FLOOR).log()).sum(1) / 2


class Distances(NamedTuple):
    """Both distances, as one score. It takes rows in the user's units, as float64 on the CPU."""

    standardiser: Standardiser
    whole: RobustFit
    clusters: Clusters
    usual: Tensor  # The median and the interquartile range of the training rows' sums.

    @classmethod
    def fit(cls, rows: Tensor, units: Tensor, levels: dict[int, int]) -> "Distances":
        """`units` has a code for each row's unit, and `levels` the number of levels in each category's column."""
        limited = rows.clamp(*limits(rows, units))
        limited[:, list(levels)] = rows[:, list(levels)]
        rows = limited
        standardiser = Standardiser.fit(rows, levels)
        whole = RobustFit.fit(standard := standardiser(rows))
        unscaled = cls(standardiser, whole, Clusters.fit(whole.fill(standard)[0], units), rows)
        return unscaled._replace(usual=usual(unscaled.terms(rows).sum(1)))

    def terms(self, rows: Tensor) -> Tensor:
        """The log distance under the robust fit, beside the log distance to near rows."""
        filled, squares = self.whole.fill(self.standardiser(rows))
        return torch.stack([(squares + _FLOOR).log() / 2, self.clusters.log_distance(filled)], 1)

    def score(self, rows: Tensor) -> Tensor:
        """Interquartile ranges above the training rows' median. A row with no observed cell scores 0."""
        return ((self.terms(rows).sum(1) - self.usual[0]) / self.usual[1]).masked_fill(rows.isnan().all(1), 0.0)

    def tensors(self) -> dict[str, Tensor]:
        parts = self.standardiser._asdict() | self.whole._asdict() | self.clusters._asdict() | {"usual": self.usual}
        return {f"detector.{name}": tensor for name, tensor in parts.items()}

    @classmethod
    def from_tensors(cls, saved: dict[str, Tensor]) -> "Distances":
        def part(kind: type) -> list[Tensor]:
            return [saved[f"detector.{name}"] for name in kind._fields]  # type: ignore[attr-defined]

        parts = Standardiser(*part(Standardiser)), RobustFit(*part(RobustFit)), Clusters(*part(Clusters))
        return cls(*parts, saved["detector.usual"])


def limits(rows: Tensor, units: Tensor) -> tuple[Tensor, Tensor]:
    """Bounds on each column that give away no extreme which fewer than three units hold.

    Each is the third unit's extreme. Unless three units share that value, it is moved inward to two digits.
    """
    _, owners = units.unique(return_inverse=True)
    median, bounds = rows.nanmedian(0).values.nan_to_num(0.0), []
    for side in (-1, 1):
        outward = (side * rows).nan_to_num(-math.inf)
        farthest = rows.new_full((int(owners.max()) + 1, rows.size(1)), -math.inf)
        farthest.scatter_reduce_(0, owners[:, None].expand_as(rows), outward, "amax")
        third = farthest.topk(min(_MIN_UNITS, len(farthest)), 0).values[-1].maximum(side * median)
        digit = 10 ** ((third - side * median).clamp(min=1e-300).log10().floor() - 1)
        rounded = ((third / digit).floor() * digit).minimum(third).maximum(side * median)
        bounds.append(side * torch.where((farthest == third).sum(0) >= _MIN_UNITS, third, rounded))
    return bounds[0], bounds[1]


def usual(values: Tensor) -> Tensor:
    """The median and the interquartile range. A table of mostly identical rows has no range of its own."""
    low, median, high = values.nanquantile(values.new_tensor([0.25, 0.5, 0.75]), 0)
    return torch.stack([median, (high - low).clamp(min=_MIN_SPREAD)])

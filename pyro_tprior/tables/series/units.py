"""The scale on which each column of a series is followed."""

from dataclasses import dataclass, fields

import numpy as np

from ..kinds.margin import decimals_of

_LUMPY_SHARE, _RARE_ZEROS, _CEILING_SHARE, _CEILING_ROWS = 0.2, 0.03, 0.02, 10
_LUMPY_PLAIN_SHARE, _RESTING, _FEW_VALUES = 0.45, 0.8, 5
_MAX_LOG, _LOG_BONUS = 300.0, 0.08


@dataclass(frozen=True)
class Units:
    """Each field has an entry for each column, and the methods take arrays that end in the columns.

    A column that is never negative is followed as asinh(value / knee), which is a logarithm that allows zero.
    One whose moves do not grow with its level gets a high knee, below which the map is straight.
    """

    knee: np.ndarray  # 0 for a column that is followed as it is.
    center: np.ndarray
    step: np.ndarray  # 0 unless the values are rounded.
    low: np.ndarray
    high: np.ndarray
    is_lumpy: np.ndarray  # So many rows share a value that no shift or scaling suits the column.
    skips_zero: np.ndarray  # A zero means a holiday, and says nothing of the days after it.

    @classmethod
    def fit(cls, values: np.ndarray, lags: np.ndarray) -> "Units":
        facts = (
            np.array([_facts(column[~np.isnan(column)], lags) for column in values.T]).reshape(-1, len(fields(cls))).T
        )
        return cls(*facts[:5], *facts[5:].astype(bool))

    def part(self, columns: np.ndarray | list[int]) -> "Units":
        return Units(*(each[columns] for each in vars(self).values()))

    def warp(self, values: np.ndarray) -> np.ndarray:
        return np.where(self.knee > 0, np.arcsinh(values / np.where(self.knee > 0, self.knee, 1)), values) - self.center

    def unwarp(self, warped: np.ndarray) -> np.ndarray:
        """Values on the column's steps."""
        warped = warped + self.center
        values = np.where(self.knee > 0, self.knee * np.sinh(warped.clip(-_MAX_LOG, _MAX_LOG)), warped)
        per_unit = (1 / np.where(self.step > 0, self.step, 1)).round()
        return np.where(self.step > 0, (values * per_unit).round() / per_unit, values) + 0.0

    def slope(self, warped: np.ndarray) -> np.ndarray:
        """How fast the value rises with the warped one."""
        return np.where(self.knee > 0, self.knee * np.cosh((warped + self.center).clip(-_MAX_LOG, _MAX_LOG)), 1.0)

    def followed(self, values: np.ndarray) -> np.ndarray:
        """What the filter reads."""
        is_zero = np.pad(values == 0, ((2, 0), (0, 0)))
        has_stopped = (self.knee > 0) & is_zero[:-2] & is_zero[1:-1]  # A third zero of a count is no holiday.
        return np.where(np.logical_and(self.skips_zero, is_zero[2:] & ~has_stopped), np.nan, self.warp(values))

    def limits(self, values: np.ndarray) -> np.ndarray:
        """Each row's `low` and `high`. A limit falls once the rows before have passed it twice running."""
        passed = np.pad(np.stack([values < self.low, values > self.high]), ((0, 0), (2, 0), (0, 0)))
        passed = np.logical_or.accumulate(passed[:, 1:-1] & passed[:, :-2], 1)
        low = np.where(np.logical_or.accumulate(passed[0] & np.pad(values < 0, ((1, 0), (0, 0)))[:-1]), -1e300, 0.0)
        return np.stack([np.where(passed[0], low, self.low), np.where(passed[1], 1e300, self.high)])


def _facts(cells: np.ndarray, lags: np.ndarray) -> tuple[float, ...]:
    """A column's entries of `Units`. None of them is a value that only a few rows hold."""
    step = 0.0 if (decimals := decimals_of(cells)) is None else 10.0**-decimals
    distinct, counts = np.unique(cells, return_counts=True)
    is_lumpy, zeros, knee, low = _is_lumpy(cells, distinct, counts / len(cells)), (cells == 0).mean(), 0.0, -1e300
    if distinct[0] >= 0:
        small = np.quantile(cells[cells > 0], 0.5 if is_lumpy else 0.1)
        knee = max(2 * step, 2 ** np.floor(np.log2(small)) * (1 if is_lumpy or zeros else 1e-3))
        low = 0.0 if zeros else step or knee / 1e3
        if not is_lumpy:
            knees = [knee, *(2 ** np.ceil(np.log2(np.quantile(cells, 0.9))) * np.array([0.25, 1024]))]
            knee = knees[np.argmin([_loss(cells, each, lags) - _LOG_BONUS * (each == knee) for each in knees])]
    high = distinct[-1] if counts[-1] >= max(_CEILING_ROWS, _CEILING_SHARE * len(cells)) else 1e300
    warped = np.arcsinh(cells / knee) if knee else cells
    warped = warped.clip(*np.quantile(warped, [0.01, 0.99]))
    persists = np.abs(np.diff(warped)).mean() < np.abs(warped - np.median(warped)).mean()
    high = 1e300 if persists and _visits(cells == high) < _CEILING_ROWS else high  # It only rested there.
    skips_zero = not is_lumpy and (zeros < _RARE_ZEROS if knee else not persists)
    return knee, warped.mean(), step, low, high, is_lumpy, skips_zero


def _is_lumpy(cells: np.ndarray, distinct: np.ndarray, shares: np.ndarray) -> bool:
    """Counts, returns with idle days, and a rate that rests on a value can still be shifted and scaled."""
    common = distinct[shares.argmax()]
    if common != 0 and len(distinct) > _FEW_VALUES and np.mean(np.diff(cells) == 0) > max(_RESTING, shares.max() + 0.2):
        return False
    is_plain = (cells % 1 == 0).all() or distinct[0] < common == 0 < distinct[-1]
    return bool(shares.max() > (_LUMPY_PLAIN_SHARE if is_plain and len(distinct) > _FEW_VALUES else _LUMPY_SHARE))


def _loss(cells: np.ndarray, knee: float, lags: np.ndarray) -> float:
    """Minus the log density of a plain autoregression with this knee, but for a constant."""
    warped, lags = np.arcsinh(cells / knee), np.append(1, lags[3 * lags < len(cells)])
    start, errors = lags.max(), np.ones(1)
    terms = np.stack([np.ones(len(cells) - start), *(warped[start - lag : -lag] for lag in lags)], 1)
    for _ in range(4):
        roots = np.maximum(errors, np.median(errors) + 1e-300)[:, None] ** -0.5
        errors = np.abs(warped[start:] - terms @ np.linalg.lstsq(terms * roots, warped[start:] * roots[:, 0], None)[0])
    typical = errors.clip(max=np.quantile(errors, 0.98)).mean()
    return np.log(typical + 1e-300) + np.log(np.hypot(cells[start:], knee)).mean()


def _visits(flags: np.ndarray) -> int:
    return int((np.diff(flags.astype(int), prepend=0) > 0).sum())

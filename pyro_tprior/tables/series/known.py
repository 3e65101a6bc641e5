"""What is known of a row in advance: where it stands in the day, the week and the year, and its inputs."""

from dataclasses import dataclass

import numpy as np

from ...data import Dataset
from .timetable import DAY, WEEK, YEAR, spacing

_PLAIN_PERIODS = (4, 5, 7, 12, 24, 168)  # In rows, where the times are plain numbers.
_MAX_WAVES, _YEAR_WAVES, _MIN_CYCLES, _MAX_SEASON = 84, 6, 3, 2016
_MAX_LEVELS, _MAX_INPUT_TERMS, _INPUT_REACH = 24, 100, 20.0


@dataclass(frozen=True)
class Known:
    """The terms of a regression. Each rhythm is a sine and a cosine for each of its frequencies."""

    rhythms: list[list[float]]
    numbers: list[list[float]]  # Each numeric input's column, center and spread.
    levels: list[list[int]]  # The column and the code of each common level of an input.

    @classmethod
    def candidates(cls, rows: Dataset, clock: np.ndarray, is_date: bool) -> "Known":
        step, rhythms = spacing(clock), []
        for period in periods(clock, is_date):
            most = min(_YEAR_WAVES if period == YEAR else _MAX_WAVES, int(period / step / 2 + 0.1))
            # A long rhythm comes in bands, so that a smooth one does not pay for every ripple.
            bands = np.split(np.arange(1, most + 1) / period, [2, 6] if period == YEAR else [6, 24])
            rhythms += [band.tolist() for band in bands if len(band)]
        numbers, levels = [], []
        for index in rows.inputs:
            cells = (cells := rows.values[:, index])[~np.isnan(cells)]
            if (rows.columns or [])[index] in rows.levels:
                common = np.argsort(-np.bincount(cells.astype(int)), kind="stable")[1 : _MAX_LEVELS + 1]
                levels += [[index, code] for code in common.tolist()]
            elif len(cells) and (spread := (cells := cells.clip(*np.quantile(cells, [0.01, 0.99]))).std()):
                numbers.append([index, float(cells.mean()), float(spread)])
        return cls(rhythms, numbers[:_MAX_INPUT_TERMS], levels[:_MAX_INPUT_TERMS])

    @property
    def groups(self) -> np.ndarray:
        """For each term, the group with which it is taken or left. The rhythms come first."""
        waves = [2 * len(each) for each in self.rhythms] + [1] * 2 * (len(self.numbers) + len(self.levels))
        return np.repeat(np.arange(len(waves)), waves)

    def terms(self, values: np.ndarray, clock: np.ndarray) -> np.ndarray:
        """An input may also act a row later."""
        angles = [2 * np.pi * (clock[:, None] * each % 1) for each in self.rhythms]
        inputs = [(values[:, int(index)] - center) / spread for index, center, spread in self.numbers]
        inputs += [values[:, index] == code for index, code in self.levels]
        now = np.nan_to_num(np.array(inputs, float).reshape(-1, len(clock)).T).clip(-_INPUT_REACH, _INPUT_REACH)
        return np.concatenate(
            [*(wave(each) for each in angles for wave in (np.sin, np.cos)), now, np.r_[now[:1], now[:-1]]], 1
        )


def periods(clock: np.ndarray, is_date: bool) -> list[float]:
    """Those that a rhythm may have, and that the series has gone through a few times."""
    usual = (DAY, WEEK, YEAR) if is_date else spacing(clock) * np.array(_PLAIN_PERIODS)
    return [period for period in usual if _MIN_CYCLES * period <= clock[-1] - clock[0]]


def seasons(clock: np.ndarray, is_date: bool) -> list[int]:
    """The usual number of rows in each period. The same day of last year is no guide, as its weekday was another."""
    step = spacing(clock)
    steady = (period for period in periods(clock, is_date) if period != YEAR or step >= WEEK)
    counts = (int(np.median(np.arange(len(clock)) - clock.searchsorted(clock - each - step / 2))) for each in steady)
    return sorted({count for count in counts if 2 < count <= _MAX_SEASON})

"""The recursion that gives each row's level and scale from the rows before it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .units import Units

_HALF_LIVES = np.array([1.5, 5, 20, 80, 320])
_RATES = 1 - 0.5 ** (1 / _HALF_LIVES)
_LEVEL_RATES, _SIZE_RATES = np.r_[1, _RATES][:, None], np.tile(_RATES, 2)[:, None]
_SIZE_SIDES = np.repeat([0.0, 1.0], len(_RATES))[:, None]
MEANS, SIZES = len(_LEVEL_RATES), len(_SIZE_RATES)
MAX_SHOCK = 8.0  # In scales. A larger error moves the volatility no further.
_ROUNDING = 0.3  # The scale of what rounding hides, in steps.


class State(NamedTuple):
    """What the filter remembers. Each part ends in the columns, and may begin with a dimension of paths."""

    means: np.ndarray  # The last value, and then running means.
    recent: tuple[np.ndarray, ...]  # The latest rows, from the last one back.
    sizes: np.ndarray  # Running means of the errors' sizes, and then of twice their negative parts.
    shocks: np.ndarray  # The last errors, in scales.
    doubt: np.ndarray  # The variance that gaps have added, over that of one step.
    wild_side: np.ndarray  # 1 or −1 if the last value was wild, and else 0.
    age: np.ndarray  # Rows since the first value.


class Outlook(NamedTuple):
    """What the filter expects of a row. A scale is a mean absolute error."""

    level: np.ndarray
    scale: np.ndarray
    calm: np.ndarray  # The scale that the row would have at the usual volatility.
    shift: np.ndarray  # The part of the level that was known in advance, which the state leaves out.
    lift: np.ndarray  # How far the level lies above its slowest running mean.


@dataclass(frozen=True)
class Filter:
    """A row's level is linear in earlier levels and the last shocks, and its scale in the sizes of earlier errors."""

    units: Units
    lags: np.ndarray  # How many rows back the values lie that follow the means among the levels.
    by_level: np.ndarray  # (levels, columns)
    by_shock: np.ndarray  # (leading columns, columns), or empty.
    drift: np.ndarray
    by_size: np.ndarray  # The weights of a column's own sizes, of all volatile columns' mean sizes, and of 1.
    is_volatile: np.ndarray
    spread: np.ndarray  # The usual scale.
    first_doubt: np.ndarray  # That of a row with no past.
    wild: np.ndarray  # In scales. An error past it is a bad tick, unless the next one confirms it.

    def start(self) -> State:
        zeros = np.zeros(width := len(self.spread))
        return State(np.zeros((MEANS, width)), (), np.ones((SIZES, width)), zeros, self.first_doubt, zeros, zeros)

    def levels(self, state: State) -> np.ndarray:
        """The means and the lagged values. The last value stands in for one from before the column began."""
        if not len(self.lags):
            return state.means
        last = state.means[..., 0, :]
        lagged = [
            np.where(state.age >= lag, state.recent[lag - 1], last) if lag <= len(state.recent) else last
            for lag in self.lags
        ]
        return np.concatenate([state.means, np.stack(lagged, -2)], -2)

    def unforeseen(self, terms: np.ndarray, column: int) -> np.ndarray:
        """What is left of these terms, one row for each time, after a column's level has followed them."""
        from scipy.signal import lfilter

        left, start = terms.copy(), terms[:1]
        for place in np.flatnonzero(self.by_level[:, column]) if terms.size else ():
            rate, lag = (_LEVEL_RATES[place, 0], 1) if place < MEANS else (1.0, self.lags[place - MEANS])
            means = np.r_[np.zeros((lag, terms.shape[1])), lfilter([rate], [1, rate - 1], terms - start, 0)]
            left -= self.by_level[place, column] * (start + means[: len(terms)])
        return left

    def run(self, followed: np.ndarray, shifts: np.ndarray, gains: np.ndarray) -> Iterator[tuple[State, Outlook]]:
        """What is remembered and expected before each row. `shifts` and `gains` come from what is known in advance."""
        state = self.start()
        for row, shift, gain in zip(followed, shifts, gains):
            yield state, (outlook := self.expect(state, shift, gain))
            state = self.update(state, outlook, row)

    def expect(self, state: State, shift: np.ndarray, gain: np.ndarray) -> Outlook:
        level = (self.by_level * self.levels(state)).sum(-2) + (self.drift + shift)
        if self.by_shock.size:
            level = level + state.shocks @ self.by_shock
        common = self.by_size[SIZES:-1] @ state.sizes @ self.is_volatile / max(1, np.count_nonzero(self.is_volatile))
        volatility = self.by_size[:SIZES] @ state.sizes + (common[..., None] + self.by_size[-1])
        calm = self.spread * gain * np.sqrt(1 + state.doubt)
        rounding = _ROUNDING * self.units.step / self.units.slope(level)
        return Outlook(
            level,
            np.maximum(calm * np.where(self.is_volatile, volatility, 1.0), rounding),
            calm,
            shift,
            level - shift - state.means[..., -1, :],
        )

    def update(self, state: State, outlook: Outlook, row: np.ndarray) -> State:
        """A gap or a bad tick is replaced by what was expected of it."""
        seen = row == row
        errors = np.where(seen, row - outlook.level, 0.0) / outlook.scale
        side = np.sign(errors) * ((np.abs(errors) > self.wild) & (state.age > 0))
        trusted = seen & ((side == 0) | (side == state.wild_side))
        shocks = np.minimum(np.maximum(errors, -MAX_SHOCK), MAX_SHOCK)
        size = (shocks * outlook.scale / outlook.calm)[..., None, :]
        sizes = state.sizes + seen[..., None, :] * _SIZE_RATES * (np.abs(size) - _SIZE_SIDES * size - state.sizes)
        age = state.age + (trusted | (state.age > 0))
        rates = np.maximum(_LEVEL_RATES, 1 / np.maximum(age, 1)[..., None, :]) * (age > 0)[..., None, :]
        row = np.where(trusted, row, outlook.level) - outlook.shift
        means, recent = state.means + rates * (row[..., None, :] - state.means), (row, *state.recent)
        doubt = ~trusted * (state.doubt + 1) * self.first_doubt / (self.first_doubt + 1)
        return State(
            means, recent[: self.lags.max(initial=0)], sizes, shocks, doubt, np.where(seen, side, state.wild_side), age
        )

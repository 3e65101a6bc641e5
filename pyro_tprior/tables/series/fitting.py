"""Fits the dynamics to a series' training rows. Each part is kept only where it clearly pays."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ...data import Dataset
from ...data.dataset import held_out_rows
from .common_move import CommonMove
from .correlations import Correlations
from .dynamics import Dynamics
from .filter import MAX_SHOCK, MEANS, SIZES, Filter, Outlook
from .known import Known, seasons
from .past import Past
from .regression import select
from .series import MIN_HISTORY, Series
from .timetable import Timetable
from .units import Units

MIN_ROWS = 50
_FIT_ROWS, _FIT_CELLS, _MIN_CELLS = 20_000, 2**19, 30
_MAX_JOINT_COLUMNS = 100  # A wider series is followed column by column, since its covariance costs their cube.
_PERSISTS = 0.9
_WILD, _OTHER_WILDS = 12.0, (4.0, 30.0)
_MIN_GAIN, _MIN_OWN_GAIN = 12.0, 3.0  # In nats: of all the columns, and of each.
_FALSE_ALARMS, _STICKY_LEVELS = 5e-5, 8


class _Pass(NamedTuple):
    """What the filter remembered and expected before each row, and each cell's error."""

    levels: np.ndarray
    sizes: np.ndarray
    shocks: np.ndarray
    outlook: Outlook
    errors: np.ndarray


def fit(series: Series, time: str, validation: float) -> Dynamics:
    """The held-out rows have no say. Of a long series, the latest training rows are used."""
    end = len(series.rows) - held_out_rows(len(series.rows), validation)
    count = min(_FIT_ROWS, max(500, _FIT_CELLS // series.rows.values.shape[1]))
    rows, clock = series.rows.subset(np.arange(end)[-count:]), series.clock[:end][-count:]
    _check_in_time(series, rows, end)
    targets = np.setdiff1d(np.flatnonzero((~np.isnan(rows.values)).sum(0) >= _MIN_CELLS), rows.inputs)
    is_category = np.isin(rows.columns or [], list(rows.levels))[targets]
    columns = np.array([index for index in targets[~is_category] if np.nanstd(rows.values[:, index])], int)
    sticky = np.array([index for index in targets[is_category] if _is_sticky(rows.values[:, index])], int)
    known = Known.candidates(rows, clock, is_date := series.times.clock is not None)
    lags = np.array([2, *(season + more for season in seasons(clock, is_date) for more in (0, 1))])
    settled: dict[str, Any] = {"time": time, "timetable": Timetable.fit(clock, is_date, series.times.facts.get("zone"))}
    settled |= {"last_time": float(series.instants[-1]), "columns": columns, "sticky": sticky, "known": known}
    fits = [_Fit(rows, clock, settled, lags, as_one=False)]
    if fits[0].is_joint:
        fits.append(_Fit(rows, clock, settled, lags, as_one=True))
    past = Past(dynamics := min(fits, key=lambda each: each.loss).finish(), rows, clock)
    residuals, running = past.view().rows.values[:, past.columns], dynamics.correlations
    move = CommonMove.fit(running.usual, residuals) if running else None
    return replace(dynamics, common_move=move, highest=past.outlook.level[:, dynamics.lumpy].max(0).round(1))


def _check_in_time(series: Series, fitted: Dataset, end: int) -> None:
    early, late = ((~np.isnan(each)).sum(0) for each in (fitted.values, series.rows.values[end:]))
    for index in np.setdiff1d(np.flatnonzero((early < _MIN_CELLS) & (late > early + MIN_HISTORY)), fitted.inputs)[:1]:
        raise ValueError(
            f"column {fitted.column_name(index)} begins too late to be followed: only {early[index]} of its cells lie "
            "before the last rows, which are held out. Exclude it, or lower --validation"
        )


class _Fit:
    """The level and the scale are fitted in turn, since each needs the other's errors.

    Columns that are nearly collinear, such as yields, lose that if each gets a level and a scale of its own. Taken
    `as_one`, they share a volatility, and the correlations do the rest.
    """

    def __init__(
        self, rows: Dataset, clock: np.ndarray, settled: dict[str, Any], lags: np.ndarray, as_one: bool
    ) -> None:
        columns, known = settled["columns"], settled["known"]
        self.values, self.clock, self.as_one, width = rows.values.astype(float), clock, as_one, len(columns)
        self.units = Units.fit(self.values[:, columns], lags)
        self.followed, self.terms = self.units.followed(self.values[:, columns]), known.terms(self.values, clock)
        self.overall, nothing, zeros = _typical(self.followed), np.empty(0, int), np.zeros(width)
        weights = np.zeros((MEANS + len(lags), width)), np.zeros((0, width)), zeros, np.zeros(2 * SIZES + 1)
        weights[0][0] = 1  # At first the level is the last value, so that a trend is not taken for a rhythm.
        follower = Filter(self.units, lags, *weights, zeros > 0, self.overall, zeros, zeros + _OTHER_WILDS[-1])
        shifts = np.zeros((self.terms.shape[1], width))
        gains = np.r_[[zeros + 1], shifts]
        self.dynamics = Dynamics(
            **settled, scaled=nothing, lumpy=nothing, filter=follower, shifts=shifts, gains=gains, correlations=None
        )
        for is_last in (False, True) if width else ():
            last = self._pass()
            if not as_one and self._fit_shifts(last):
                last = self._pass()
            self._fit_levels(last, is_last and width <= _MAX_JOINT_COLUMNS)
            self._fit_scales(self._pass_with_best_wild() if is_last else self._pass())
        self.is_joint, self.loss = 1 < np.count_nonzero(~self.units.is_lumpy) <= _MAX_JOINT_COLUMNS, 0.0
        if self.is_joint:
            self._fit_correlations(self._pass())

    def finish(self) -> Dynamics:
        own, follower, is_smooth = self.dynamics, self.dynamics.filter, ~self.units.is_lumpy
        used = np.isin(own.known.groups, own.known.groups[own.shifts.any(1) | own.gains[1:].any(1)])
        is_rhythm = own.known.groups < len(own.known.rhythms)
        parts = follower.by_level, follower.by_shock, own.shifts[is_rhythm], own.gains[1:][is_rhythm]
        follows = follower.is_volatile | np.concatenate(parts).any(0) | (is_smooth & own.shifts.any(0))
        scaled = np.flatnonzero(is_smooth & (follows | bool(own.correlations)))
        correlations = own.correlations and own.correlations.stretched_to(self.shocks)
        own = replace(own, scaled=scaled, correlations=correlations)
        rhythms = [each for group, each in enumerate(own.known.rhythms) if group in own.known.groups[used]]
        kept, known = used | ~is_rhythm, replace(own.known, rhythms=rhythms)
        lumpy = np.flatnonzero(follows & ~is_smooth)
        needed = follower.by_level.any(1) | (np.arange(len(follower.by_level)) < MEANS)
        own = replace(
            own, filter=replace(follower, lags=follower.lags[needed[MEANS:]], by_level=follower.by_level[needed])
        )
        return replace(own, lumpy=lumpy, known=known, shifts=own.shifts[kept], gains=own.gains[np.append(True, kept)])

    def _fit_correlations(self, last: _Pass) -> None:
        errors, scales = (each[:, ~self.units.is_lumpy] for each in (last.errors, last.outlook.scale))
        self.shocks = (errors / scales).clip(-MAX_SHOCK, MAX_SHOCK)
        correlations, loss = Correlations.fit(self.shocks)
        log_scales = np.log(scales) * ~np.isnan(errors)
        self.loss = loss + log_scales[-Correlations.rows_fitted(errors.shape[1]) :].sum(1).mean()
        self.dynamics = replace(self.dynamics, correlations=correlations)

    def _change(self, **parts: Any) -> None:
        self.dynamics = replace(self.dynamics, filter=replace(self.dynamics.filter, **parts))

    def _pass(self) -> _Pass:
        follower = self.dynamics.filter
        steps = follower.run(self.followed, *self.dynamics.in_advance(self.values, self.clock))
        rows = ((follower.levels(state), state.sizes, state.shocks, state.age, *outlook) for state, outlook in steps)
        levels, sizes, shocks, ages, *parts = map(np.array, zip(*rows))
        outlook = Outlook(*parts)
        return _Pass(levels, sizes, shocks, outlook, np.where(ages > 0, self.followed - outlook.level, np.nan))

    def _pass_with_best_wild(self) -> _Pass:
        """A flood stays for days and a holiday does not, so each column shows how large an error to believe."""
        losses, wilds = [], np.array([_WILD, *_OTHER_WILDS])
        for wild in wilds if self.dynamics.filter.by_level.any() else wilds[:1]:
            self._change(wild=np.full(self.followed.shape[1], wild))
            *_, outlook, errors = self._pass()
            losses.append(np.nansum(np.log(outlook.scale) + 2 * np.log1p((errors / outlook.scale) ** 2 / 3), 0))
        losses[0] -= _MIN_OWN_GAIN
        self._change(wild=wilds[np.argmin(losses, 0)])
        return self._pass()

    def _fit_shifts(self, last: _Pass) -> bool:
        """Fit what rhythms and inputs add to the level. False if that was nothing, and still is."""
        own, shifts = self.dynamics, self.dynamics.shifts.copy()
        for index, robust in enumerate(~self.units.is_lumpy):
            terms = own.filter.unforeseen(self.terms, index)
            target = last.errors[:, index] + terms @ shifts[:, index]
            weights = select(terms, own.known.groups, target, last.outlook.scale[:, index], robust, rare=True)
            shifts[:, index] = weights[1:]
        self.dynamics = replace(own, shifts=shifts)
        return bool(shifts.any() or own.shifts.any())

    def _fit_levels(self, last: _Pass, crosses: bool) -> None:
        """A column starts from its last value if that is the better guess, and else from its center."""
        width, values = self.followed.shape[1], last.errors + last.outlook.level - last.outlook.shift
        by_level, by_shock = np.zeros_like(self.dynamics.filter.by_level), np.zeros((width * crosses, width))
        overall, each = _typical(values - np.nanmedian(values, 0)), np.eye(len(by_level))
        changes = each[MEANS + 1 :: 2] - each[MEANS + 2 :: 2]  # The step that the column took a season ago.
        drift, errors = np.empty(width), np.empty_like(values)
        for index, persists in enumerate(_typical(values - last.levels[:, 0]) < _PERSISTS * overall):
            levels, start = last.levels[..., index], each[0] * persists
            moves = np.r_[each - start, [-start], changes]
            others = last.shocks[:, : len(by_shock)] * (np.arange(len(by_shock)) != index)
            terms, target = np.c_[levels @ moves.T, others] * (not self.as_one), values[:, index] - levels @ start
            scale, robust = last.outlook.scale[:, index], not self.units.is_lumpy[index]
            weights = select(terms, np.arange(terms.shape[1]), target, scale, robust, (MEANS + 1) * persists)
            (drift[index],), own, by_shock[:, index] = np.split(weights, [1, 1 + len(moves)])
            by_level[:, index], errors[:, index] = start + own @ moves, target - drift[index] - terms @ weights[1:]
        spread = np.maximum(_typical(errors), 1e-6 * self.overall)
        self._change(by_level=by_level, by_shock=by_shock[: width * by_shock.any()], drift=drift, spread=spread)
        self._change(first_doubt=((overall / spread) ** 2 - 1).clip(0) * by_level.any(0))

    def _fit_scales(self, last: _Pass) -> None:
        """Rhythms and inputs get weights for each column. The volatility's weights are shared, as they are noisy."""
        from scipy.optimize import minimize

        scale, calm, before = last.outlook.scale, last.outlook.calm, self.dynamics.filter
        shocks = np.abs(last.errors / scale).clip(max=MAX_SHOCK)
        sizes, chosen = shocks * scale / calm, before.is_volatile if before.is_volatile.any() else slice(None)
        common = np.broadcast_to(last.sizes[..., chosen].mean(2, keepdims=True), last.sizes.shape)
        terms = np.concatenate([last.sizes, common, np.ones_like(common[:, :1])], 1).transpose(0, 2, 1)
        seen = ~np.isnan(sizes) & (before.is_volatile | ~before.is_volatile.any())
        rows, observed = terms[seen], sizes[seen]

        def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
            fitted = rows @ weights
            return (observed / fitted + np.log(fitted)).mean(), ((fitted - observed) / fitted**2) @ rows / len(rows)

        bounds = [(0.0, 1.0 - self.as_one)] * SIZES + [(0.0, 1.0)] * SIZES + [(0.01, 2.0)]
        by_size = minimize(loss, np.full(len(bounds), 1 / len(bounds)), jac=True, bounds=bounds).x
        volatility, fixed = terms @ by_size, np.nanmean(sizes, 0).clip(1e-9)
        gains = np.nansum(sizes / fixed + np.log(fixed) - sizes / volatility - np.log(volatility), 0)
        is_volatile = ((gains > 0) | self.as_one) & (gains.clip(0).sum() > _MIN_GAIN + len(gains))
        self._change(by_size=by_size, is_volatile=is_volatile)
        if not (self.as_one or self.dynamics.gains[1:].any()):
            ratios = sizes / np.where(is_volatile, volatility, fixed)
            ones, groups = np.ones(len(ratios)), self.dynamics.known.groups
            found = np.stack([select(self.terms, groups, each, ones, False) for each in ratios.T], 1)
            self.dynamics = replace(self.dynamics, gains=np.where(found[1:].any(0), found, self.dynamics.gains))


def _typical(errors: np.ndarray) -> np.ndarray:
    """Each column's mean size, with the largest few pulled in."""
    sizes = np.abs(errors)
    return np.nanmean(np.minimum(sizes, np.nanquantile(sizes, 0.98, 0)), 0) if sizes.size else np.empty(0)


def _is_sticky(codes: np.ndarray) -> bool:
    """Whether a category depends on its last level: by how often it repeats, or among its commonest levels."""
    from scipy.stats import binom, chi2_contingency
    from scipy.stats.contingency import crosstab

    codes = codes[~np.isnan(codes)].astype(int)
    counts = np.bincount(codes)
    repeats = binom.sf((codes[1:] == codes[:-1]).sum() - 1, len(codes) - 1, ((counts / len(codes)) ** 2).sum())
    common = (counts**2 >= 5 * len(codes)).sum()  # So that each pair of them is expected five times.
    ranks = np.argsort(np.argsort(-counts))[codes].clip(max=min(_STICKY_LEVELS, max(0, common - 1)))
    return min(repeats, chi2_contingency(crosstab(ranks[:-1], ranks[1:]).count).pvalue) < _FALSE_ALARMS

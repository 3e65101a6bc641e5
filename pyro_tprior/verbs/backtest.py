"""`backtest`: walks through a series, and holds each day's forecast of a portfolio's tail against what happened."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..data import Dataset, Schema
from ..data.given import column_names, locate_column
from ..data.io.listing import listed
from ..data.io.names import locate
from ..tables.series.correlations import coloured
from ..tables.series.dynamics import Dynamics
from ..tables.series.past import Past
from ..tables.series.series import MIN_HISTORY, Series
from ..training.options import NUMBER, checked
from .model import Model
from .residual_draws import residual_draws

Weights = Mapping[Any, float] | Sequence[float] | None
_WINDOW, _MIN_DAYS, _PRICE_MEMORY = 250, 20, 0.8
_TAIL_DRAWS, _OWN_TAIL_DRAWS, _MAX_DRAWS = 300, 30, 200_000  # Of all days together, and of a day with inputs.


@dataclass
class Backtest:
    """What `Run.backtest` returns. Print it for the tests.

    Attributes:
        table: A DataFrame with a row for each day: the portfolio's `actual` return, the forecast `quantile` of that
            return (the VaR, with a loss negative), and the expected return beyond it, `shortfall`.
        level: The quantile's level. Above one half, a breach is a value above the quantile.
        historical: Each day's quantile by historical simulation, from the 250 days before it.
        times: Each day's time, as a datetime64 on the wall clock or as a plain number.
    """

    table: Any = field(repr=False)
    level: float
    historical: np.ndarray = field(repr=False)
    times: np.ndarray = field(repr=False)

    @property
    def breached(self) -> np.ndarray:
        """For each day, whether the return passed its quantile."""
        return (self.table["actual"] - self.table["quantile"]).to_numpy() * (0.5 - self.level or 1) < 0

    @property
    def days(self) -> int:
        """How many days have a return."""
        return int(self.table["actual"].count())

    @property
    def breaches(self) -> int:
        return int(self.breached.sum())

    @property
    def kupiec(self) -> float:
        """The p-value of Kupiec's (1995) test that breaches are as frequent as promised."""
        due = min(self.level, 1 - self.level)
        counts = np.array([self.breaches, self.days - self.breaches])
        return _likelihood_ratio(counts, self.days * np.array([due, 1 - due]))

    @property
    def christoffersen(self) -> float:
        """The p-value of Christoffersen's (1998) test that a breach does not make one likelier on the next day."""
        flags = self.breached[self.table["actual"].notna()]
        pairs = np.bincount(2 * flags[:-1] + flags[1:], minlength=4).reshape(2, 2)
        return _likelihood_ratio(pairs, np.outer(pairs.sum(1), pairs.sum(0)) / max(1, pairs.sum()))

    @property
    def pinball(self) -> float:
        """The quantile's mean pinball loss. Lower is better."""
        return self._pinball(self.table["quantile"].to_numpy())

    @property
    def historical_pinball(self) -> float:
        """The same, for historical simulation."""
        return self._pinball(self.historical)

    def __str__(self) -> str:
        due, beyond = min(self.level, 1 - self.level), self.table[self.breached]
        shortfall = f"{beyond['shortfall'].mean():.4g} forecast and {beyond['actual'].mean():.4g} actual"
        lines = {
            "Days": f"{self.days:,}, from {' to '.join(self.table.index[[0, -1]].astype(str))}",
            "Breaches": f"{self.breaches} of the {100 * self.level:g}% quantile ({self.breaches / self.days:.2%}), "
            f"where {due * self.days:.1f} were due",
            "Kupiec": f"p = {self.kupiec:.3f} (below 0.05: too many breaches, or too few)",
            "Christoffersen": f"p = {self.christoffersen:.3f} (below 0.05: breaches come in runs)",
            "Shortfall": f"{shortfall}, on the days of a breach" if len(beyond) else "",
            "Pinball loss": f"{self.pinball:.4g}, against {self.historical_pinball:.4g} for historical simulation",
        }
        return "\n".join(f"{title + ':':16}{text}" for title, text in lines.items() if text)

    def __repr__(self) -> str:
        return str(self)

    def _pinball(self, quantiles: np.ndarray) -> float:
        misses = self.table["actual"].to_numpy() - quantiles
        return float(np.nanmean(misses * (self.level - (misses < 0))))


def backtest(
    dynamics: Dynamics, model: Model, data: Dataset, start: Any, weights: Weights, level: float, held_out: int
) -> Backtest:
    """A column that has a gap on some day is left out of that day's portfolio. `held_out` counts validation rows."""
    import pandas as pd

    series, schema = dynamics.series(data), dynamics.users_schema(model.schema)
    past, shares = Past.of(dynamics, series), _shares(schema, weights)
    days = np.arange(_first_day(series, dynamics, start, held_out), len(data))
    seen = ~np.isnan(past.values) & (shares != 0)
    actual = np.where(seen.any(1), np.nan_to_num(past.values) @ shares, np.nan)
    if np.isnan(actual[days]).all():
        raise ValueError("the portfolio has no return on any day of the backtest")
    is_price = (past.errors.units.knee > 0) & (dynamics.filter.by_level[0, dynamics.scaled] > _PRICE_MEMORY)
    if level < 0.5 and len(prices := past.columns[is_price & (shares[past.columns] != 0)]):
        names = listed([column_names(schema)[index] for index in prices])
        warnings.warn(f"the backtest is of the levels of {names}. If those are prices, take returns", stacklevel=3)
    daily = np.where(seen | ~seen.any(1, keepdims=True), shares, 0.0)
    tails = np.array([_tail(draws, level) for draws in _portfolios(model, past, days, daily, min(level, 1 - level))])
    times = series.clock[days]
    times = times if series.times.clock is None else pd.to_datetime(times, unit="s").to_numpy()
    index = pd.Index(times, name=dynamics.time)
    if (frame := data.table.frame) is not None:
        (place,) = locate([dynamics.time], data.table.names)
        index = (frame.index if place is None else pd.Index(frame.iloc[:, place]))[series.order[days]]
    table = pd.DataFrame(np.c_[actual[days], tails], index, ["actual", "quantile", "shortfall"])
    historical = pd.Series(actual).dropna().rolling(_WINDOW, 1).quantile(level).shift().reindex(days)
    return Backtest(table, level, historical.to_numpy(), times)


def _shares(schema: Schema, weights: Weights) -> np.ndarray:
    """A weight for each column. By default the numeric targets share 1 equally."""
    names, shares = column_names(schema), np.zeros(schema.features)
    numbers = [index for index in schema.targets if names[index] not in schema.levels]
    if not hasattr(weights, "items"):
        listing = np.full(len(numbers), 1 / max(1, len(numbers))) if weights is None else np.ravel(weights)
        if len(listing) != len(numbers):
            raise ValueError(f"the portfolio has {len(numbers)} columns, and {len(listing)} weights were given")
        weights = dict(zip((names[index] for index in numbers), listing))
    for name, share in weights.items():  # type: ignore[union-attr]
        if (index := locate_column(name, names, len(names), schema.carried, "be in a portfolio")) not in numbers:
            raise ValueError(f"{name!r} cannot be in a portfolio, because it is a category or an input")
        shares[index] = checked(f"the weight of {name!r}", NUMBER, share)
    if not shares.any():
        raise ValueError("a portfolio needs numeric columns whose weights are not all 0")
    return shares


def _first_day(series: Series, dynamics: Dynamics, start: Any, held_out: int) -> int:
    """By default the first that the run has not seen or, if those are too few, the first that it held out."""
    instants = series.instants
    new = int(instants.searchsorted(dynamics.last_time, "right"))
    unfitted = new - held_out if new and instants[new - 1] == dynamics.last_time else new
    default = max(MIN_HISTORY, new if len(instants) - new >= _MIN_DAYS else unfitted)
    first = default if start is None else int(instants.searchsorted(series.times.parse(start)))
    if first >= len(instants):
        raise ValueError(
            f"{series.rows.name} has no day from {start} on"
            if start is not None
            else f"the run was trained on every day of {series.rows.name}: add later days, or give --start"
        )
    if first < MIN_HISTORY:
        raise ValueError(
            f"the history is too short to start from: {first} row(s) lie before {start}, and it takes {MIN_HISTORY}"
        )
    if first < unfitted:
        warnings.warn(
            f"the run was trained on the first {unfitted - first:,} of these days, which flatters it", stacklevel=4
        )
    return first


def _portfolios(model: Model, past: Past, days: np.ndarray, shares: np.ndarray, tail: float) -> Iterator[np.ndarray]:
    """Draws of each day's return. Without inputs, all days share one set of residuals."""
    has_inputs, draw = bool(model.schema.inputs), residual_draws(model, past)
    count = min(_MAX_DRAWS, round((_OWN_TAIL_DRAWS if has_inputs else _TAIL_DRAWS) / min(tail, 0.01)))
    inputs, drawn = past.view().rows.values if has_inputs else past.values, None
    is_curved = past.errors.units.knee > 0
    curved = past.errors.part(is_curved)
    for day, covariance in past.gap_covariances(days, blank=True):
        if has_inputs or drawn is None:
            drawn = np.nan_to_num(draw(inputs[[day]], count, int(day) * has_inputs))
        # A column of returns is linear in the residuals, so its weight can be applied first.
        root, errors = coloured(np.eye(len(past.columns)), covariance), past.errors.at(day)
        slopes, own = shares[day].copy(), shares[day, past.columns]
        slopes[past.columns] = root @ (own * ~is_curved * errors.scale)
        totals = drawn @ slopes + (own * ~is_curved) @ (errors.level + errors.units.center)
        if is_curved.any():
            totals += curved.at(day).decode(drawn[:, past.columns] @ root[:, is_curved]) @ own[is_curved]
        yield totals


def _tail(draws: np.ndarray, level: float) -> tuple[float, float]:
    side, count = 1 if level <= 0.5 else -1, round(min(level, 1 - level) * len(draws))
    worst = np.partition(side * draws, count)[: count + 1]
    return side * worst[-1], side * worst.mean()


def _likelihood_ratio(counts: np.ndarray, expected: np.ndarray) -> float:
    from scipy.special import rel_entr
    from scipy.stats import chi2

    return float(chi2.sf(2 * rel_entr(counts, expected).sum(), 1))

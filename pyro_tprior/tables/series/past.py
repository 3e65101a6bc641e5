"""A series as the VAE sees it: what is left of each row once its past has had its say."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...data import Dataset
from ...data.dataset import Split, held_out_rows
from .correlations import Given
from .dynamics import Dynamics
from .errors import Errors
from .filter import MAX_SHOCK, Outlook
from .series import Series

_LARGEST_ERROR = 1e100


@dataclass
class Residuals(Dataset):
    """Rows in time order, of which the last are held out."""

    source_digest: str = ""

    def split(self, share: float, seed: int, by_unit: bool = True) -> Split:
        rows = np.sort(super().split(0, seed, by_unit=False).training)
        parts = np.split(rows, [len(rows) - held_out_rows(len(rows), share)])
        return Split(*map(np.random.default_rng(seed).permutation, parts))

    def digest(self) -> str:
        """That of the series itself, since residuals may round otherwise on another machine."""
        return self.source_digest


class View(NamedTuple):
    """Residuals, and the way back. A gap's error is its `center`, plus its residual times its `spread`."""

    rows: Residuals
    log_jacobian: np.ndarray
    center: np.ndarray
    spread: np.ndarray


class Past:
    """The filter's pass over a series. Nothing that it holds for a row comes from that row or a later one."""

    def __init__(self, dynamics: Dynamics, rows: Dataset, clock: np.ndarray) -> None:
        self.dynamics, self.rows, self.values = dynamics, rows, rows.values.astype(float)
        self.columns, follower = dynamics.columns[dynamics.scaled], dynamics.filter
        followed = follower.units.followed(self.values[:, dynamics.columns])
        outlooks, self.last_state = np.empty((len(Outlook._fields), *followed.shape)), follower.start()
        steps = follower.run(followed, *dynamics.in_advance(self.values, clock)) if followed.size else ()
        for row, (self.last_state, outlook) in enumerate(steps):
            outlooks[:, row] = outlook
        self.outlook = Outlook(*outlooks)
        self.limits = follower.units.limits(self.values[:, dynamics.columns])
        self.errors = Errors.of(follower, self.outlook, self.limits, dynamics.scaled)
        self.shocks = ((followed - self.outlook.level) / self.outlook.scale)[:, dynamics.scaled]
        self.last_levels = _last_seen(self.values[:, dynamics.sticky])

    @classmethod
    def of(cls, dynamics: Dynamics, series: Series) -> "Past":
        return cls(dynamics, series.rows, series.clock)

    def for_training(self) -> Residuals:
        """A rounded value is spread over its step, so that the VAE learns a density."""
        steps = self.errors.units.step
        noise = np.random.default_rng(0).uniform(-0.5, 0.5, (len(self.values), len(steps)))
        values = self.values.copy()
        values[:, self.columns] += steps * noise
        return replace(self.view(values=values).rows, source_digest=self.rows.digest())

    def view(self, hidden: Sequence[int] = (), values: np.ndarray | None = None, each: bool = False) -> View:
        """The residuals of the cells that are not `hidden`. With `each`, every one is given all the others."""
        values = (self.values if values is None else values).copy()
        values[:, list(hidden)] = np.nan
        own = values[:, self.columns]
        errors, log_jacobian = self._encode(own), np.nansum(self.errors.log_slope(own), 1)
        center, spread = np.zeros_like(errors), np.ones_like(errors)
        for rows, covariance in self.covariances():
            given = Given.of(covariance, errors[rows])
            if np.isnan(errors[rows]).any():
                center[rows], rest = given.gaps()
                spread[rows] = np.sqrt(rest.diagonal(0, 1, 2).clip(0))
            errors[rows] = given.each_given_the_others() if each else given.white
            log_jacobian[rows] += given.log_determinant
        values[:, self.columns] = errors
        return View(self._residuals(values), log_jacobian, center, spread)

    def covariances(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Blocks of rows with their errors' covariances, or nothing if the run follows no correlations."""
        if self.dynamics.correlations:
            yield from self.dynamics.correlations.run(self.shocks.clip(-MAX_SHOCK, MAX_SHOCK))

    @cached_property
    def last_covariance(self) -> np.ndarray | None:
        return next(self.gap_covariances(np.array([len(self.values) - 1]), blank=True))[1]

    def gap_covariances(self, wanted: np.ndarray, blank: bool) -> Iterator[tuple[int, np.ndarray | None]]:
        """For each `wanted` row, the covariance of its gaps' errors or, if it is taken as `blank`, of them all."""
        if not self.dynamics.correlations:
            yield from ((row, None) for row in wanted)
        errors = self._encode(self.values[:, self.columns])
        for rows, covariances in self.covariances():
            if len(own := wanted[(rows.start <= wanted) & (wanted < rows.stop)]):
                chosen = covariances[own - rows.start]
                yield from zip(own, chosen if blank else Given.of(chosen, errors[own]).gaps()[1])

    def _encode(self, values: np.ndarray) -> np.ndarray:
        return self.errors.encode(values).clip(-_LARGEST_ERROR, _LARGEST_ERROR)

    def _residuals(self, values: np.ndarray) -> Residuals:
        data, dynamics, names = self.rows, self.dynamics, self.rows.columns or []
        lumpy, sticky = (
            [names[index] for index in each] for each in (dynamics.columns[dynamics.lumpy], dynamics.sticky)
        )
        added = [
            f"{name} ({part})" for part, own in (("level", lumpy), ("scale", lumpy), ("last", sticky)) for name in own
        ]
        values = np.c_[values, dynamics.context(self.outlook, self.last_levels)]
        own = {name: getattr(data, name) for name in ("carried", "types", "weights")}
        return Residuals(
            data.name,
            values,
            values.shape[1:],
            names + added,
            levels=data.levels | {f"{name} (last)": data.levels[name] for name in sticky},
            declared={name: kind for name, kind in data.declared.items() if name not in np.take(names, self.columns)},
            inputs=[*data.inputs, *range(len(names), values.shape[1])],
            **own,
        )


def _last_seen(cells: np.ndarray) -> np.ndarray:
    """For each row, the last cell before it that is no gap."""
    cells = np.concatenate([np.full((1, cells.shape[1]), np.nan), cells[:-1]])
    rows = np.maximum.accumulate(np.arange(len(cells))[:, None] * ~np.isnan(cells))
    return np.take_along_axis(cells, rows, 0)

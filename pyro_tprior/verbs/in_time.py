"""The verbs on a series. Each asks its plain form about the residuals, and gives the answer in the rows' own units."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..data import Dataset
from ..data.axis import Axis
from ..data.io.result import Result
from ..tables.series.correlations import coloured
from ..tables.series.dynamics import Dynamics
from ..tables.series.past import Past, View
from .explain import explain
from .impute import impute, impute_draws
from .log_prob import log_prob
from .model import Model
from .predict import predict
from .reconstruct import reconstruct
from .score import score

_BEYOND = 1e30


def in_time(verb: Callable[..., Any], dynamics: Dynamics, model: Model, data: Dataset, *args: Any, **more: Any) -> Any:
    """What `verb` gives for each row of a series, given the rows before it."""
    question, ask = _Question(dynamics, model, data), lambda rows, **own: verb(model, rows, *args, **more, **own)
    if verb is predict:
        return question.predict(ask, more["targets"])
    forms: dict[Any, Callable[..., Any]] = {
        log_prob: partial(question.measure, has_density=True),
        score: partial(question.measure, has_density=True),
        explain: question.explain,
        reconstruct: question.reconstruct,
        impute: question.impute,
        impute_draws: question.impute_draws,
    }
    return forms.get(verb, question.measure)(ask)


class _Question:
    def __init__(self, dynamics: Dynamics, model: Model, data: Dataset) -> None:
        self.model, self.data, self.series = model, data, dynamics.series(data)
        self.past = Past.of(dynamics, self.series)

    def measure(self, ask: Callable[..., Result], has_density: bool = False) -> Result:
        result = ask((view := self.past.view()).rows)
        result.values[:, 0] += view.log_jacobian if has_density else 0
        return self._answer(result)

    def explain(self, ask: Callable[..., Result]) -> Result:
        return self._as_rows(ask(self.past.view(each=True).rows))

    def reconstruct(self, ask: Callable[..., Result]) -> Result:
        result, past = ask(self.past.view().rows), self.past
        errors = result.values[:, past.columns]
        for row, covariance in past.gap_covariances(np.arange(len(errors)), blank=True):
            errors[row] = coloured(errors[row], covariance)
        result.values[:, past.columns] = past.errors.decode(errors)
        return self._as_rows(result)

    def impute(self, ask: Callable[..., Result]) -> Result:
        result = ask((view := self.past.view()).rows)
        return self._filled(result, view.center + view.spread * result.values[:, self.past.columns])

    def impute_draws(self, ask: Callable[..., Iterator[Result]]) -> Iterator[Result]:
        past, view = self.past, self.past.view()
        gappy = np.flatnonzero((gaps := np.isnan(past.values[:, past.columns])).any(1))
        covariances = list(past.gap_covariances(gappy, blank=False))
        for result in ask(view.rows):
            errors = result.values[:, past.columns] * gaps
            for row, covariance in covariances:
                errors[row] = coloured(errors[row], covariance)
            yield self._filled(result, view.center + errors)

    def predict(self, ask: Callable[..., Result], targets: list[int]) -> Result:
        view, places = self.past.view(targets), {index: place for place, index in enumerate(self.past.columns)}

        def own_axis(axis: Axis, index: int, rows: slice) -> Axis:
            return _RowAxis(axis, self.past, view, places[index], rows) if index in places else axis

        return self._answer(ask(view.rows, own_axis=own_axis))

    def _filled(self, result: Result, errors: np.ndarray) -> Result:
        past, values = self.past, result.values.copy()
        own = past.values[:, past.columns]
        values[:, past.columns] = np.where(np.isnan(own), past.errors.decode(errors), own)
        return self._as_rows(replace(result, values=values))

    def _as_rows(self, result: Result) -> Result:
        """An answer with a column for each of the user's, and none for the inputs that the filter adds."""
        own = result.values[:, : self.data.values.shape[1]]
        return self._answer(replace(result, values=own, names=self.data.columns, shape=self.data.shape))

    def _answer(self, result: Result) -> Result:
        return replace(result, values=self.series.unsorted(result.values), source=self.data)


class _RowAxis(Axis):
    """A scaled column's axis, which is another for each of some rows. Arrays have a line for each row."""

    def __init__(self, residuals: Axis, past: Past, view: View, place: int, rows: slice) -> None:
        self.residuals, self.has_mean, self.breaks = residuals, residuals.has_mean, residuals.breaks
        self.errors = past.errors.at(rows).part([place])
        self.offset, self.spread = view.center[rows, place, None], view.spread[rows, place, None]

    def decode(self, cells: Tensor) -> Tensor:
        return torch.from_numpy(self.errors.decode(self.offset + self.spread * self.residuals.decode(cells).numpy()))

    def edge(self, values: np.ndarray) -> np.ndarray:
        errors = self.errors.upper_edge(values)
        return np.where(
            np.isinf(errors), np.sign(errors) * _BEYOND, self.residuals.edge((errors - self.offset) / self.spread)
        )

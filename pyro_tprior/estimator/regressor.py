"""A regressor that gives each row's quantiles too."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_array, check_consistent_length, check_is_fitted

from .base import TrainedEstimator, numeric_kinds, parameters

_Parameters: Any = parameters()


class VAERegressor(_Parameters, MultiOutputMixin, RegressorMixin, TrainedEstimator):
    """Takes `train`'s options, with `random_state` for the seed. X may have gaps and, as a DataFrame, categories.

    Attributes:
        run_: The trained `Run`. Its inputs are named x0, x1 and so on, and its targets y0, y1.

    Example:
        >>> x = np.random.randn(50, 3)
        >>> VAERegressor(epochs=1).fit(x, x[:, 0]).predict(x, quantiles=[0.5, 0.99]).shape
        (50, 2)
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "VAERegressor":
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        table, y = self._table(X, reset=True), check_array(y, ensure_2d=False, dtype=float, input_name="y")
        check_consistent_length(table, y)
        self._is_flat = y.ndim == 1
        table = table.join(targets := pd.DataFrame(y).add_prefix("y"))
        options = {"columns": numeric_kinds(table), "target": list(targets)}
        if sample_weight is not None:
            weights = check_array(sample_weight, ensure_2d=False, dtype=float, input_name="sample_weight")
            if weights.shape != (len(table),) or not weights.any():
                raise ValueError(f"sample_weight needs {len(table)} weights, and they cannot all be zero")
            table, options = table.assign(sample_weight=weights), options | {"weight": "sample_weight"}
        self.run_ = self._train(table, **options)
        return self

    def predict(self, X: Any, quantiles: float | Sequence[float] | None = None) -> np.ndarray:
        """Each row's mean, or its median if the fitted tail has no mean. A list of `quantiles` adds a last axis."""
        check_is_fitted(self)
        levels, targets = np.asarray(0.5 if quantiles is None else quantiles, float), self.run_.config.target or []
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*too heavy to have a mean")
            answers = self.run_.predict(self._table(X, reset=False), quantiles=np.unique(levels).tolist())
        own = answers.filter(regex=r"^y\d+_").to_numpy(float).reshape(len(answers), len(targets), -1)
        values = own[..., 1 + np.searchsorted(np.unique(levels), levels)]
        if quantiles is None:
            values = np.where(np.isnan(own[..., 0]), values, own[..., 0])
        return values[:, 0] if self._is_flat else values

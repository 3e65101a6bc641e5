"""An imputer that can take the place of scikit-learn's `IterativeImputer`."""

from typing import Any

import pandas as pd
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from ..data.units import MIN_UNITS
from .base import TrainedEstimator, numeric_kinds, parameters

_Parameters: Any = parameters(sample_posterior=False)


class VAEImputer(_Parameters, OneToOneFeatureMixin, TransformerMixin, TrainedEstimator):
    """Fills every gap with its conditional median or likeliest level or, with `sample_posterior`, with a draw.

    It takes `train`'s options, with `random_state` for the seed. Numbers alone come back as an array, and a DataFrame
    with text or categories as a DataFrame. A column that the model only carries gets its commonest value if three rows
    hold it, and else "missing", or its mean if it holds dates. One that had no values in training gets 0.

    Attributes:
        run_: The trained `Run`, whose columns are named x0, x1 and so on.

    Example:
        >>> import numpy as np
        >>> x = np.where(np.eye(50, 3), np.nan, np.random.randn(50, 3))
        >>> bool(np.isnan(VAEImputer(epochs=1).fit_transform(x)).any())
        False
    """

    def fit(self, X: Any, y: Any = None) -> "VAEImputer":
        table = self._table(X, reset=True)
        self.run_ = self._train(table, columns=numeric_kinds(table))
        self._is_numeric = all(map(pd.api.types.is_numeric_dtype, table.dtypes))
        self._fallbacks = {name: _fallback(table[name]) for name in self.run_.schema.carried}
        return self

    def transform(self, X: Any) -> Any:
        check_is_fitted(self)
        table, seed = self._table(X, reset=False), self.run_.config.seed
        filled = self.run_.impute(table, draws=1 if self.sample_posterior else None, seed=seed, complete=True)
        filled = filled[0] if self.sample_posterior else filled
        for name, value in self._fallbacks.items():
            if (gaps := filled[name].isna()).any():
                filled[name] = filled[name].astype(object).mask(gaps, value).infer_objects()
        if self._is_numeric:
            return filled.to_numpy(float)
        return filled.set_axis(X.columns, axis=1).set_axis(X.index) if hasattr(X, "iloc") else filled.to_numpy()


def _fallback(cells: pd.Series) -> Any:
    if len(counts := cells.value_counts()) and counts.iloc[0] >= MIN_UNITS:
        return counts.index[0]
    if cells.dtype.kind in "mM" and len(counts):
        return cells.mean()
    return 0 if pd.api.types.is_numeric_dtype(cells) or not len(counts) else "missing"

"""The VAE as a scikit-learn transformer and density estimator. It needs the `sklearn` extra."""

import copy
from dataclasses import field, fields, make_dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_array, check_is_fitted, check_random_state, validate_data

from .data.io.dialect import Dialect
from .run.train import train
from .training.options import Config

_NOT_OPTIONS = ("seed", "exclude", "columns", *Dialect._fields)
_NAMES = {option.name: option.default for option in fields(Config) if option.name not in _NOT_OPTIONS}
_Options: Any = make_dataclass(
    "_Options",
    [(name, Any, field(default=default)) for name, default in (_NAMES | {"random_state": 0}).items()],
    repr=False,
    eq=False,
    kw_only=True,
)


class VAEEstimator(_Options, ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Takes `train`'s options, with `random_state` for the seed. NaN marks a missing cell.

    Attributes:
        run_: The trained `Run`, for `impute`, `sample` and `anomaly_score`.

    Example:
        >>> VAEEstimator(latent_dim=2, epochs=1).fit_transform(np.random.randn(50, 4)).shape
        (50, 2)
    """

    def fit(self, X: Any, y: Any = None) -> "VAEEstimator":
        X = validate_data(self, X, ensure_all_finite="allow-nan")
        options = self.get_params()
        state = options.pop("random_state")
        seed = state if isinstance(state, int) else check_random_state(state).randint(2**31 - 1)
        self.run_ = train(X, seed=seed, **options)
        # In float64, a row's answer does not change in its last digits with the batch around it.
        self.run_.vae = copy.deepcopy(self.run_.vae).double()
        self._n_features_out = self.run_.config.latent_dim
        return self

    def transform(self, X: Any) -> np.ndarray:
        """The centre of each row's posterior."""
        X = self._checked(X)
        return self.run_.encode(X)

    def inverse_transform(self, X: Any) -> np.ndarray:
        """The rows that these latent vectors decode to."""
        check_is_fitted(self)
        return self.run_.decode(check_array(X))

    def score_samples(self, X: Any) -> np.ndarray:
        """Each row's log density. Rows go one at a time, so that each gets the same noise, as scikit-learn expects."""
        return np.concatenate([self.run_.log_prob(row[None]) for row in self._checked(X)])

    def score(self, X: Any, y: Any = None) -> float:
        """The mean log density."""
        X = self._checked(X)
        return float(self.run_.log_prob(X).mean())

    def _checked(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return validate_data(self, X, reset=False, ensure_all_finite="allow-nan")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

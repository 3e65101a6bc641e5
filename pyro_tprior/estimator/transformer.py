"""The VAE as a scikit-learn transformer and density estimator, with PyOD's methods for anomalies."""

from typing import Any

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from ..data import Dataset
from .base import TrainedEstimator, parameters

_Parameters: Any = parameters(contamination=0.1)


class VAEEstimator(_Parameters, ClassNamePrefixFeaturesOutMixin, TransformerMixin, TrainedEstimator):
    """Takes `train`'s options, with `random_state` for the seed. NaN marks a missing cell.

    Attributes:
        run_: The trained `Run`, for `impute`, `sample` and `explain`. It knows a DataFrame's columns by name.
        decision_scores_: The training rows' anomaly scores.
        threshold_: The score that a `contamination` share of the training rows exceed.
        labels_: 1 for those rows, and 0 for the others.

    Example:
        >>> VAEEstimator(latent_dim=2, epochs=1).fit_transform(np.random.randn(50, 4)).shape
        (50, 2)
    """

    def fit(self, X: Any, y: Any = None) -> "VAEEstimator":
        X = validate_data(self, X, ensure_all_finite="allow-nan")
        if not 0 < (contamination := self.contamination) <= 0.5:
            raise ValueError(f"contamination must be above 0 and at most 0.5, not {contamination}")
        self.run_ = self._train(self._named(X))
        self._n_features_out = self.run_.config.latent_dim
        self.decision_scores_ = self.run_.anomaly_score(X)
        self.threshold_ = np.quantile(self.decision_scores_, 1 - contamination)
        self.labels_ = (self.decision_scores_ > self.threshold_).astype(int)
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """Each row's anomaly score. As in PyOD, higher is stranger."""
        X = self._checked(X)
        return self.run_.anomaly_score(X)

    def predict(self, X: Any) -> np.ndarray:
        """As in PyOD, 1 for a row whose score is above `threshold_`, and 0 for the others."""
        return (self.decision_function(X) > self.threshold_).astype(int)

    def transform(self, X: Any) -> np.ndarray:
        """The centre of each row's posterior."""
        X = self._checked(X)
        return self.run_.encode(X)

    def inverse_transform(self, X: Any) -> np.ndarray:
        """The rows that these latent vectors decode to."""
        check_is_fitted(self)
        return np.asarray(self.run_.decode(check_array(X)), float)

    def score_samples(self, X: Any) -> np.ndarray:
        """Each row's log density."""
        X = self._checked(X)
        return self.run_.log_prob(X)

    def score(self, X: Any, y: Any = None) -> float:
        """The mean log density."""
        return float(self.score_samples(X).mean())

    def _named(self, X: np.ndarray) -> Any:
        """The rows as a data set, with every column modelled, whatever its name or its values suggest."""
        if not hasattr(self, "feature_names_in_"):
            return X
        names = [name.strip() for name in self.feature_names_in_]
        return Dataset("the DataFrame", X, X.shape[1:], names)

    def _checked(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return validate_data(self, X, reset=False, ensure_all_finite="allow-nan")

"""The models as scikit-learn estimators."""

from .imputer import VAEImputer
from .regressor import VAERegressor
from .transformer import VAEEstimator

__all__ = ["VAEEstimator", "VAEImputer", "VAERegressor"]

"""What the estimators share: `train`'s options as parameters, and their rows as tables."""

import copy
from dataclasses import field, fields, make_dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_random_state, validate_data

from ..data.io.dialect import Dialect
from ..run.run import Run
from ..run.train import train
from ..training.options import Config

_NOT_OPTIONS = ("seed", "exclude", "columns", "group", "weight", "time", "target", "input", *Dialect._fields)


def parameters(**more: Any) -> Any:
    """A class that takes `train`'s options, `random_state` and these."""
    defaults = {each.name: each.default for each in fields(Config) if each.name not in _NOT_OPTIONS}
    named = [(name, Any, field(default=default)) for name, default in (defaults | {"random_state": 0} | more).items()]
    return make_dataclass("Parameters", named, repr=False, eq=False, kw_only=True)


class TrainedEstimator(BaseEstimator):
    def _train(self, data: Any, **more: Any) -> Run:
        options = {each.name: vars(self)[each.name] for each in fields(Config) if each.name not in _NOT_OPTIONS}
        state = vars(self)["random_state"]
        run = train(
            data,
            seed=state if isinstance(state, int) else check_random_state(state).randint(2**31 - 1),
            **options,
            **more,
        )
        # In float64, a row's answer does not change in its last digits with the batch around it.
        if next(run.vae.parameters()).is_cpu:
            run.vae = copy.deepcopy(run.vae).double()
        return run

    def _table(self, X: Any, reset: bool) -> pd.DataFrame:
        """The rows, with columns named x0, x1 and so on. A DataFrame keeps its text and its categories."""
        if not isinstance(X, pd.DataFrame) or all(map(pd.api.types.is_numeric_dtype, X.dtypes)):
            X = validate_data(self, X, reset=reset, dtype=float, ensure_all_finite="allow-nan")
        else:
            validate_data(self, X, reset=reset, skip_check_array=True)
        return pd.DataFrame(X).set_axis([f"x{index}" for index in range(X.shape[1])], axis=1).reset_index(drop=True)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def numeric_kinds(table: pd.DataFrame) -> dict[str, Any]:
    """A kind for each numeric column, so that none is carried because its values look like ids or dates."""
    numbers = table.select_dtypes("number", exclude="timedelta").astype(float)
    return {name: "number" if (np.mod(cells, 1) > 0).any() else "integer" for name, cells in numbers.items()}

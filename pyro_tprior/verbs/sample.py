"""`sample`: new rows, from the whole model or given some of their cells."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import pyro

from ..data import Dataset
from ..data.dataset import spool
from ..data.given import column_names, given_row
from ..data.io.result import Result
from ..inference.sampling import MAX_KEPT
from .explain import explain
from .model import Model

_GIVEN_PARTICLES = 8192
_IMPOSSIBLE = math.log(1e8)


def sample(model: Model, count: int, noise: bool = True, seed: int = 0) -> Result:
    with model.evaluating(seed):
        blocks = model.inference.new_rows(model.blank, count, noise)
        return model.new_rows(spool(model.schema.decode(cells, noise) for cells in blocks))


def sample_given(
    model: Model, count: int, given: Mapping[Any, Any], training_rows: int, noise: bool, seed: int
) -> Result:
    row = given_row(model.schema, given)
    _check_support(model, row, training_rows)
    with model.evaluating(seed):
        draws = model.inference.draws(model.block(row).batch, count, _GIVEN_PARTICLES, noise)
        blocks = (model.schema.decode(cells[:, 0], noise) for cells in draws)
        result = model.new_rows(spool(np.where(np.isnan(row), block, row) for block in blocks))
    exact = set(compress(column_names(model.schema), ~np.isnan(row[0])))  # Their dtypes must not round them.
    return replace(result, types={name: facts | {"exact": name in exact} for name, facts in result.types.items()})


def prior_draws(model: Model, count: int) -> np.ndarray:
    with model.evaluating(), pyro.plate("draws", count):
        return pyro.sample("z", model.vae.prior()).cpu().numpy()


def _check_support(model: Model, row: np.ndarray, training_rows: int) -> None:
    """Refuse given cells that are impossible, by themselves or beside each other, and warn of very rare ones."""
    several, margins = np.count_nonzero(~np.isnan(row)) > 1, model.schema.marginal_surprise(row)
    alone = together = np.zeros(row.shape[1]) if margins is None else margins[0]
    if several or margins is None:
        condition = Dataset("the condition", row, row.shape[1:])
        together = np.nan_to_num(explain(model, condition, MAX_KEPT).values[0])
    is_rare_alone = alone.max() > math.log(2 * training_rows)
    surprises = alone if is_rare_alone else together
    index, nats = int(surprises.argmax()), surprises.max()
    others = " beside the other given cells" if several and not is_rare_alone else ""
    name = column_names(model.schema)[index]
    chance = f"the model gives so extreme a value of {name!r}{others} a chance of about {math.exp(-nats):.0e}"
    if alone.max() > _IMPOSSIBLE or together.max() > 2 * _IMPOSSIBLE:  # The second is an estimate that errs high.
        raise ValueError(f"{chance}, which is next to no support: it cannot say what such rows look like")
    if nats > math.log(2 * training_rows):
        warnings.warn(f"{chance}, which is less than one training row: these rows are extrapolated", stacklevel=4)

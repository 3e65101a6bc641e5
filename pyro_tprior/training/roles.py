"""Gives a data set the groups, the weights and the inputs that the options name."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..data import Dataset
from ..data.given import locate_column

_MIN_GROUPS = 5


def with_roles(data: Dataset, options: Mapping[str, Any]) -> Dataset:
    """The data, with its rows' groups and weights. Those that it already has stay."""
    if options.get("group") and options.get("time"):
        raise ValueError(
            "--group does not go with --time, which takes one row for each time: give each series a column of its "
            "own, or train on each alone"
        )
    if (group := options.get("group")) and data.groups is None:
        from ..data.features import group_codes

        if (count := (groups := group_codes(data, group)).max() + 1) < _MIN_GROUPS:
            raise ValueError(
                f"--group needs at least {_MIN_GROUPS} groups, to hold some out, and {group!r} has {count}"
            )
        data = replace(data, groups=groups)
    if (weight := options.get("weight")) and data.weights is None:
        from ..data.features import carried_numbers

        weights = carried_numbers(data, weight)
        for row in np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))[:1]:
            fault = "missing" if np.isnan(weights[row]) else f"{weights[row]:g}"
            raise ValueError(f"{data.name}, row {row + 1}: the weight {weight!r} is {fault}, and must be 0 or more")
        if not weights.any():
            raise ValueError(f"every weight in column {weight!r} of {data.name} is 0")
        data = replace(data, weights=weights)
    return data


def with_inputs(data: Dataset, options: Mapping[str, Any]) -> Dataset:
    """The data, with the columns that the model is given and does not learn."""
    if options.get("target") and options.get("input"):
        raise ValueError("--target and --input name one split in two ways, so give one. --exclude leaves a column out")
    if not (role := next((each for each in ("target", "input") if options.get(each)), None)):
        return data
    columns = range(data.values.shape[1])
    named = {
        locate_column(name, data.columns, len(columns), data.carried, f"be a{'n' * (role == 'input')} {role}")
        for name in options[role]
    }
    inputs = [index for index in columns if (index in named) == (role == "input")]
    if len(inputs) in (0, len(columns)):
        raise ValueError(
            f"--{role} names every column of {data.name}, which leaves no {'target' if inputs else 'input'}"
        )
    return replace(data, inputs=inputs)

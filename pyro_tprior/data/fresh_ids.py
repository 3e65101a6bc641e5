"""Gives new rows the table's id columns, and says which of its columns they lack."""

import warnings
from dataclasses import replace

import numpy as np

from .dataset import chunks, spool
from .io.listing import listed
from .io.result import Result
from .schema import Schema

_LEFT_OUT = "text", "no level has three rows"


def with_fresh_ids(rows: Result, schema: Schema, seed: int) -> Result:
    """The rows with an id that is new and unique in each such column, and with the columns in the table's order."""
    if text := [name for name, reason in schema.carried.items() if reason in _LEFT_OUT]:
        warnings.warn(f"samples leave out free text, which could identify someone: {listed(text)}", stacklevel=3)
    if not (schema.ids and rows.names and schema.all_columns):
        return rows
    from .io import dtypes, id_shapes

    types, random, count = dict(rows.types), np.random.default_rng([seed, 2]), len(rows.values)
    for name, facts in schema.ids.items():
        types[name] = facts | {"cells": dtypes.typed_ids(id_shapes.fresh(facts["shape"], count, random), facts)}
    given = {name: index for index, name in enumerate(rows.names)}
    names = [name for name in schema.all_columns if name in given or name in schema.ids]
    places = [given.get(name, -1) for name in names]  # An id's value is its position among the `cells`.
    blocks = (np.c_[block, start + np.arange(len(block))][:, places] for start, block in chunks(rows.values))
    return replace(rows, values=spool(blocks), names=names, shape=(len(names),), types=types)

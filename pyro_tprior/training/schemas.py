"""Fits a run's schema, with the rules of a table."""

import numpy as np

from ..data import Dataset, Schema
from ..data.dataset import Split
from ..tables.rules.finding import rules_of
from ..tables.schema import TableSchema
from .options import Config, flag
from .parts import Parts, blueprint_for


def fit_schema(config: Config, data: Dataset, split: Split, parts: Parts, is_filtered: bool = False) -> Schema:
    schema = blueprint_for(config).schema_type.fit(data, split.training, config.scaling)
    if (config.time and config.rules) or is_filtered or not isinstance(schema, TableSchema):
        for name in filter(config.__getitem__, ("rules", "ignore_rules")):
            reason = "with --time" if config.time else "to images, or to a scaled model"
            raise ValueError(f"{flag(name)} does not apply {reason}")
        return schema
    # A network of the user's own may count on getting one cell for each column.
    ignored = None if parts.keys() - {"prior"} else config.ignore_rules or []
    book = rules_of(data, schema, np.concatenate(split), config.rules or [], ignored)
    return schema.with_rules(book, data, split.training)

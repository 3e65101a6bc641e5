"""The kinds of column, and the schema that turns each into what the model sees."""

from .schema import ColumnSchema

__all__ = ["ColumnSchema"]

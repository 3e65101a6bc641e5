"""Reading, encoding and writing data. Nothing here knows about models."""

from .dataset import Dataset
from .reading import read
from .schema import Schema

__all__ = ["Dataset", "Schema", "read"]

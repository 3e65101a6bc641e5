"""The kinds of column. A new kind is one file here, and its place in `KINDS`."""

from .category import Category
from .constant import Constant
from .date import Date
from .kind import Column, Kind
from .number import Number

# A column goes to the first kind that takes it.
KINDS: list[type[Kind]] = [Category, Constant, Date, Number]

__all__ = ["KINDS", "Column", "Kind"]

"""Columns of dates and times."""

from .kind import Column, Saved
from .number import Number


class Date(Number):
    """A date is read as a whole number of steps, such as days since 1970, and is then modelled like a count."""

    names = ("date",)

    @staticmethod
    def takes(column: Column) -> bool:
        return column.declared == "date"

    @staticmethod
    def fit(columns: list[Column]) -> list[Saved]:
        return [each | {"kind": "date"} for each in Number.fit(columns)]

    def refusal(self, index: int, value: float) -> str | None:
        return super().refusal(index, value) and "the training rows hold no such date"

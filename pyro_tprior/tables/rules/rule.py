"""What every kind of rule does."""

from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np


@dataclass
class Rule:
    """A relation among some columns. A run folder holds its fields as JSON.

    The methods take the rule's own `cells`, shaped (rows, len(columns)), in the user's units and with NaN for unknown.

    Attributes:
        text: As the user reads it. A rule without one only gives the model better coordinates.
        columns: Those past the table's own are hidden ones, which the model learns and the user never sees.
        derived: The columns that follow from the others.
    """

    text: str
    columns: list[int]
    derived: list[int]

    @cached_property
    def is_derived(self) -> np.ndarray:
        return np.isin(self.columns, self.derived)

    def broken(self, cells: np.ndarray) -> np.ndarray:
        """For each row, whether its known cells contradict the rule."""
        return np.zeros(len(cells), bool)

    def strays(self, cells: np.ndarray) -> np.ndarray:
        """For each drawn row, whether to draw it again."""
        return self.broken(cells)

    def solved(self, cells: np.ndarray) -> np.ndarray:
        """The cells, with those that the known ones determine."""
        return cells

    def completed(self, cells: np.ndarray, drawn: np.ndarray) -> np.ndarray:
        """All the cells. The unknown ones are as `drawn`, as far as the rule leaves them free."""
        return known_or(self.solved(np.where(self.is_derived, cells, known_or(cells, drawn))), drawn)

    def mended(self, cells: np.ndarray, free: np.ndarray) -> np.ndarray:
        """For rows that stray, new values for some of their `free` cells, and NaN for the others."""
        return np.full_like(cells, np.nan)

    def log_jacobian(self, cells: np.ndarray) -> np.ndarray | float:
        """What turns the density of the rule's last cell, if that is hidden, into that of the derived one."""
        return 0.0


def known_or(cells: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(cells), others, cells)


def only(place: np.ndarray | int, values: np.ndarray, free: np.ndarray) -> np.ndarray:
    """Cells that are NaN, but for each row's value at its place if that is free."""
    return np.where(free & (np.arange(free.shape[1]) == np.reshape(place, (-1, 1))), values[:, None], np.nan)


def rounded(cells: np.ndarray, steps: list[float]) -> np.ndarray:
    """Each column at the nearest multiple of its step, as its decimals spell that. A step of 0 leaves it."""
    above, below = np.array([Fraction(str(step)).as_integer_ratio() for step in steps], float).T
    return np.where(above > 0, np.round(cells * below / above.clip(1)) * above / below, cells) + 0.0

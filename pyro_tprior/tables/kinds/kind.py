"""What every kind of column does."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...data.axis import Axis

Saved = dict[str, Any]
ROUNDING = 1e-7  # Relative. It covers a trip through float32.


class Column(NamedTuple):
    """One column of the training rows."""

    values: np.ndarray  # The observed ones. A category's are positions among its levels.
    units: np.ndarray  # A code for each value. Those of one group, or of copies of one row, share it.
    levels: int  # 0 unless it was read as a category.
    declared: str | None  # The kind that the user gave, or "date" for any date.


class Encoded(NamedTuple):
    """Some columns' part of a `Batch`, and what each cell's log probability gains in the user's units."""

    cells: Tensor
    log_jacobian: Tensor
    below: Tensor | None = None
    above: Tensor | None = None


class Kind(ABC):
    """All of a table's columns of one kind. Tensors are float64, on the CPU, and shaped (columns, rows).

    Args:
        saved: What `fit` gave for each column. A run folder holds it as JSON.
        quantiles: The trained model's own quantiles of each column's score, once they are known.
    """

    names: ClassVar[tuple[str, ...]]  # What `fit` may give as a column's "kind", which is how the user sees it.

    def __init__(self, saved: list[Saved], quantiles: np.ndarray | None = None) -> None:
        self.class_counts = [0] * len(saved)  # 0 for a column that the model sees as a score.

    @staticmethod
    @abstractmethod
    def takes(column: Column) -> bool: ...

    @staticmethod
    @abstractmethod
    def fit(columns: list[Column]) -> list[Saved]: ...

    @abstractmethod
    def encode(self, values: Tensor) -> Encoded:
        """The model's cells for these values. What it gives for a gap is not used."""

    @abstractmethod
    def decode(self, cells: Tensor, drawn: bool, named: bool) -> Tensor:
        """The values of the model's cells. If those were `drawn`, this may draw too. `named` forbids placeholders."""

    @abstractmethod
    def refusal(self, index: int, value: float) -> str | None:
        """Why a column cannot take this value, if it cannot."""

    def axis(self, index: int) -> Axis:
        """For a kind with scores, one column's own map."""
        raise NotImplementedError

    def snap(self, index: int, scores: Tensor) -> tuple[Tensor, Tensor | None]:
        """For a kind with scores, those of the values that these decode to, and the widths of their intervals."""
        raise NotImplementedError

    def chances(self, index: int, class_probs: Tensor) -> Tensor:
        """For a kind with levels, each row's chance of each. Unnamed levels come last, if training had any."""
        return class_probs.new_ones(len(class_probs), 1)

    def is_whole(self, index: int) -> bool:
        """Whether a column's values are written as whole numbers."""
        return False

    def marginal_surprise(self, values: Tensor) -> Tensor:
        """−log of the chance of a value at least this far out, whatever the other columns hold."""
        return torch.zeros_like(values)

    def log_units(self, values: Tensor) -> Tensor:
        """What turns each value's log density into a log mass: the log of its column's step, or 0 if it is a mass."""
        return torch.zeros_like(values)

    def least_surprise(self, values: Tensor) -> Tensor:
        """The surprise that a value deserves whatever the model says, because the column cannot take it."""
        return torch.zeros_like(values)

"""What is fitted to one column of each kind. A run folder saves these, field for field."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

_MIN_LEVEL_ROWS, _MAX_CLASSES = 3, 1000
_ROUNDING = 1e-7  # Relative. It covers a trip through float32.


@dataclass(frozen=True)
class Number:
    """A map to logistic scores. It is linear between `edges`, which lie on the scale asinh((x − center) / spread)."""

    center: float
    spread: float
    edges: list[float]
    scores: list[float]
    spikes: list[float]  # Values that many rows share. Each owns the whole stretch between two edges.
    decimals: int | None
    low: float | None  # The limits of samples.
    high: float | None
    closed: bool  # Whether samples take no values but the spikes.

    @property
    def kind(self) -> str:
        return "integer" if self.decimals == 0 else "number"

    def refusal(self, value: float) -> str | None:
        """Why the column cannot take this value, if it cannot."""
        if self.closed and not np.isclose(value, self.spikes, _ROUNDING, 0).any():
            return f"its values are {', '.join(f'{spike:g}' for spike in self.spikes)}"
        if self.decimals == 0 and value != round(value):
            return "it holds whole numbers"
        if self.low is not None and value < self.low:
            return f"it does not go below {self.low:g}" if self.low in self.spikes else "it is never that low"
        if self.high is not None and value > self.high:
            return f"it does not go above {self.high:g}" if self.high in self.spikes else "it is never that high"
        return None


@dataclass(frozen=True)
class Category:
    """Each common level is a class of its own. The last class holds the rare levels, and any new one."""

    counts: list[int]  # Training rows of each level.
    kind = "category"

    def common(self) -> np.ndarray:
        counts = np.array(self.counts)
        ranked = np.argsort(-counts, kind="stable")[:_MAX_CLASSES]
        return np.sort(ranked[counts[ranked] >= min(_MIN_LEVEL_ROWS, counts.max())])

    def classes(self) -> tuple[np.ndarray, np.ndarray]:
        """The class of each level and then of a new one, and its share of that class."""
        common = self.common()
        classes = np.full(len(self.counts) + 1, len(common))
        classes[common] = np.arange(len(common))
        rows = np.append(self.counts, 0) + 0.5
        return classes, rows / np.bincount(classes, rows)[classes]

    def refusal(self, value: float) -> str | None:
        return None if self.counts[int(value)] else "no training row has that level"


@dataclass(frozen=True)
class Constant:
    """The model never sees it. Any other value has one small probability, whatever the unit."""

    value: float
    kind = "constant"

    def refusal(self, value: float) -> str | None:
        return "it never changes" if differs(np.array(value), np.array(self.value)) else None


def differs(values: np.ndarray, constants: np.ndarray) -> np.ndarray:
    """Whether values are not the constants, rounding aside. A missing one does not differ."""
    return np.abs(values - constants) > _ROUNDING * np.abs(constants)


Column = Number | Category | Constant
_KINDS: dict[str, type[Column]] = {"number": Number, "integer": Number, "category": Category, "constant": Constant}


def to_json(column: Column) -> dict[str, Any]:
    return {"kind": column.kind} | asdict(column)


def from_json(saved: dict[str, Any]) -> Column:
    return _KINDS[saved["kind"]](**{name: value for name, value in saved.items() if name != "kind"})

"""Columns of levels, such as text that repeats."""

import numpy as np
import torch
from torch import Tensor

from ...data.units import MIN_UNITS
from .kind import Column, Encoded, Kind, Saved

_MAX_CLASSES = 1000


class Category(Kind):
    """Each common level is a class of its own. The last class pools the other levels, with those that have no name.

    A level has no name if it is new, or was too rare to be saved. Its code follows those of the named levels.
    """

    names = ("category",)

    def __init__(self, saved: list[Saved], quantiles: np.ndarray | None = None) -> None:
        self.counts = [np.array([*each["counts"], each["unnamed"]]) for each in saved]  # Training rows of each code.
        self.common = [_common(counts[:-1]) for counts in self.counts]
        self.class_counts = [len(common) + 1 for common in self.common]
        tables = np.ones((2, len(saved), max(map(len, self.counts))))  # Each code's class, and its share of that.
        for index, (counts, common) in enumerate(zip(self.counts, self.common)):
            classes, rows = np.full(len(counts), len(common)), counts + 0.5
            classes[common] = np.arange(len(common))
            totals = np.bincount(classes, rows)[classes]
            rows[-1] = min(rows[-1], 1.0)  # An unnamed cell is one level of about one row, and not all of them.
            tables[:, index, : len(rows)] = classes, rows / totals
        self.classes, self.log_shares = torch.from_numpy(tables[0]), torch.from_numpy(np.log(tables[1]))
        self.unnamed = torch.from_numpy(np.array([[len(counts) - 1] for counts in self.counts]))

    @staticmethod
    def takes(column: Column) -> bool:
        return column.levels > 1 or column.levels == column.values.max() == 1

    @staticmethod
    def fit(columns: list[Column]) -> list[Saved]:
        counts = (np.bincount(each.values.astype(int), minlength=each.levels + 1).tolist() for each in columns)
        return [{"kind": "category", "counts": each[:-1], "unnamed": each[-1]} for each in counts]

    def encode(self, values: Tensor) -> Encoded:
        codes = values.nan_to_num(0.0).long().clamp(min=0).minimum(self.unnamed)
        return Encoded(self.classes.gather(1, codes), self.log_shares.gather(1, codes))

    def decode(self, cells: Tensor, drawn: bool, named: bool) -> Tensor:
        return torch.stack([self._codes(index, row.long(), drawn, named) for index, row in enumerate(cells)]).double()

    def refusal(self, index: int, value: float) -> str | None:
        return None if self.counts[index][int(value)] else "no training row has that level"

    def chances(self, index: int, class_probs: Tensor) -> Tensor:
        counts = self.counts[index]
        counts, classes = counts[: len(counts) - (counts[-1] == 0)], self.classes[index].long()
        rows, classes = torch.from_numpy(counts + 0.5), classes[: len(counts)]
        chances = class_probs[:, classes] * rows / torch.bincount(classes, rows)[classes]
        return chances / chances.sum(1, keepdim=True)

    def least_surprise(self, values: Tensor) -> Tensor:
        """A level with no name is at least as surprising as such levels are rare in training (Good, 1953)."""
        rarity = np.log([[(counts.sum() + 1) / (counts[-1] + 1)] for counts in self.counts])
        return torch.from_numpy(rarity) * (values >= self.unnamed)

    def _codes(self, index: int, classes: Tensor, drawn: bool, named: bool) -> Tensor:
        """The last class stands for one of the levels that it pools or, where there is none, for any level."""
        common, counts = self.common[index], self.counts[index].astype(float)
        counts[-1] *= not named
        pooled = counts.copy()
        pooled[common] = 0
        weights = pooled if pooled.any() else counts if counts.any() else np.arange(len(counts)) == 0
        codes = torch.from_numpy(np.append(common, weights.argmax()))[classes]
        if drawn and (count := int((classes == len(common)).sum())):
            codes[classes == len(common)] = torch.from_numpy(weights.astype(float)).multinomial(count, True)
        return codes


def _common(counts: np.ndarray) -> np.ndarray:
    ranked = np.argsort(-counts, kind="stable")[:_MAX_CLASSES]
    return np.sort(ranked[counts[ranked] >= min(MIN_UNITS, counts.max())])

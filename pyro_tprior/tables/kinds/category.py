"""Columns of levels, such as text that repeats."""

import numpy as np
import torch
from torch import Tensor

from .kind import Column, Encoded, Kind, Saved

_MIN_LEVEL_ROWS, _MAX_CLASSES = 3, 1000


class Category(Kind):
    """Each common level is a class of its own. The last class holds the rare levels, and any new one."""

    names = ("category",)

    def __init__(self, saved: list[Saved], quantiles: np.ndarray | None = None) -> None:
        self.counts = [np.array(each["counts"]) for each in saved]  # Training rows of each level.
        self.common = [_common(counts) for counts in self.counts]
        self.class_counts = [len(common) + 1 for common in self.common]
        # By column and level, the class and the level's share of it. A new level's code follows the last level's.
        tables = np.ones((2, len(saved), max(map(len, self.counts)) + 1))
        for index, (counts, common) in enumerate(zip(self.counts, self.common)):
            classes, rows = np.full(len(counts) + 1, len(common)), np.append(counts, 0) + 0.5
            classes[common] = np.arange(len(common))
            tables[:, index, : len(rows)] = classes, rows / np.bincount(classes, rows)[classes]
        self.classes, self.log_shares = torch.from_numpy(tables[0]), torch.from_numpy(np.log(tables[1]))
        self.new_codes = torch.from_numpy(np.array([[len(counts)] for counts in self.counts]))

    @staticmethod
    def takes(column: Column) -> bool:
        return column.levels > 1

    @staticmethod
    def fit(columns: list[Column]) -> list[Saved]:
        counts = (np.bincount(each.values.astype(int), minlength=each.levels) for each in columns)
        return [{"kind": "category", "counts": each.tolist()} for each in counts]

    def encode(self, values: Tensor) -> Encoded:
        codes = values.nan_to_num(0.0).long().clamp(min=0).minimum(self.new_codes)
        return Encoded(self.classes.gather(1, codes), self.log_shares.gather(1, codes))

    def decode(self, cells: Tensor, drawn: bool) -> Tensor:
        return torch.stack([self._levels(index, row.long(), drawn) for index, row in enumerate(cells)]).double()

    def refusal(self, index: int, value: float) -> str | None:
        return None if self.counts[index][int(value)] else "no training row has that level"

    def _levels(self, index: int, classes: Tensor, drawn: bool) -> Tensor:
        """The last class stands for a rare level or, where there is none, for any level."""
        common, rare = self.common[index], self.counts[index].astype(float)
        rare[common] = 0
        weights = rare if rare.any() else self.counts[index].astype(float)
        levels = torch.from_numpy(np.append(common, weights.argmax()))[classes]
        if drawn and (count := int((classes == len(common)).sum())):
            levels[classes == len(common)] = torch.from_numpy(weights).multinomial(count, True)
        return levels


def _common(counts: np.ndarray) -> np.ndarray:
    ranked = np.argsort(-counts, kind="stable")[:_MAX_CLASSES]
    return np.sort(ranked[counts[ranked] >= min(_MIN_LEVEL_ROWS, counts.max())])

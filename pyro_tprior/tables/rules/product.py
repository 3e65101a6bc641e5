"""One column as the product of two others."""

from dataclasses import dataclass

import numpy as np

from .equation import FLOAT_ERROR
from .rule import Rule, known_or, rounded
from .search import MIN_CASES, Search, windows

_WINDOW, _GLANCE_ROWS, _MIN_TICKS = 32, 12, 20


@dataclass
class Product(Rule):
    """The first cell is the second times the third. `steps` and `tolerance` are as in an `Equation`."""

    steps: list[float]
    tolerance: float | None

    def broken(self, cells: np.ndarray) -> np.ndarray:
        if self.tolerance is None:
            return super().broken(cells)
        product, first, second = cells.T
        return np.abs(product - first * second) > self.tolerance + FLOAT_ERROR * np.abs(product)

    def solved(self, cells: np.ndarray) -> np.ndarray:
        product, first, second = cells.T
        exact = np.c_[np.where((first == 0) | (second == 0), 0, first * second), product / second, product / first]
        exact[np.isinf(exact)] = np.nan
        if self.tolerance is None:  # A product of zero means a hidden ratio of zero, and leaves the base unknown.
            exact[(product == 0) & np.isnan(first), 1:] = np.nan, 0
        neat = known_or(cells, rounded(exact, self.steps))
        return np.where(self.broken(neat)[:, None], known_or(cells, exact), neat)

    def completed(self, cells: np.ndarray, drawn: np.ndarray) -> np.ndarray:
        cells = self.solved(cells)
        return super().completed(self.solved(np.c_[cells[:, :2], known_or(cells[:, 2], drawn[:, 2])]), drawn)

    def log_jacobian(self, cells: np.ndarray) -> np.ndarray:
        return np.log(max(1, self.steps[0]) / np.abs(cells[:, 1]))  # A whole number has a mass.


def of(search: Search, columns: list[int], text: str = "") -> Product:
    """The coarser factor comes last, and is the one that stays as drawn under a known product."""
    text = text or "{} == {} * {}".format(*map(search.spelt, columns))
    columns = [columns[0], *sorted(columns[1:], key=search.step)]
    derived = [index for index in columns if search.can_derive(index, columns)][:1]
    return Product(text, columns, derived, list(map(search.step, columns)), 0.5001 * search.step(columns[0]))


def find(search: Search) -> None:
    numbers = [index for index in search.numbers if index not in {*search.scales, *search.twins}]
    for window in windows([index for index in numbers if search.distinct[index] > 2], _WINDOW):
        cells = search.sample[:, window]
        glance = cells[np.argsort(-(np.abs(cells) > 0).sum(1), kind="stable")[:_GLANCE_ROWS]]
        product, first, second = glance[:, :, None, None], glance[:, None, :, None], glance[:, None, None]
        is_close = np.abs(product - first * second) < 0.05 * np.abs(product)
        for places in np.argwhere(np.triu(is_close.mean(0) > 0.5, 1)):
            columns = [window[place] for place in places]
            if len(set(columns)) < 3 or not search.may_try(Product):
                continue
            cases, rule = search.cases(columns), of(search, columns)
            # Rows with a factor of 0 or 1, or a product lost in its rounding, would keep the rule anyway.
            telling = ~np.isin(cases[:, 1:], [0, 1]).any(1) & (np.abs(cases[:, 0]) >= _MIN_TICKS * rule.steps[0])
            if telling.sum() >= MIN_CASES / 2 and not any(search.breaks(rule)) and search.wants(rule) and rule.derived:
                search.rules.append(rule)

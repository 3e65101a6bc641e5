"""Sums, differences and multiples."""

from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from .rule import Rule, known_or, rounded
from .search import Search, windows

FLOAT_ERROR = 4e-7  # Relative. It covers a few operations in float32.
_SPARE_ROWS, _NEAR_COLUMNS = 20, 8
_MAX_BLUR = 0.1  # Rounding may hide this share of each term's spread.
_ERRORS = 6.0  # In standard errors: a smaller weight is none, and a simpler one this near is the true one.


@dataclass
class Equation(Rule):
    """Σ weights · cells + constant = 0.

    Attributes:
        steps: To which each column is rounded, or 0.
        tolerance: How far the sum may be from 0. None where a hidden cell takes up any difference.
        total: The place of the cell that the others add up to, if that is not the constant.
    """

    weights: list[float]
    constant: float
    steps: list[float]
    tolerance: float | None
    total: int | None

    def broken(self, cells: np.ndarray) -> np.ndarray:
        if self.tolerance is None:
            return super().broken(cells)
        errors = np.abs(self.weights) * np.where(self.steps, 1e-14, FLOAT_ERROR)
        return np.abs(cells @ self.weights + self.constant) > self.tolerance + np.abs(cells) @ errors

    def solved(self, cells: np.ndarray) -> np.ndarray:
        unknown, rest = np.isnan(cells), -(np.nansum(cells * self.weights, 1, keepdims=True) + self.constant)
        exact = rest / self.weights
        exact[(exact < 0) & (np.abs(rest) <= (self.tolerance or 0))] = 0  # Rounding makes no part negative.
        is_last = unknown & (unknown.sum(1, keepdims=True) == 1)
        neat = np.where(is_last, rounded(exact, self.steps), cells)
        return np.where(is_last & self.broken(neat)[:, None], exact, neat)

    def completed(self, cells: np.ndarray, drawn: np.ndarray) -> np.ndarray:
        """Under a known total, the drawn parts are scaled to fit. So zeros stay, and so do signs."""
        cells = cells.copy()
        if self.tolerance is None:
            cells[:, -1] = known_or(cells[:, -1], drawn[:, -1])
            return super().completed(self.solved(cells), drawn)
        if self.total is not None and not self.is_derived[self.total]:
            cells[:, self.total] = known_or(cells[:, self.total], drawn[:, self.total])
        unknown, whole = np.isnan(cells), known_or(cells, drawn)
        rows = ~np.isnan(whole).any(1) & (True if self.total is None else ~unknown[:, self.total])
        sizes = (np.abs(whole * self.weights) + 1e-300) * unknown
        excess = (whole @ self.weights + self.constant)[:, None] * (sizes / sizes.sum(1, keepdims=True))
        parts = rounded(whole - excess / self.weights, self.steps)
        grains = np.where(unknown, np.abs(self.weights) * self.steps, np.inf)
        finest = (sizes * (grains == grains.min(1, keepdims=True))).argmax(1)
        parts[np.arange(len(parts)), finest] = np.nan  # It takes up the others' rounding.
        return super().completed(self.solved(np.where(unknown & rows[:, None], parts, cells)), drawn)


def declared(search: Search, text: str, columns: list[int], weights: list[float], constant: float) -> Equation:
    """The equation, with the tolerance of its columns' rounding if it needs that."""
    options = _options(search, columns, np.array(weights), constant)
    return replace(next((each for each in options if not any(search.breaks(each))), options[-1]), text=text)


def find(search: Search, most_columns: int | None = None) -> None:
    """Regress each number on the smaller ones, and keep the fits that leave nothing but rounding."""
    taken = search.twins | {each for rule in search.seen if isinstance(rule, Equation) for each in rule.derived}
    numbers = [index for index in search.numbers if index not in taken and search.distinct[index] > 2]
    has_gaps = np.isnan(search.sample).any()
    for window in [*windows(numbers), *(windows(numbers, _NEAR_COLUMNS) if has_gaps else ())]:
        columns, cells = _complete_part(search, [index for index in window if index not in taken])
        if len(columns) < 2:
            continue
        spreads = cells.std(0)
        left = np.abs(np.diag(np.linalg.qr((cells - cells.mean(0)) / spreads, "r"))) / len(cells) ** 0.5
        # Only a near fit is worth the search for the columns' steps.
        noise = max(map(search.step, columns)) if (left < _MAX_BLUR).any() else 0.0
        noise = 3 * noise + 10 * FLOAT_ERROR * np.abs(cells).mean(0).max()
        is_near = (left < _MAX_BLUR) & (left * spreads <= noise)
        for place in np.flatnonzero(is_near):
            if not search.may_try(Equation):
                return
            others = [each for each in range(place) if left[each] > 1e-9 and columns[each] not in taken]
            terms = [columns[each] for each in np.array(others, int)[_matter(cells[:, others], cells[:, place])]]
            if 0 < len(terms) < (most_columns or np.inf) and (rule := _shortest(search, [columns[place], *terms])):
                taken.add(columns[place])
                search.twins |= set(rule.derived if len(terms) == 1 else ())
                if search.wants(rule) and rule.derived:
                    search.rules.append(rule)


def _complete_part(search: Search, window: list[int]) -> tuple[list[int], np.ndarray]:
    """As many of the least gappy columns as leave enough rows with no gap, from the smallest numbers up."""
    gaps = np.isnan(search.sample[:, window])
    order = np.argsort(gaps.sum(0), kind="stable")
    complete = (~np.logical_or.accumulate(gaps[:, order], 1)).sum(0)
    columns = np.array(window, int)[order[complete >= 2 * np.arange(len(window)) + _SPARE_ROWS]]
    if len(cells := search.cases(columns.tolist())) < len(columns) + _SPARE_ROWS:
        return [], cells
    sizes = np.abs(cells).mean(0)
    order = np.array([each for each in np.argsort(sizes) if np.ptp(cells[:, each]) and sizes[each] < 1e100], int)
    return columns[order].tolist(), cells[:, order]


def _regression(others: np.ndarray, column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weights, and how far each may be from the truth."""
    spreads = others.std(0)
    inverse = np.linalg.pinv(standard := (others - others.mean(0)) / spreads)
    weights = inverse @ (column - column.mean())
    noise = max((column - standard @ weights).std(), 1e-9 * column.std())
    return weights / spreads, _ERRORS * noise * np.linalg.norm(inverse, axis=1) / spreads


def _matter(others: np.ndarray, column: np.ndarray) -> np.ndarray:
    weights, doubts = _regression(others, column)
    return np.abs(weights) > doubts


def _shortest(search: Search, columns: list[int]) -> Equation | None:
    """The equation, with a subtotal in place of its parts."""
    rule = _fitted(search, columns)
    for earlier in reversed([each for each in search.seen if isinstance(each, Equation)]):
        if rule and len(set(earlier.columns) - set(rule.columns)) == 1 < len(earlier.columns) - 1:
            swapped = set(earlier.columns) ^ set(rule.columns[1:])
            rule = (columns[0] not in swapped and _fitted(search, [columns[0], *sorted(swapped)])) or rule
    return rule


def _fitted(search: Search, columns: list[int]) -> Equation | None:
    """The equation that gives the first column from the others, if all rows keep one."""
    cells = search.cases(columns)
    weights = np.array([-1.0, *map(_simplest, *_regression(cells[:, 1:], cells[:, 0]))])
    # Only the time between dates is an amount, though a count of days may restate one date.
    of_dates = weights / search.scale(columns) * np.isin(columns, list(search.dates))
    if abs(of_dates.sum()) > 1e-9 * np.abs(of_dates).sum() and list(np.abs(weights)) != [1, 1]:
        return None
    # A column that seldom moves gives a fit through its few other rows.
    if min(len(cells) - np.unique(each, return_counts=True)[1].max() for each in cells.T) < _SPARE_ROWS // 2:
        return None
    sums = cells @ weights
    constant = _simplest(-sums.mean(), np.ptp(sums) / 4 + 1e-12 * np.abs(cells * weights).mean())
    for rule in _options(search, columns, weights, constant):
        is_sharp = (rule.tolerance or 0) <= _MAX_BLUR * (cells.std(0) * np.abs(weights)).min() or not sums.std() > 1e-9
        if is_sharp and not rule.broken(cells).any() and not any(search.breaks(rule)):
            return rule
    return None


def _options(search: Search, columns: list[int], weights: np.ndarray, constant: float) -> list[Equation]:
    """The equation with ever more tolerance: exact, then with each column rounded, or with all the terms of a sum."""
    steps, distinct = [search.step(index) for index in columns], search.distinct[columns]
    grains = np.abs(weights) * steps
    lone = [place for place, sign in enumerate(np.sign(weights)) if (np.sign(weights) == sign).sum() == 1]
    total = lone[0] if lone else None if np.ptp(np.sign(weights)) == 0 else 0
    # A total with few values, or a coarser step, has a shape of its own that a sum of drawn parts would lose.
    merits = distinct * np.where(np.arange(len(columns)) == total, 2, 1)
    if len(columns) == 2:
        merits[np.isin(columns, list(search.dates))] = 0
    ranked = np.lexsort([-merits, grains.round(12)]).tolist()
    free = [place for place in ranked if search.can_derive(columns[place], columns)]
    choices = [(free[:1], 0.45 * grains.min())]
    if len(columns) > 2 and np.ptp(np.abs(weights)) == 0:
        choices.append((free[:1], 0.5001 * grains.sum()))
    else:
        choices += [([place] if place in free else free[:1], grains[place]) for place in ranked]
    text = _text(search, columns, weights, constant, total)
    return [
        Equation(text, columns, [columns[each] for each in own], weights.tolist(), constant, steps, float(slack), total)
        for own, slack in choices
    ]


def _simplest(value: float, doubt: float) -> float:
    """The number with the fewest digits within `doubt` of this one."""
    shortest = [float(f"{value:.{digits}e}") for digits in range(17)]
    fraction, inverse = Fraction(value).limit_denominator(12), Fraction(1, round(1 / value) or 1) if value else 0
    candidates = [0.0, *shortest[:2], float(fraction), float(inverse), *shortest[2:]]
    return next(each for each in candidates if abs(each - value) <= doubt)


def _text(search: Search, columns: list[int], weights: np.ndarray, constant: float, total: int | None) -> str:
    weights = weights / search.scale(columns)
    unit = weights[0] if total is None else -weights[total]
    terms = {index: weight / unit for index, weight in sorted(zip(columns, weights))}
    if total is None:
        return f"{_sum(search, terms, 0)} == {-constant / unit + 0:.10g}"
    del terms[columns[total]]
    return f"{search.spelt(columns[total])} == {_sum(search, terms, constant / unit)}"


def _sum(search: Search, terms: dict[int, float], constant: float) -> str:
    spelt = ["-" * int(weight < 0) + _term(search.spelt(index), abs(weight)) for index, weight in terms.items()]
    return " + ".join(spelt + [f"{constant:.10g}"] * bool(constant)).replace("+ -", "- ")


def _term(name: str, weight: float) -> str:
    times, over = f"{weight:.10g}", f"{1 / weight:.10g}"
    return name if times == "1" else f"{name} / {over}" if len(over) + 2 < len(times) else f"{times} * {name}"

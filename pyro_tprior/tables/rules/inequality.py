"""Orderings, such as a payment that never passes its bill, and bounds."""

from dataclasses import dataclass

import numpy as np

from . import calendar
from .equation import Equation
from .product import Product
from .rule import Rule, known_or, only
from .search import EVIDENCE, MIN_CASES, Search, sources, windows

# Numbers that only tend to be in order often are so in a small table.
_MIN_NUMBER_CASES, _MIN_OVERLAP, _TIED = 250, 0.02, 0.05
_MAX_RATIO, _NEAR, _NEAR_SHARE = 5, 0.9, 0.02
_GLANCE_ROWS, _FEW_VALUES, _FINE_STEPS, _TIGHT, _MAX_COORDINATES = 64, 16, 200, 0.25, 16


@dataclass
class Inequality(Rule):
    """Σ weights · cells + constant is at least 0, or above it if `strict`. `steps` are as in an `Equation`."""

    weights: list[float]
    constant: float
    steps: list[float]
    strict: bool = False

    def broken(self, cells: np.ndarray) -> np.ndarray:
        room, error = (cells * self.weights).sum(1) + self.constant, 1e-14 * np.abs(cells * self.weights).sum(1)
        return room <= error if self.strict else room < -error

    def mended(self, cells: np.ndarray, free: np.ndarray) -> np.ndarray:
        """The first free cell goes to the limit."""
        limits = cells - (cells @ self.weights + self.constant)[:, None] / self.weights
        steps = np.where(self.steps, self.steps, 1e-12 * np.abs(limits) + 1e-300) * np.sign(self.weights)
        ticks = np.floor(limits / steps + 1e-6) + 1 if self.strict else np.ceil(limits / steps - 1e-6)
        place = free.argmax(1)
        moved = np.where(self.steps, (ticks * steps).round(10), limits + steps * self.strict)
        return only(place, known_or(moved, limits)[np.arange(len(cells)), place], free)


class Floor(Inequality):
    """Keeps a part of a sum from being computed as negative. A real row that is so is its margin's to judge."""

    def broken(self, cells: np.ndarray) -> np.ndarray:
        return np.zeros(len(cells), bool)

    def strays(self, cells: np.ndarray) -> np.ndarray:
        return super().broken(cells)


def add_floors(search: Search) -> None:
    sums = [rule for rule in search.rules if isinstance(rule, Equation) and rule.text and len(rule.columns) > 2]
    for index in sorted({index for rule in sums for index in rule.columns} - {*search.dates, *search.data.inputs}):
        if (least := np.nanmin(search.column(index))) >= 0:
            search.rules.append(Floor("", [index], [], [1.0], 0.0, [search.step(index)], bool(least)))


def take(search: Search, rule: Inequality) -> None:
    """An ordering also gives the model the ratio or the difference, in which equality is a spike."""
    search.rules.append(rule)
    signs = rule.weights / search.scale(rule.columns)
    if len(signs) != 2 or rule.constant or abs(signs.sum()) > 1e-9 or len(search.hidden) >= _MAX_COORDINATES:
        return
    columns = [rule.columns[place] for place in signs.argsort()]
    cases = search.cases(columns) * search.scale(columns)
    if min(len(cases), *search.distinct[columns]) > _FEW_VALUES and search.twins.isdisjoint(columns):
        search.rules += filter(None, [_ratio(search, columns, cases) or _difference(search, columns, cases)])


def _ratio(search: Search, columns: list[int], cases: np.ndarray) -> Rule | None:
    """For amounts that are never negative, and are large beside their steps."""
    lower, upper = columns
    if lower in search.scales or cases.min() < 0 or np.median(cases[:, 1]) < _FINE_STEPS * search.step(lower):
        return None
    if (cases[:, 0] > _NEAR * cases[:, 1]).mean() < _NEAR_SHARE:  # Columns that never meet are fitted better as such.
        return None
    for each, base in (lower, upper), (upper, lower):
        steps = [search.step(each), search.step(base), 1e-12]
        # Over the lower column, a ratio may have a far heavier tail than the upper column has.
        is_tight = (np.nanmin(search.column(lower)) > 0) & (cases[:, 1] <= _MAX_RATIO * cases[:, 0]).all()
        divides = base == upper or is_tight
        if divides and steps[0] <= steps[1] and search.can_derive(each, columns):
            return Product("", [each, base, search.new_hidden()], [each], steps, None)
    return None


def _difference(search: Search, columns: list[int], cases: np.ndarray) -> Rule | None:
    """Not for columns that are far apart, which the model seldom swaps, and whose own margins are worth more."""
    spread, waits = np.ptp(np.quantile(cases, [0.1, 0.9], 0), axis=0).min(), np.diff(cases)
    if np.median(waits) > _TIGHT * spread and (waits == 0).mean() < _TIED:
        return None
    # The lower column keeps its own margin, unless the upper one has a spike.
    ties = [np.unique(each, return_counts=True)[1].max() / len(cases) for each in cases.T]
    for each, base in [columns, columns[::-1]][:: 1 if ties[1] > max(_TIED / 2, 2 * ties[0]) else -1]:
        if search.can_derive(each, columns):
            if counted := calendar.counted_from(search, each, base):
                return counted
            sign, steps = 1.0 if each == columns[1] else -1.0, [search.step(index) for index in (each, base, each)]
            if steps[0] <= steps[1] and not np.ptp(search.scale(columns)):
                return Equation("", [each, base, search.new_hidden()], [each], [sign, -sign, -1], 0, steps, None, 0)
    return None


def find(search: Search) -> None:
    """Pairs in one unit that overlap, and so would often be out of order if one were shuffled."""
    numbers = [index for index in search.numbers if search.distinct[index] > 2]
    numbers = [index for index in numbers if index in search.dates or index not in search.twins]
    found: dict[tuple[int, int], float] = {}
    for window in windows(numbers):
        cells = search.sample[:, window] * search.scale(window)
        some = cells[:: len(cells) // _GLANCE_ROWS + 1]
        in_order = ~(some[:, :, None] > some[:, None]).any(0) & (np.nanmax(cells, 0)[:, None] > np.nanmin(cells, 0))
        for lower, upper in np.argwhere(in_order & ~np.eye(len(window), dtype=bool)).tolist():
            pair = window[lower], window[upper]
            if pair not in found and not (cells[:, lower] > cells[:, upper]).any():
                found[pair] = _overlap(search, *pair) if search.may_try(Inequality) else 0.0
    exact, held = list(search.seen), []
    for lower, upper in sorted(filter(found.get, found), key=lambda pair: -found[pair]):  # The tightest first.
        if lower in sources(exact, {upper}) or upper in sources(exact, {lower}):
            continue
        weights = (search.scale([lower, upper]) * [-1, 1]).tolist()
        text = f"{search.spelt(lower)} <= {search.spelt(upper)}"
        rule = Inequality(text, [lower, upper], [], weights, 0.0, [search.step(lower), search.step(upper)])
        if not any(search.breaks(rule)) and search.wants(rule):
            held.append(rule)
    pairs = {tuple(rule.columns) for rule in search.seen if isinstance(rule, Inequality)}
    for rule in held:
        between = [each for each in numbers if {(rule.columns[0], each), (each, rule.columns[1])} <= pairs]
        if not between:
            take(search, rule)
        elif np.isnan(search.sample[:, between]).any(0).all():  # It is then all that keeps some rows in order.
            search.rules.append(rule)


def _overlap(search: Search, lower: int, upper: int) -> float:
    """The share of shuffled rows that would be out of order, or 0 if the ordering is not to be believed."""
    are_dates, cases = lower in search.scales, search.cases([lower, upper]) * search.scale([lower, upper])
    if (
        are_dates != (upper in search.scales)
        or (lower in search.dates) != (upper in search.dates)
        or len(cases) < MIN_CASES
    ):
        return 0.0
    first, second = cases.T
    overlap = np.sort(second).searchsorted(first).mean() / len(cases)
    if not (are_dates or ((first == second) & (first != 0)).mean() >= 4 * _TIED):
        digits = {np.ceil(-np.log10(step)).clip(0) if (step := search.step(index)) else -1 for index in (lower, upper)}
        if len(digits) > 1 or len(cases) < _MIN_NUMBER_CASES:
            return 0.0
    return overlap if overlap >= _MIN_OVERLAP and -len(cases) * np.log1p(-overlap) >= EVIDENCE else 0.0

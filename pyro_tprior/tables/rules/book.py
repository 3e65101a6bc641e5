"""All of a table's rules, as the change of coordinates between the user's rows and the model's.

The model learns every column of the table and then some hidden ones, such as the ratio of a payment to its bill. So it
can answer whichever cells a row has. A rule then says which cells add nothing to the others: `log_prob` leaves those
out, and a sample computes them.
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .calendar import Calendar, Weekdays
from .equation import Equation
from .gaps import Gap
from .inequality import Floor, Inequality
from .lookup import Lookup
from .not_applicable import NotApplicable
from .one_hot import OneHot
from .product import Product
from .rule import Rule, known_or

_KINDS: dict[str, type[Rule]] = {
    kind.__name__: kind
    for kind in (Calendar, Equation, Floor, Inequality, Lookup, NotApplicable, OneHot, Product, Weekdays)
}


class Independent(NamedTuple):
    """Rows in which each fact stands once."""

    rows: np.ndarray  # With the hidden columns.
    log_jacobians: np.ndarray  # For each cell, what its density gains as one of the user's columns.
    breaks: np.ndarray  # How many rules each row breaks.


@dataclass
class Book:
    """Rows are float64 with NaN for unknown. Methods add the hidden columns to rows that lack them.

    Attributes:
        width: The number of the user's columns.
        rules: Each stands after those that derive its columns.
        hidden: Each hidden column's number of levels, or 0 for a number.
        gaps: The ordinary ones.
        clocks: The dates and counters, whose later values are no anomalies.
    """

    width: int
    rules: list[Rule] = field(default_factory=list)
    hidden: list[int] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    clocks: list[int] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        rules = [{"kind": type(rule).__name__} | asdict(rule) for rule in self.rules]
        return {"rules": rules, "hidden": self.hidden, "gaps": list(map(asdict, self.gaps)), "clocks": self.clocks}

    @classmethod
    def from_json(cls, width: int, saved: dict[str, Any]) -> "Book":
        rules = [_KINDS[each.pop("kind")](**each) for each in map(dict, saved.get("rules", ()))]
        gaps = [Gap(**each) for each in saved.get("gaps", ())]
        return cls(width, rules, saved.get("hidden", []), gaps, saved.get("clocks", []))

    @property
    def is_plain(self) -> bool:
        """Whether the model's cells are just the user's, and free of rules."""
        return not (self.rules or self.hidden)

    @property
    def texts(self) -> list[str]:
        return list(dict.fromkeys(rule.text for rule in self.rules if rule.text))

    @property
    def derived(self) -> list[int]:
        return [index for rule in self.rules for index in rule.derived]

    @property
    def patterned(self) -> list[int]:
        """The derived columns whose values have a pattern that only whole rows show: a list's, or the clock's."""
        timed = [
            rule for rule in self.rules if isinstance(rule, Calendar) and len(rule.per_day) == len(rule.parts) == 2
        ]
        return [index for rule in self.rules if isinstance(rule, Lookup) or rule in timed for index in rule.derived]

    @property
    def gap_flags(self) -> list[int]:
        return [gap.flag for gap in self.gaps if gap.flag is not None]

    @cached_property
    def gates(self) -> dict[int, list[int]]:
        """For each flag, the cells that are empty where it is 1. Hidden cells go with those that they are made of."""
        gates = {rule.columns[-1]: rule.columns[1:-1] for rule in self.rules if isinstance(rule, NotApplicable)}
        for columns in gates.values():  # No gap is an ordinary one where its column does not apply.
            columns += [gap.flag for gap in self.gaps if gap.flag is not None and gap.columns[0] in columns]
        gates |= {gap.flag: gap.columns for gap in self.gaps if gap.flag is not None}
        return {flag: columns + self.hidden_with(columns) for flag, columns in gates.items()}

    @cached_property
    def members(self) -> np.ndarray:
        """Shaped (rules, the user's columns)."""
        return np.array([np.isin(range(self.width), rule.columns) for rule in self.rules], float)

    def about(self, *columns: int) -> list[Rule]:
        return [rule for rule in self.rules if not set(columns).isdisjoint(rule.columns)]

    def hidden_with(self, columns: list[int]) -> list[int]:
        """The hidden cells that need these to be known."""
        return [each for rule in self.about(*columns) if rule.derived for each in rule.columns if each >= self.width]

    def linked(self, index: int) -> set[int]:
        """A column, with all that it derives or is derived from, and so on."""
        columns = {index}
        while more := {each for rule in self.about(*columns) if rule.derived for each in rule.columns} - columns:
            columns |= more
        return columns

    def moving_with(self, index: int) -> list[int]:
        """A date or a counter, with the cells that would give its size away."""
        keys = (rule.columns[0] for rule in self.rules if isinstance(rule, Lookup) and index in rule.derived)
        moving = {index, *keys}
        for rule in self.rules:
            if not moving.isdisjoint(rule.columns):
                moving.update(rule.derived)
                if isinstance(rule, Calendar) and len(rule.per_day) == 1:
                    moving.add(rule.columns[1])  # The date's month, week or day.
        return sorted(moving)

    def widened(self, rows: np.ndarray) -> np.ndarray:
        wide = np.full((len(rows), self.width + len(self.hidden)), np.nan)
        wide[:, : rows.shape[1]] = rows
        return wide

    @np.errstate(all="ignore")
    def independent(self, raw: np.ndarray) -> Independent:
        """The user's rows, less the cells that follow from the others. A broken rule gives no cell."""
        rows = self.widened(raw)
        known, log_jacobians, breaks = rows.copy(), np.zeros(rows.shape), np.zeros(len(rows))
        for rule in self.rules:
            cells, is_hidden = known[:, rule.columns], np.greater_equal(rule.columns, self.width)
            breaks += (is_broken := rule.broken(cells))
            cells = np.where(is_hidden & ~is_broken[:, None], rule.solved(cells), cells)
            follows = ~np.isnan(implied := _implied(rule, cells))
            known[:, rule.columns] = known_or(cells, implied)
            rows[:, rule.columns] = np.where(is_hidden, cells, np.where(follows, np.nan, rows[:, rule.columns]))
            if is_hidden[-1]:
                log_jacobians[:, rule.columns[-1]] = np.nan_to_num(
                    rule.log_jacobian(cells) + 0 * cells[:, -1], posinf=0.0
                )
        return Independent(rows, log_jacobians, breaks)

    @np.errstate(all="ignore")
    def lean(self, known: np.ndarray) -> np.ndarray:
        """Solved rows without the cells that follow from the others, which is how the model knows them best."""
        rows = known.copy()
        for rule in self.rules:
            follows = ~np.isnan(_implied(rule, known[:, rule.columns]))
            rows[:, rule.columns] = np.where(follows, np.nan, rows[:, rule.columns])
        return rows

    def for_training(self, raw: np.ndarray) -> np.ndarray:
        """The user's rows, with all that their hidden cells and their gaps' flags can be."""
        rows = self.independent(raw).rows
        rows[:, : self.width], is_void = raw, self.void(rows)
        for gap in self.gaps:
            if gap.flag is not None:
                rows[:, gap.flag] = np.where(is_void[:, gap.columns[0]], np.nan, np.isnan(raw[:, gap.columns]).all(1))
        return rows

    @np.errstate(all="ignore")
    def solved(self, rows: np.ndarray) -> np.ndarray:
        """The rows, with every cell that the known ones determine, unless it does not apply."""
        rows, unknown = self.widened(rows), -1
        was_unknown = np.isnan(rows)
        while self.rules and unknown != (unknown := int(np.isnan(rows).sum())):
            for rule in sorted(self.rules, key=lambda rule: not isinstance(rule, NotApplicable)):
                rows[:, rule.columns] = rule.solved(rows[:, rule.columns])
        return np.where(was_unknown & self.void(rows), np.nan, rows)

    @np.errstate(all="ignore")
    def broken(self, rows: np.ndarray) -> np.ndarray:
        """Shaped (rows, rules)."""
        rows = self.widened(rows)
        return np.array([rule.broken(rows[:, rule.columns]) for rule in self.rules], bool).reshape(-1, len(rows)).T

    def break_counts(self, rows: np.ndarray) -> dict[str, int]:
        broken, texts = self.broken(rows), np.array([rule.text for rule in self.rules], object)
        return {text: int(broken[:, texts == text].any(1).sum()) for text in self.texts}

    @np.errstate(all="ignore")
    def settled(self, known: np.ndarray, drawn: np.ndarray, blanks: bool = True) -> np.ndarray:
        """Rows with the `known` cells, which are solved, and otherwise as near the `drawn` ones as the rules allow.

        With `blanks`, a cell stays empty where its flag says so.
        """
        is_void = self.void(known_or(known, drawn)) & np.isnan(known) & blanks
        rows, drawn = known.copy(), np.where(is_void, np.nan, drawn)
        for rule in reversed(self.rules):  # A known result limits what it follows from.
            cells = rows[:, rule.columns]
            if (own := ~np.isnan(cells[:, rule.is_derived]).all(1) & np.isnan(cells).any(1)).any():
                rows[np.ix_(own, rule.columns)] = rule.completed(cells[own], drawn[np.ix_(own, rule.columns)])
        for rule in self.rules:
            rows[:, rule.columns] = rule.completed(rows[:, rule.columns], drawn[:, rule.columns])
        return np.where(is_void, np.nan, known_or(rows, drawn))

    @np.errstate(all="ignore")
    def strays(self, rows: np.ndarray, known: np.ndarray, blanks: bool = True) -> np.ndarray:
        """Shaped (rows, rules): where settled rows miss a rule that their known cells leave open."""
        found = np.zeros((len(rows), len(self.rules)), bool)
        for place, rule in enumerate(self.rules):
            if blanks or not isinstance(rule, NotApplicable):
                found[:, place] = rule.strays(rows[:, rule.columns]) & ~rule.strays(known[:, rule.columns])
        return found

    @np.errstate(all="ignore")
    def mended(self, known: np.ndarray, drawn: np.ndarray, blanks: bool = True) -> np.ndarray:
        """Like `settled`, but the last rule that a row would miss first fixes one of its cells, and so on."""
        rows, fixed = self.settled(known, drawn, blanks), known.copy()
        for _ in range(len(self.rules) + 1):
            strays = self.strays(rows, known, blanks)
            if not len(left := np.flatnonzero(strays.any(1))):
                break
            for place, rule in enumerate(self.rules):
                if len(own := left[strays[left, place] & ~strays[left, place + 1 :].any(1)]):
                    cells = np.ix_(own, rule.columns)
                    fixed[cells] = known_or(fixed[cells], rule.mended(rows[cells], np.isnan(fixed[cells])))
            fixed[left] = self.solved(fixed[left])
            rows[left] = self.settled(fixed[left], drawn[left], blanks)
        return rows

    def with_chance_gaps(self, rows: np.ndarray, given: np.ndarray, uniform: Callable[[int], Any]) -> np.ndarray:
        """The user's columns, with the gaps that depend on nothing. `given` marks the cells that must stay."""
        rows = rows[:, : self.width].copy()
        for gap in self.gaps:
            if gap.flag is None:
                rows[np.ix_((uniform(len(rows)) < gap.share) & ~given[:, gap.columns].any(1), gap.columns)] = np.nan
        return rows

    def void(self, rows: np.ndarray) -> np.ndarray:
        """For each cell, whether a flag says that it is empty."""
        is_void = np.zeros(rows.shape, bool)
        for flag, columns in self.gates.items():
            is_void[:, columns] |= rows[:, flag, None] == 1
        return is_void


def _implied(rule: Rule, cells: np.ndarray) -> np.ndarray:
    """The derived cells as the others give them, and NaN elsewhere. A broken rule gives none."""
    sources = np.where(rule.is_derived | rule.broken(cells)[:, None], np.nan, cells)
    return np.where(rule.is_derived, rule.solved(sources), np.nan)

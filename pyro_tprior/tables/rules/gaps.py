"""Ordinary gaps, which samples have as the data does."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from ...data.units import MIN_UNITS
from .not_applicable import NotApplicable
from .search import Search

_MAX_FLAGS, _MIN_FLAG_ROWS, _LEVELS, _FALSE_ALARMS = 32, 8, 12, 0.01
_CELLS, _MAX_ROWS = 2**22, 20_000


@dataclass
class Gap:
    """Columns that are empty together.

    Attributes:
        share: Of the rows to which the columns apply.
        flag: The hidden column that is 1 in those rows, if they differ from the others. Else they fall by chance.
    """

    columns: list[int]
    share: float
    flag: int | None


def find(search: Search) -> list[Gap]:
    """What fewer than three units lack is not lacking in samples."""
    data = search.data
    if not data.survey.has_missing:
        return []
    rows = np.sort(data.by_weight(search.rows)[: min(_MAX_ROWS, max(len(search.sample), _CELLS // search.width))])
    cells = np.asarray(data.values[rows], float)
    gaps = np.isnan(cells).astype(np.float32)
    for rule in search.rules:
        if isinstance(rule, NotApplicable):
            gaps[np.flatnonzero(np.isin(cells[:, rule.columns[0]], rule.listed))[:, None], rule.columns[1:-1]] = np.nan
    alike = defaultdict(list)
    for index, column in enumerate(np.ascontiguousarray(gaps.T)):
        if index not in data.inputs and len(np.unique(data.units[rows[column == 1]])) >= MIN_UNITS:
            alike[column.tobytes()].append(index)
    found = [Gap(columns, float(np.nanmean(gaps[:, columns[0]])), None) for columns in alike.values()]
    if not found:
        return found
    once = np.unique(data.units[rows], return_index=True)[1] if data.groups is None else slice(None)
    strengths = _strengths(search, cells[once], gaps[once][:, [gap.columns[0] for gap in found]])
    for place in sorted(np.argsort(-strengths)[:_MAX_FLAGS]):
        if strengths[place] > 1:
            found[place].flag = search.new_hidden(2)
    return found


def _strengths(search: Search, cells: np.ndarray, flags: np.ndarray) -> np.ndarray:
    """How strongly each flag goes with another, or with some column. Chance seldom gives more than 1."""
    from scipy import special, stats

    numbers = stats.rankdata(cells[:, search.numbers], axis=0, nan_policy="omit") / len(cells)
    signs = [flags, np.isnan(cells[:, search.data.inputs]), numbers, np.abs(numbers - np.nanmean(numbers, 0))]
    for index in search.levels:
        commonest = np.argsort(-np.bincount(np.nan_to_num(cells[:, index]).astype(int)))[:_LEVELS]
        signs.append((cells[:, index, None] == commonest) + 0 * cells[:, index, None])
    first, second = (np.nan_to_num(each - np.nanmean(each, 0)) for each in (flags, np.hstack(signs, dtype=np.float32)))
    # Each sum's own terms bound its noise too, or two rare events that meet once would look related.
    noise = np.maximum(first.T**2 @ second**2, np.outer(first.var(0), second.var(0)) * len(cells))
    scores = np.abs(first.T @ second) / np.sqrt(noise + 1e-12)
    np.fill_diagonal(scores, 0)
    return scores.max(1) / -special.ndtri(_FALSE_ALARMS / 2 / scores.size) * (np.nansum(flags, 0) >= _MIN_FLAG_ROWS)

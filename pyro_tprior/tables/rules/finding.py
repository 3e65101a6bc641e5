"""Takes the rules that the user declares, and then searches for others."""

from collections.abc import Sequence

import numpy as np

from ...data import Dataset, Schema
from . import calendar, equation, gaps, inequality, lookup, not_applicable, one_hot, product
from .book import Book
from .parsing import columns_in, declare
from .search import MIN_CASES, Search

ALL = "all"
_STEADY, _DISTINCT, _DENSE = 0.995, 0.8, 0.5


@np.errstate(all="ignore")
def rules_of(
    data: Dataset, schema: Schema, rows: np.ndarray, declared: Sequence[str], ignored: Sequence[str] | None
) -> Book:
    """The rules of these rows, which are in random order. With `ignored` as None, nothing is searched for."""
    search = Search(data, rows)
    search.ignored = [columns_in(search, text) for text in ignored or () if text != ALL]
    for text in declared:
        declare(search, schema, text)
    if ignored is None:
        return Book(search.width, search.in_order(), search.hidden)
    if ALL not in ignored:
        not_applicable.find(search)
        one_hot.find(search)
        equation.find(search, most_columns=2)  # Before lookups, which would take a multiple for a list of its values.
        lookup.find(search)
        equation.find(search)
        product.find(search)
        inequality.find(search)
    inequality.add_floors(search)
    calendar.find(search)
    found = gaps.find(search)
    return Book(search.width, search.in_order(), search.hidden, found, [*search.dates, *_counters(search)])


def _counters(search: Search) -> list[int]:
    """Columns of different numbers that rise steadily down the table, or fill their range as serial numbers do."""
    found, places = [], np.sort(search.rows[: len(search.sample)])
    for index in np.flatnonzero(search.distinct >= max(MIN_CASES, _DISTINCT * len(places))).tolist():
        if index in {*search.scales, *search.levels}:
            continue
        values, rows = (each[~np.isnan(search.sample[:, index])] for each in (search.sample[:, index], places))
        rises = (np.diff(values) >= 0).all() and np.corrcoef(values, rows)[0, 1] >= _STEADY
        is_serial = search.distinct[index] == len(values) and _DENSE * np.ptp(values) <= len(search.data)
        if rises or (is_serial and not (values % 1).any()):
            found.append(index)
    return found

"""Chooses which of a table's columns are modelled, and reads them as numbers."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from .dataset import Dataset, chunks, spool
from .io import cells, dtypes
from .io.levels import find_levels, to_codes
from .io.listing import listed
from .io.table import BATCH_ROWS, Table

_SAMPLE_CELLS = 2000
_COUNTER_MIN_ROWS, _TOTALS_MIN_ROWS = 8, 4
_MAX_INFERRED_LEVELS, _MAX_LEVELS = 2000, 100_000

Levels = dict[str, list[str]]


def choose_features(table: Table, declared: Mapping[str, str], categories: bool) -> Dataset:
    """The numeric columns and, if the model takes them, the categories. `declared` overrides what is inferred."""
    for name in declared.keys() - set(table.names):
        verb = "exclude" if declared[name] == "carry" else "set the kind of"
        raise ValueError(f"cannot {verb} {name!r}: the columns of {table.origin} are {listed(table.names)}")
    samples = _samples(table)
    kinds = {name: declared.get(name) or _infer(sample, categories) for name, sample in zip(table.names, samples)}
    levels = _levels(table, kinds, declared) if categories else {}
    carried = {
        name: "excluded" if kind == "carry" else kind
        for name, kind in kinds.items()
        if kind not in ("number", "integer") and name not in levels
    }
    names = [name for name in table.names if name not in carried]
    values = _read(table, names, samples, levels) if names else np.empty((0, 0))
    head = np.array(values[: 10 * _SAMPLE_CELLS])
    for index, name in enumerate(names):
        if np.isnan(head[:, index]).all() and np.isnan(values[:, index]).all():
            carried[name] = "every cell is missing"
        elif name not in declared and name not in levels and _numbers_rows(name, head[:, index]):
            carried[name] = "row number"
        elif kinds[name] == "integer" and len(rows := np.flatnonzero(values[:, index] % 1 > 0)):
            cell = f"{table.origin}, row {rows[0] + 1}, column {name!r}"
            raise ValueError(f"{cell}: {values[rows[0], index]:g} is not a whole number, but its kind is integer")
    kept = [index for index, name in enumerate(names) if name not in carried]
    if not kept:
        raise ValueError(f"{table.origin} has no {'' if categories else 'numeric '}column to model: {listed(carried)}")
    if len(kept) < len(names):
        values, names = spool(chunk[:, kept] for _, chunk in chunks(values)), [names[index] for index in kept]
    if _ends_in_totals(values, np.array([name not in levels for name in names])):
        raise ValueError(f"{table.origin}, row {len(values)}: it holds the totals of the rows above. Remove it")
    levels = {name: levels[name] for name in names if name in levels}
    types = dtypes.describe(table, names)
    return Dataset(table.origin, values, (len(names),), names, carried, table, None, levels, dict(declared), types)


def select_features(table: Table, names: list[str], all_names: list[str], levels: Levels) -> Dataset:
    """A model's columns, by name. Without a header, columns must stand as they did in training."""
    if not table.has_header and len(table.names) in (len(all_names), len(names)):
        table.names = all_names if len(table.names) == len(all_names) else names
    if missing := [name for name in names if name not in table.names]:
        raise ValueError(f"{table.origin} lacks the column(s) {listed(missing)}, which the model was trained on")
    values = _read(table, names, _samples(table), levels)
    return Dataset(table.origin, values, (len(names),), names, table=table, levels=levels)


def _infer(sample: pa.Array, categories: bool) -> str:
    """A kind, or the reason for carrying the column. Text may yet turn out to be a category."""
    if categories and (cells.is_truth(sample) or pa.types.is_dictionary(sample.type)):
        return "category"
    if cells.is_numeric(sample):
        return "code" if cells.is_code(sample) else "number"
    return "date" if cells.is_date(sample) else "text"


def _levels(table: Table, kinds: dict[str, str], declared: Mapping[str, str]) -> Levels:
    """Those of the categories, and of text whose cells repeat."""
    columns = dict(zip(table.names, table.columns))
    wanted = [n for n, kind in kinds.items() if kind == "category" or (kind == "text" and cells.is_text(columns[n]))]
    numeric = [columns[name][:BATCH_ROWS] for name, kind in kinds.items() if wanted and kind in ("number", "integer")]
    gap_words, found = set[str]().union(*map(cells.gap_words, numeric)), {}
    for name in wanted:
        column = columns[name]
        limit = _MAX_LEVELS if kinds[name] == "category" else min(_MAX_INFERRED_LEVELS, len(column.drop_null()) // 2)
        levels = find_levels(column[:BATCH_ROWS], gap_words)  # Enough to tell free text, which may be huge.
        if len(levels) <= limit and len(column) > BATCH_ROWS:
            levels = find_levels(column, gap_words)
        if len(levels) <= limit:
            found[name] = levels
        elif name in declared:
            raise ValueError(f"column {name!r} has more than {_MAX_LEVELS:,} levels, too many for a category")
        else:
            kinds[name] = "text"
    return found


def _samples(table: Table) -> list[pa.Array]:
    """Filled cells of each column, from all over the first batch."""
    filled = [column[:BATCH_ROWS].drop_null() for column in table.columns]
    return [column[:: len(column) // _SAMPLE_CELLS + 1] for column in filled]


def _read(table: Table, names: list[str], samples: list[pa.Array], levels: Levels) -> np.ndarray:
    positions = [table.names.index(name) for name in names]
    numeric = [samples[position] for name, position in zip(names, positions) if name not in levels]
    decimal_comma = cells.uses_decimal_comma(numeric, table.comma_is_decimal)

    def blocks() -> Iterator[np.ndarray]:
        rows = 0
        for columns in table.batches():
            block = np.empty((len(columns[0]), len(names)), order="F")
            for index, position in enumerate(positions):
                if names[index] in levels:
                    block[:, index] = to_codes(columns[position], levels[names[index]])
                    continue
                try:
                    block[:, index] = cells.to_numbers(columns[position], decimal_comma)
                except cells.StrayCellError as stray:
                    raise ValueError(
                        f"{table.origin}, row {rows + stray.row + 1}, column {names[index]!r}: {stray.cell!r} is "
                        f"not a plain number. Write it like {'1234,5' if decimal_comma else '1234.5'}, "
                        f"leave the cell empty, or train with --exclude {names[index]!r}"
                    ) from None
            rows += len(block)
            yield np.ascontiguousarray(block)

    return spool(blocks())


def _numbers_rows(name: str, column: np.ndarray) -> bool:
    if not (column == column.round()).all():
        return False
    distinct = len(np.unique(column)) == len(column)
    if distinct and cells.names_an_index(name):
        return True
    if len(column) < _COUNTER_MIN_ROWS:
        return False
    return bool(np.mean(np.diff(column) == 1) >= 0.9 or (distinct and np.ptp(column) == len(column) - 1))


def _ends_in_totals(values: np.ndarray, is_numeric: np.ndarray) -> bool:
    if len(values) <= _TOTALS_MIN_ROWS:
        return False
    # A total is the largest of its column, which spares nearly all tables the sum.
    last = values[-1]
    if not (np.abs(last) > np.fmax.reduce(np.abs(values[-_SAMPLE_CELLS:-1])))[is_numeric].any():
        return False
    totals = sum(np.nansum(chunk, 0) for _, chunk in chunks(values[:-1]))
    return bool(np.isclose(last, totals, rtol=1e-6, atol=0)[is_numeric & ~np.isnan(last)].all())

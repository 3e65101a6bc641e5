"""Chooses which of a table's columns are modelled, and reads them as numbers."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from .dataset import Dataset, chunks, spool
from .io import cells
from .io.listing import listed
from .io.table import BATCH_ROWS, Table

_SAMPLE_CELLS = 2000
_COUNTER_MIN_ROWS, _TOTALS_MIN_ROWS = 8, 4


def choose_features(table: Table, exclude: Sequence[str] = ()) -> Dataset:
    """The numeric columns, less the excluded ones and those that only number the rows."""
    if unknown := [name for name in exclude if name not in table.names]:
        raise ValueError(f"cannot exclude {unknown[0]!r}: the columns of {table.origin} are {listed(table.names)}")
    carried, samples = {}, _samples(table)
    for name, column in zip(table.names, samples):
        if name in exclude:
            carried[name] = "excluded"
        elif not cells.is_numeric(column):
            carried[name] = "date" if pa.types.is_temporal(column.type) else "text"
        elif cells.is_code(column):
            carried[name] = "code"
    names = [name for name in table.names if name not in carried]
    values = _read(table, names, samples) if names else np.empty((0, 0))
    head = np.array(values[: 10 * _SAMPLE_CELLS])
    for index, name in enumerate(names):
        if np.isnan(head[:, index]).all() and np.isnan(values[:, index]).all():
            carried[name] = "every cell is missing"
        elif _numbers_rows(name, head[:, index]):
            carried[name] = "row number"
    kept = [index for index, name in enumerate(names) if name not in carried]
    if not kept:
        raise ValueError(f"{table.origin} has no numeric column to model: {listed(carried)}")
    if len(kept) < len(names):
        values = spool(chunk[:, kept] for _, chunk in chunks(values))
    if _ends_in_totals(values):
        raise ValueError(f"{table.origin}, row {len(values)}: it holds the totals of the rows above. Remove it")
    return Dataset(table.origin, values, (len(kept),), [names[index] for index in kept], carried, table)


def select_features(table: Table, names: list[str], all_names: list[str]) -> Dataset:
    """A model's columns, by name. Without a header, columns must stand as they did in training."""
    if not table.has_header and len(table.names) in (len(all_names), len(names)):
        table.names = all_names if len(table.names) == len(all_names) else names
    if missing := [name for name in names if name not in table.names]:
        raise ValueError(f"{table.origin} lacks the column(s) {listed(missing)}, which the model was trained on")
    return Dataset(table.origin, _read(table, names, _samples(table)), (len(names),), names, table=table)


def _samples(table: Table) -> list[pa.Array]:
    """Filled cells of each column, from all over the first batch."""
    filled = [column[:BATCH_ROWS].drop_null() for column in table.columns]
    return [column[:: len(column) // _SAMPLE_CELLS + 1] for column in filled]


def _read(table: Table, names: list[str], samples: list[pa.Array]) -> np.ndarray:
    positions = [table.names.index(name) for name in names]
    decimal_comma = cells.uses_decimal_comma([samples[position] for position in positions], table.comma_is_decimal)

    def blocks() -> Iterator[np.ndarray]:
        rows = 0
        for columns in table.batches():
            block = np.empty((len(columns[0]), len(names)), order="F")
            for index, position in enumerate(positions):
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


def _ends_in_totals(values: np.ndarray) -> bool:
    if len(values) <= _TOTALS_MIN_ROWS:
        return False
    # A total is the largest of its column, which spares nearly all tables the sum.
    last = values[-1]
    if not (np.abs(last) > np.fmax.reduce(np.abs(values[-_SAMPLE_CELLS:-1]))).any():
        return False
    totals = sum(np.nansum(chunk, 0) for _, chunk in chunks(values[:-1]))
    return bool(np.isclose(last, totals, rtol=1e-6, atol=0)[~np.isnan(last)].all())

"""Which rows are independent of each other. Copies of one row, or the rows of one group, are a single unit."""

from collections.abc import Iterable

import numpy as np

MIN_UNITS = 3  # What fewer units hold is neither saved nor sampled.
_CHANCE_SHARE = 0.01
_MAX_SINGLES, _COMMON_SHARE, _MANY_SHARE, _MANY_ROWS = 0.1, 0.05, 0.01, 30


def identities(blocks: Iterable[np.ndarray]) -> np.ndarray:
    """For each row of these blocks, the number of the first row that is equal to it."""
    hashes = []
    for block in blocks:
        block = np.ascontiguousarray(np.where(block == block, block + 0, np.nan) if block.dtype.kind == "f" else block)
        hashes.append(np.fromiter(map(hash, block.view(f"V{block[0].nbytes}").ravel().tolist()), np.int64))
    _, firsts, kinds = np.unique(np.concatenate(hashes), return_index=True, return_inverse=True)
    return firsts[kinds]


def units_of(values: np.ndarray, firsts: np.ndarray) -> np.ndarray:
    """A code for each row's unit. Equal rows are copies, unless the table has so few possible rows that they recur.

    A survey with three questions has thousands of equal rows. They are as many people, and holding out all of one
    kind would hide that kind from the model.
    """
    rows, counts = len(firsts), np.bincount(firsts, minlength=len(firsts))
    repeated = np.flatnonzero(counts > 1)
    recurs = np.zeros(rows, bool)
    recurs[_equal_by_chance(values, repeated, counts[repeated])] = True
    if np.count_nonzero(counts == 1) < _MAX_SINGLES * rows:
        recurs |= counts >= min(_COMMON_SHARE * rows, max(_MANY_SHARE * rows, _MANY_ROWS))
    return np.where(recurs[firsts], np.arange(rows), firsts)


def holders(codes: np.ndarray, units: np.ndarray, size: int) -> np.ndarray:
    """How many units hold each of `size` codes. NaN is no code."""
    seen = ~np.isnan(codes)
    return np.bincount(np.unique(units[seen] * size + codes[seen].astype(np.int64)) % size, minlength=size)


def _equal_by_chance(values: np.ndarray, repeated: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The repeated rows that independent columns, with the shares that the other rows show, would often give too."""
    rows, varying = len(values), 0
    expected = rows / counts
    for column in values.T if len(repeated) else ():
        _, places, holding = np.unique(column, return_inverse=True, return_counts=True)
        if len(holding) > 1:
            varying += 1
            expected = expected * (holding[places[repeated]] - counts) / (rows - counts)
        if varying > 1 and not (expected >= _CHANCE_SHARE).any():
            break
    return repeated[expected >= _CHANCE_SHARE] if varying > 1 else repeated

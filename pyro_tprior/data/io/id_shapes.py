"""Learns the shape of a column's ids without keeping any, and makes new ones that none of them can equal.

A shape is these facts:
    mask: for each place in an id, the characters that may stand there.
    free: a range of keys that no real id has. An id's key is the number that its last places spell.
    counts: whether the ids count up.
"""

import math
import re
import string
from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..units import MIN_UNITS
from . import contents

Shape = dict[str, Any]
_ALPHABETS = string.digits, string.ascii_uppercase, string.ascii_lowercase
_MAX_KEYS, _MAX_LENGTH, _SAMPLE_CELLS, _USUAL_SHARE = 10**15, 80, 2000, 0.8


def distinct(column: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    """The filled cells as trimmed text, each once, and how many rows hold each."""
    column = contents.decoded(column)
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column).cast(pa.int64(), safe=False)
    text = contents.without(pc.utf8_trim_whitespace(column.cast(pa.string())), contents.USUAL_GAPS)
    return (found := text.drop_null().value_counts()).field(0), found.field(1).to_numpy()


def look_like_codes(cells: pa.Array) -> bool:
    """Whether most cells have one pattern of letters, digits and punctuation, as C00017 or a UUID do."""
    some = _some(cells)
    patterns = Counter(_pattern(cell) for cell in some if cell.count(" ") < 2 and re.search(r"\d.*\d.*\d", cell))
    is_counter = _counter(some) is not None and len(some) >= 100 and " " not in some[0]
    return is_counter or (
        max(patterns.values(), default=0) >= _USUAL_SHARE * len(some) > 0 and len(some[0]) < _MAX_LENGTH
    )


def describe(ids: pa.Array) -> Shape:
    """The shape of these distinct ids."""
    some = _some(ids)
    if around := _counter(some):
        own = ids.filter(contents.matches(ids, r"\d+".join(f"\\Q{each}\\E" for each in around)))
        width = pc.max(pc.utf8_length(own)).as_py() - len("".join(around))
        is_padded = bool(contents.count(own, rf"\Q{around[0]}\E0\d.*"))
        first = string.digits if is_padded else "12345678" if width == 19 else "123456789"  # 64 bits end at 9.2e18.
        mask = [*around[0], first, *[string.digits] * (width - 1), *around[1]]
    else:
        pattern = Counter(map(_pattern, some)).most_common(1)[0][0]
        mask = _mask([cell[:_MAX_LENGTH] for cell in some if _pattern(cell) == pattern])
    keys = _keys(ids, mask)
    edges = np.concatenate([[-1], keys, [math.prod(len(mask[place]) for place in _key_places(mask))]])
    widest = int(np.diff(edges)[::-1].argmax())
    low, high = int(edges[-2 - widest]), int(edges[-1 - widest])
    grid = 10 ** max(1, len(str((high - low) // 4)) - 1)  # Round ends do not give the ids beside them away.
    start, stop = (low // grid + 1) * grid, high // grid * grid
    counts = around is not None and len(keys) > 0 and bool(np.ptp(keys) < 2 * len(keys))
    return {"mask": mask, "free": [start, stop] if start < stop else [0, 0], "counts": counts}


def fresh(shape: Shape, count: int, random: np.random.Generator) -> pa.Array:
    """Distinct ids as text. Those for which the free range has no room are longer than the real ones."""
    mask, (start, stop), places = shape["mask"], shape["free"], _key_places(shape["mask"])
    room, size = min(count, stop - start), math.prod(len(mask[place]) for place in places)
    keys = start + (np.arange(room) if shape["counts"] else random.choice(stop - start, room, replace=False))
    keys, parts = np.append(keys, size + np.arange(count - room)).astype(np.int64), []
    for place, alphabet in reversed(list(enumerate(mask))):
        keys, digits = np.divmod(keys, len(alphabet)) if place in places else (keys, None)
        parts.append(
            pa.array(list(alphabet)).take(random.integers(len(alphabet), size=count) if digits is None else digits)
        )
        if place == min(places, default=0):
            parts.append(pc.fill_null(pa.array(keys, mask=keys == 0).cast(pa.string()), ""))
    return pc.binary_join_element_wise(*reversed(parts), "")


def _some(cells: pa.Array) -> list[str]:
    return cells[:: len(cells) // _SAMPLE_CELLS + 1].to_pylist()


def _pattern(cell: str) -> str:
    return re.sub(r"[^\W_]", "x", cell[:_MAX_LENGTH])


def _counter(ids: list[str]) -> tuple[str, str] | None:
    """The text before and after the number, if that is all that differs between most ids."""
    found = (re.fullmatch(r"(.*?)[0-9]+([^0-9]*)", cell) for cell in ids if len(cell) < _MAX_LENGTH)
    for around, count in Counter((each[1], each[2]) for each in found if each).most_common(1):
        if count >= _USUAL_SHARE * len(ids) and (count >= MIN_UNITS or around == ("", "")):
            return around
    return None


def _mask(ids: list[str]) -> list[str]:
    """The characters that ids of one pattern have in each place, or whole alphabets where some are rare."""
    is_hex, mask = all(re.fullmatch(r"[\da-fA-F\W_]*", cell) for cell in ids), []
    for seen in map(Counter, zip(*ids)):
        text = "".join(sorted(seen))
        is_common = min(seen.values()) >= MIN_UNITS and (len(seen) == 1 or not text.isdigit())
        whole = [each[: 6 if is_hex and each.isalpha() else None] for each in _ALPHABETS if set(each) & set(text)]
        mask.append(text if is_common or not text.isalnum() else "".join(whole) or string.ascii_lowercase)
    for place in reversed(range(len(mask) - 1)):  # A number's leading digits are free, even if they never change.
        if mask[place].isdigit() and mask[place + 1] == string.digits:
            mask[place] = string.digits
    return mask


def _key_places(mask: list[str]) -> list[int]:
    places = [place for place, alphabet in enumerate(mask) if len(alphabet) > 1]
    while math.prod(len(mask[place]) for place in places) > _MAX_KEYS:
        del places[0]
    return places


def _keys(ids: pa.Array, mask: list[str]) -> np.ndarray:
    """The keys that real ids have, rising. An id of another length, or with other characters, has none."""
    ids = ids.filter(pc.equal(pc.utf8_length(ids), len(mask)))
    keys = np.zeros(len(ids))
    for place in _key_places(mask):
        digits = pc.index_in(pc.utf8_slice_codeunits(ids, place, place + 1), pa.array(list(mask[place])))
        keys = keys * len(mask[place]) + digits.to_numpy(zero_copy_only=False)
    return np.unique(keys[~np.isnan(keys)]).astype(np.int64)

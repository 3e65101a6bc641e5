"""The levels of a category: found in a column, and matched with the cells of another."""

from collections.abc import Collection
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .cells import MISSING

# These also name real levels, such as no insurance or an answer withheld.
_AMBIGUOUS = {"none", "nil", "missing", "?", "-", "--", "–", "—", "."}
_TRUTHS = {"false": "0", "true": "1"}


def as_text(column: pa.Array) -> pa.Array:
    return pc.utf8_trim_whitespace(pc.cast(column, pa.string()))


def find_levels(column: pa.Array, gap_words: Collection[str]) -> list[str]:
    """In a categorical's own order, and otherwise sorted. `gap_words` mark the gaps in the table's numbers."""
    if pa.types.is_dictionary(column.type):
        return list(dict.fromkeys(as_text(pc.unique(column).dictionary).to_pylist()))
    words = pc.unique(as_text(column)).drop_null().to_pylist()
    gaps = set(MISSING) - (_AMBIGUOUS - set(gap_words))
    codes = [word for word in words if word.lower() not in gaps]
    if len(codes) > 2 and "na" not in gap_words and all(len(code) == 2 and code.isupper() for code in codes):
        gaps.remove("na")  # North America, or Namibia.
    return sorted((word for word in words if word.lower() not in gaps), key=lambda word: (_key(word), word))


def to_codes(column: pa.Array, levels: list[str]) -> np.ndarray:
    """Each cell's position among the levels, as a float. A new level comes after the last, and a gap is NaN."""
    text = as_text(column)
    words = pc.unique(text).drop_null()
    codes = [*codes_of(words.to_pylist(), levels), np.nan]
    return np.array(codes, float)[pc.fill_null(pc.index_in(text, words), len(words)).to_numpy()]


def codes_of(words: list[str], levels: list[str]) -> list[float]:
    exact = {level: code for code, level in enumerate(levels)}
    loose = {} if exact.keys() >= set(words) else {_key(level): code for level, code in exact.items()}
    return [
        exact.get(word, loose.get(_key(word), np.nan if word.lower() in MISSING else len(levels))) for word in words
    ]


def are_truths(levels: list[str]) -> bool:
    """Whether the levels are false and true, whose codes are their values as numbers."""
    return [level.lower() for level in levels] == ["false", "true"]


def _key(word: str) -> str:
    """The same for spellings that differ in case, or that stand for one number."""
    word = _TRUTHS.get(word.casefold(), word.casefold())
    with suppress(ValueError):
        return f"{float(word):+030.8f}" if len(word) < 16 else word
    return word

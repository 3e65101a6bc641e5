"""The levels of a category: found in a column, and matched with the cells of another."""

import re
import unicodedata
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .contents import MISSING, PLAIN, is_gap, is_text
from .formulas import unguard

# These also name real levels, such as no insurance or an answer withheld.
_AMBIGUOUS = {"none", "nil", "missing", "?", "-", "--", "–", "—", "."}
_TRUTHS = {"false": "0", "true": "1"}


def can_have_levels(column: pa.ChunkedArray) -> bool:
    try:
        _words(column[:1000])
    except pa.ArrowException:
        return False
    return True


def count_levels(column: pa.ChunkedArray, gap_words: Callable[[], set[str]]) -> dict[str, int]:
    """The rows of each level: in a categorical's own order, and otherwise sorted.

    `gap_words` gives the words that mark gaps in the table's numbers.
    """
    words, places = _words(column)
    counts: dict[str, int] = {}
    for word, rows in zip(words, np.bincount(places, minlength=len(words)).tolist()):
        counts[word] = counts.get(word, 0) + rows
    if pa.types.is_dictionary(column.type):
        return counts
    gaps = {word.lower() for word in counts}.intersection(MISSING)
    if gaps & _AMBIGUOUS:
        gaps -= _AMBIGUOUS - gap_words()
    codes = [word for word in counts if word.lower() not in gaps]
    if "na" in gaps and len(codes) > 2 and all(len(code) == 2 and code.isupper() for code in codes):
        gaps -= {"na"} - gap_words()  # North America, or Namibia.
    return {word: counts[word] for word in sorted(counts, key=lambda w: (_key(w), w)) if word.lower() not in gaps}


def respellings(counts: dict[str, int]) -> dict[str, str]:
    """The levels that only spell a commoner one another way, each with that one."""
    usual: dict[tuple, str] = {}
    others = {}
    for word in sorted(counts, key=lambda word: -counts[word]):
        # In short codes, such as the genotypes Aa and AA, case has a meaning.
        is_code = len(word) <= 2 and word.lower() != "no"
        key = (unicodedata.normalize("NFKC", word),) if is_code or word[0].isdigit() else _key(word)
        if usual.setdefault(key, word) != word:
            others[word] = usual[key]
    return others


def to_codes(column: pa.ChunkedArray, levels: list[str]) -> np.ndarray:
    """Each cell's position among the levels, as a float. A new level comes after the last, and a gap is NaN."""
    words, places = _words(column)
    return np.array([*codes_of(words, levels), np.nan], float)[places]


def codes_of(words: Sequence[str], levels: list[str]) -> list[float]:
    exact = dict(zip(levels, range(len(levels))))
    if all(word in exact for word in words):
        return [exact[word] for word in words]
    loose = {_key(level): code for level, code in exact.items()}
    return [exact.get(word, np.nan if is_gap(word) else loose.get(_key(word), len(levels))) for word in words]


def are_truths(levels: list[str]) -> bool:
    """Whether the levels are false and true, whose codes are their values as numbers."""
    return [level.lower() for level in levels] == ["false", "true"]


def _words(column: pa.ChunkedArray) -> tuple[list[str], np.ndarray]:
    """The column's distinct cells as trimmed text, and each row's place among them. A null's comes after the last."""
    if pa.types.is_floating(column.type):
        column = pc.if_else(
            pc.is_nan(column), None, column.cast(pa.float64()) if column.type.bit_width < 32 else column
        )
    elif pa.types.is_null(column.type):
        column = column.cast(pa.string())
    encoded = column if pa.types.is_dictionary(column.type) else column.dictionary_encode()
    encoded = encoded.chunk(0) if encoded.num_chunks == 1 else _unified(encoded)
    cells = encoded.dictionary if is_text(encoded.dictionary) else encoded.dictionary.cast(pa.string())
    words, places = [(cell or "").strip() for cell in cells.to_pylist()], encoded.indices
    if places.null_count:
        places = pc.fill_null(places.cast(pa.int64()), len(words))
    return words, places.to_numpy().astype(np.intp)


def _unified(column: pa.ChunkedArray) -> pa.DictionaryArray:
    return column.cast(pa.dictionary(pa.int32(), column.type.value_type)).unify_dictionaries().combine_chunks()


def _key(word: str) -> tuple[int, float, str]:
    """A sort key that all spellings of one word or one number share. Numbers sort first."""
    word = " ".join(unicodedata.normalize("NFKC", unguard(word)).casefold().split())
    word = _TRUTHS.get(word, word)
    if len(word) < 16 and re.fullmatch(PLAIN, number := word.replace(",", ".")):
        return 0, float(number), ""
    return 1, 0.0, word.removesuffix(".")

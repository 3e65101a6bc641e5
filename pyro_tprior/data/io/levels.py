"""The levels of a category: found in a column, and matched with the cells of another."""

import re
import unicodedata
from collections.abc import Callable, Container, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .contents import MISSING, PLAIN, is_gap, is_text
from .formulas import unguard

PLACEHOLDER = "(rare)"  # It stands in new rows for any level that the model does not know by name.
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
    if meant := gaps.intersection(possible_levels(list(counts))):
        gaps -= meant - gap_words()
    return {word: counts[word] for word in sorted(counts, key=lambda w: (_key(w), w)) if word.lower() not in gaps}


def possible_levels(words: list[str]) -> set[str]:
    """The spellings of a gap that are levels in a column of these words, unless the table's numbers use them too."""
    codes = [word for word in words if not is_gap(word)]
    are_codes = len(codes) > 2 and all(len(code) == 2 and code.isupper() for code in codes)
    return _AMBIGUOUS | {"na"} if are_codes and "NA" in words else set(_AMBIGUOUS)  # North America, or Namibia.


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


def to_codes(column: pa.ChunkedArray, levels: list[str], not_gaps: Callable[[], Container[str]]) -> np.ndarray:
    """Each cell's position among the levels, as a float. An unknown level comes after the last, and a gap is NaN."""
    words, places = _words(column)
    if pa.types.is_dictionary(column.type):
        return np.array([*codes_of(words, levels, lambda: MISSING), np.nan], float)[places]
    return np.array([*codes_of(words, levels, not_gaps), np.nan], float)[places]


def codes_of(words: Sequence[str], levels: list[str], not_gaps: Callable[[], Container[str]] = set) -> list[float]:
    """The words' codes. A word is a gap only if it spells no level, and is not among those that `not_gaps` gives."""
    exact = dict(zip(levels, range(len(levels))))
    if all(word in exact for word in words):
        return [exact[word] for word in words]
    loose = {_key(level): code for level, code in exact.items()}

    def code(word: str) -> float:
        if word and (key := _key(word)) in loose:
            return loose[key]
        return np.nan if is_gap(word) and not (word and word.lower() in not_gaps()) else len(levels)

    return [exact[word] if word in exact else code(word) for word in words]


def identities(column: pa.ChunkedArray, gap_words: Callable[[], set[str]]) -> np.ndarray:
    """A number for each row, from 0, which rows share if their cells are equal. Each gap has its own."""
    try:
        words, places = _words(column)
    except pa.ArrowException:  # Such as lists or bytes.
        spelled = [None if cell is None else repr(cell) for cell in column.to_pylist()]
        words, places = _words(pa.chunked_array([spelled], pa.string()))
    meant = MISSING if pa.types.is_dictionary(column.type) else possible_levels(words) - gap_words()
    known: dict[str, int] = {}
    numbers = [
        -1 if is_gap(word) and word.lower() not in meant else known.setdefault(word, len(known)) for word in words
    ]
    codes = np.array([*numbers, -1])[places]
    codes[codes < 0] = len(known) + np.arange((codes < 0).sum())
    return np.unique(codes, return_inverse=True)[1]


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

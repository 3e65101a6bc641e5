"""What a column's cells are: numbers, missing values or text."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MISSING = ["", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "-nan", "null", "none", "nil", "missing"]
MISSING += ["?", "-", "--", "–", "—", ".", "\\n"]
_PLAIN = r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|[-+]?inf(inity)?"
# A column of these is meant as numbers, so it must not pass for text: it gets an error that says why.
_DRESSED = (
    r"[(<>~']?[-+]?[$€£¥]? ?[-+]?(\d{1,3}([.,'’ \x{a0}\x{202f}]\d{2,3})*[.,'’ \x{a0}\x{202f}]\d{3}|\d+)([.,]\d+)?"
    r"(e[-+]?\d+)?([ \x{a0}]?[%$€£¥]| [a-z]{1,3}|-)?\)?"
)
_DATE = (
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ](\d\d?|[a-z]{3,9})[-/. ]\d{2,4}|[a-z]{3,9}\.? \d\d?,? \d{4}|\d\d?:\d\d)"
    r"([ t,:].*)?"
)
_COMMA_DECIMAL = r"[-+]?\d*,\d+(e[-+]?\d+)?"
_COMMA_THOUSANDS = r"[-+]?[1-9]\d{0,2},\d{3}"


class StrayCellError(ValueError):
    def __init__(self, row: int, cell: str) -> None:
        self.row, self.cell = row, cell


def is_text(column: pa.Array) -> bool:
    kind = column.type
    return pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind)


def is_numeric(column: pa.Array) -> bool:
    """Whether the column's type, or at least half of its filled cells, are numbers."""
    if not is_text(column):
        kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)
        return pa.types.is_null(column.type) or any(is_kind(column.type) for is_kind in kinds)
    filled = _tidy(column).drop_null()
    return 2 * _count(filled, f"{_PLAIN}|{_COMMA_DECIMAL}|{_DRESSED}") >= len(filled)


def is_word(cell: str) -> bool:
    return not is_numeric(pa.array([cell]))


def is_code(column: pa.Array) -> bool:
    """Whether the cells are digits that a float would change: with zeros in front, or too many of them."""
    if not (is_text(column) or pa.types.is_integer(column.type)):
        return False
    filled = _tidy(column).drop_null()
    return _count(filled, r"0\d{2,}|-?\d{16,}") > 0 and _count(filled, r"-?\d+") == len(filled)


def is_date(column: pa.Array) -> bool:
    """Whether the column's type, or most of its filled cells, are dates or times of day."""
    if not is_text(column):
        return pa.types.is_temporal(column.type)
    filled = _tidy(column).drop_null()
    return 2 * _count(filled, _DATE) > len(filled)


def is_truth(column: pa.Array) -> bool:
    """Whether the cells are true and false."""
    if not is_text(column):
        return pa.types.is_boolean(column.type)
    words = {word.strip().lower() for word in pc.unique(column).drop_null().to_pylist()} - set(MISSING)
    return bool(words) and words <= {"true", "false"}


def gap_words(column: pa.Array) -> set[str]:
    """The ways in which the column spells a missing cell."""
    if not is_text(column):
        return set()
    words = pc.utf8_lower(pc.utf8_trim_whitespace(pc.cast(column, pa.string())))
    return set(pc.unique(words.filter(pc.is_in(words, pa.array(MISSING)))).to_pylist())


def uses_decimal_comma(columns: list[pa.Array], likely: bool) -> bool:
    """Whether these numeric columns write 1,5 for 1.5. A cell such as 1,234 shows nothing by itself."""
    commas = unsure = points = 0
    for column in filter(is_text, columns):
        tidy = _tidy(column)
        commas += _count(tidy, _COMMA_DECIMAL)
        unsure += _count(tidy, _COMMA_THOUSANDS)
        points += _count(tidy, r"[-+]?\d*\.\d+(e[-+]?\d+)?")
    return commas > points and (likely or commas > unsure)


def to_numbers(column: pa.Array, decimal_comma: bool) -> np.ndarray:
    """The column as float64, with NaN where a cell is missing."""
    if not is_text(column):
        if not is_numeric(column):
            raise StrayCellError(0, str(column[0]))
        return pc.cast(column, pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    if not decimal_comma:
        try:
            return pc.cast(column, pa.float64()).to_numpy(zero_copy_only=False)
        except pa.ArrowInvalid:
            pass  # Some cell needs tidying, which is slower.
    tidy = _tidy(column)
    if decimal_comma:
        tidy = pc.replace_substring(pc.replace_substring(tidy, ".", "!"), ",", ".")
    stray = pc.index(_matches(tidy, _PLAIN), False).as_py()
    if stray >= 0:
        raise StrayCellError(stray, column[stray].as_py())
    return pc.cast(tidy, pa.float64()).to_numpy(zero_copy_only=False)


def as_inert_text(column: pa.Array) -> pa.Array:
    """Put an apostrophe before each cell that a spreadsheet would run as a formula."""
    column = pc.cast(column, pa.string())
    is_number = _matches(column, r"[-+]?[\d.,]*(e[-+]?\d+)?")
    risky = pc.and_not(pc.match_substring_regex(column, r"^(\s*[-+=@]|[\t\r])"), is_number)
    return pc.if_else(risky, pc.binary_join_element_wise("'", column, ""), column)


def names_an_index(name: str) -> bool:
    pattern = r"id|idx|index|row|row[ _.]?(id|no|num|number|names?)|no\.?|#|unnamed: ?0|unnamed_1|__index_level_0__"
    return re.fullmatch(pattern, name, re.IGNORECASE) is not None


def _tidy(column: pa.Array) -> pa.Array:
    tidy = pc.replace_substring(pc.utf8_lower(pc.utf8_trim_whitespace(pc.cast(column, pa.string()))), "−", "-")
    for word, number in (("true", "1"), ("false", "0")):
        tidy = pc.if_else(pc.equal(tidy, word), number, tidy)
    return pc.if_else(pc.is_in(tidy, pa.array(MISSING)), pa.scalar(None, pa.string()), tidy)


def _matches(column: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(column, f"^({pattern})$")


def _count(column: pa.Array, pattern: str) -> int:
    return pc.sum(_matches(column, pattern)).as_py() or 0

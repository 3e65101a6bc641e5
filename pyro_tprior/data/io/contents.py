"""What a column's cells are: numbers, missing values or text."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MISSING = ["", "na", "n/a", "n.a.", "n.a", "#n/a", "#na", "<na>", "nan", "-nan", "null", "(null)", "none", "nil"]
MISSING += ["missing", "?", "-", "--", "–", "—", ".", "\\n"]
MISSING += ["#ref!", "#div/0!", "#value!", "#name?", "#num!", "#null!", "#spill!", "#calc!"]  # A spreadsheet's errors.
PLAIN = r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|[-+]?inf(inity)?"
COMMA_DECIMAL = r"[-+]?\d*,\d+(e[-+]?\d+)?"
SPACERS = "'’ \u00a0\u202f"  # They stand between thousands, whatever the decimal mark.
# Such as $5 or 1,200 kg. A column of these counts as numeric, so that it gets an error and is not taken for text.
_FORMATTED = (
    rf"[(<>~']?[-+]?[$€£¥]? ?[-+]?(\d{{1,3}}([.,{SPACERS}]\d{{2,3}})*[.,{SPACERS}]\d{{3}}|\d+)([.,]\d+)?"
    r"(e[-+]?\d+)?([ " "\u00a0" r"]?[%$€£¥]| [a-z]{1,3}|-)?\)?"
)  # fmt: skip
_NUMBER = f"{PLAIN}|{COMMA_DECIMAL}|{_FORMATTED}"
_CODE = r"0\d{2,}|-?\d{16,}"
_GROUP_CELLS, _MAX_RANGES = 2**17, 20
_GAPS = pa.array(MISSING)
USUAL_GAPS = pa.array([spell(word) for word in MISSING for spell in (str, str.upper, str.title)] + ["NaN"])


def is_text(column: pa.Array) -> bool:
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)


def is_numeric(column: pa.Array) -> bool:
    """Whether the column's type, or at least half of its filled cells, are numbers."""
    if not is_text(column):
        kinds = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal)
        return pa.types.is_null(column.type) or any(is_kind(column.type) for is_kind in kinds)
    if as_floats(column) is not None:
        return True
    filled = tidy(column).drop_null()
    return 2 * count(filled, _NUMBER) >= len(filled)


def is_gap(cell: str) -> bool:
    return cell.strip().lower() in MISSING


def is_all_gaps(column: pa.Array) -> bool:
    return is_text(column) and all(tidy(part).null_count == len(part) for part in (column[:64], column))


def is_number(cell: str) -> bool:
    word = cell.strip().lower().replace("−", "-")
    return word in ("true", "false") or (len(word) < 400 and re.fullmatch(_NUMBER, word, re.ASCII) is not None)


def is_word(cell: str) -> bool:
    return not (is_gap(cell) or is_number(cell))


def is_code(column: pa.Array) -> bool:
    """Whether the cells are digits that a float would change: with zeros in front, or too many of them."""
    if not (is_text(column) or pa.types.is_integer(column.type)):
        return False
    filled = tidy(column).drop_null()
    return count(filled, _CODE) > 0 and count(filled, r"-?\d+") == len(filled)


def is_few_ranges(column: pa.Array) -> bool:
    """Whether the cells are a few labels such as "< 100 DM" or "2 yrs", which are not meant as amounts."""
    if not is_text(column) or len(pc.unique(column)) > _MAX_RANGES:
        return False
    filled = tidy(column).drop_null()
    return 2 * count(filled, r"[<>].*|.*[a-z]") > len(filled) and 2 * len(pc.unique(filled)) <= len(filled)


def is_truth(column: pa.Array) -> bool:
    """Whether the cells are true and false."""
    if not is_text(column):
        return pa.types.is_boolean(column.type)
    words = {word.strip().lower() for word in pc.unique(column).drop_null().to_pylist()} - set(MISSING)
    return bool(words) and words <= {"true", "false"}


def plainly_numeric(columns: Sequence[pa.ChunkedArray], rows: np.ndarray) -> np.ndarray:
    """For each column of text, whether these rows hold plain numbers. It spares a wide table the full inference."""
    text = joined(pa.table(columns, [""] * len(columns)).take(rows).columns)
    text = pc.fill_null(pc.ascii_lower(pc.ascii_trim_whitespace(text)), "")
    numbers = _flags(pc.and_not(matches(text, f"{PLAIN}|{COMMA_DECIMAL}"), matches(text, _CODE)), len(columns))
    plain = (numbers | _flags(pc.is_in(text, _GAPS), len(columns))).all(1)
    sparse = np.flatnonzero(plain & (2 * numbers.sum(1) < len(rows)))
    for start, size, text in groups([columns[index] for index in sparse.tolist()]):
        plain[sparse[start : start + size]] = as_floats(without(text.drop_null(), USUAL_GAPS)) is not None
    return plain


def zero_padded(columns: Sequence[pa.ChunkedArray]) -> Iterator[bool]:
    """For each column of whole numbers as text, whether any cell is like 007."""
    for _, size, text in groups(columns):
        padded = pc.greater(pc.binary_length(text), 2)
        if pc.any(padded).as_py():
            padded = pc.and_(padded, pc.starts_with(pc.ascii_ltrim_whitespace(text) if has(text, " ") else text, "0"))
        yield from np.atleast_1d(_flags(padded, size).any(1))


def gap_words(columns: Sequence[pa.ChunkedArray]) -> set[str]:
    """The ways in which these numeric columns of text spell a missing cell."""
    found: set[str] = set()
    for _, _, text in groups(columns):
        if as_floats(text) is None:
            words = pc.ascii_lower(pc.utf8_trim_whitespace(text))
            found.update(pc.unique(words.filter(pc.is_in(words, _GAPS))).to_pylist())
    return found


def groups(columns: Sequence[pa.ChunkedArray]) -> Iterator[tuple[int, int, pa.ChunkedArray]]:
    """Groups of equally long text columns, as (position of the first, how many, their cells end to end).

    A call for each short column would cost more than the work that it does.
    """
    step = max(1, _GROUP_CELLS // max(1, len(columns[0]))) if columns else 1
    for start in range(0, len(columns), step):
        group = columns[start : start + step]
        yield start, len(group), joined(group)


def joined(columns: Sequence[pa.ChunkedArray]) -> pa.ChunkedArray:
    parts = [part for column in columns for part in column.chunks]
    if len({part.type.id for part in parts}) > 1:
        parts = [part.cast(pa.string()) for part in parts]
    return pa.chunked_array([pa.concat_arrays(parts)] if parts else [], parts[0].type if parts else pa.string())


def as_floats(text: pa.Array) -> pa.Array | None:
    """The cells as floats, or None unless each is a plain number or null."""
    try:
        text[:64].cast(pa.float64())  # Arrow is slow to fail on many cells.
        return text.cast(pa.float64())
    except pa.ArrowInvalid:
        return None


def decoded(column: pa.Array) -> pa.Array:
    """A categorical's cells in place of their codes."""
    return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column


def tidy(column: pa.Array) -> pa.Array:
    """The cells as trimmed text in lower case, with true and false as digits, and null for every gap."""
    text = pc.replace_substring(pc.utf8_lower(pc.utf8_trim_whitespace(column.cast(pa.string()))), "−", "-")
    for word, number in (("true", "1"), ("false", "0")):
        text = pc.if_else(pc.equal(text, word), number, text)
    return without(text, _GAPS)


def without(text: pa.Array, words: pa.Array) -> pa.Array:
    """The text with null in place of these words."""
    found = pc.is_in(text, words)
    return pc.if_else(found, pa.scalar(None, text.type), text) if pc.any(found).as_py() else text


def has(text: pa.ChunkedArray, character: str) -> bool:
    """Whether any cell may have the character. Searching the whole buffer is far faster than searching each cell."""
    return any(data and character.encode() in data.to_pybytes() for data in (part.buffers()[2] for part in text.chunks))


def matches(column: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(column, f"^({pattern})$")


def count(column: pa.Array, pattern: str) -> int:
    return pc.sum(matches(column, pattern)).as_py() or 0


def _flags(marks: pa.ChunkedArray, columns: int) -> np.ndarray:
    return pc.fill_null(marks, False).to_numpy().reshape(columns, -1)

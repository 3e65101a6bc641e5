"""Numbers that are written with a currency, a percent sign, a unit or brackets, such as $1,234.50 or (8.2%).

A run saves these facts about such a column:
    symbol: its currency, percent sign or unit, which may be empty.
    positive, negative: a cell of each sign, with {} for its digits.
    mark, spacer: the decimal mark, and what stands between thousands.
    decimals: the fewest and the most that a cell has.
"""

import re
from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from . import contents, numbers
from .table import Table, first_batch

Facts = dict[str, Any]
_SPACE, _SIGNS = "[ \u00a0\u202f]*", "-+−'() \u00a0\u202f"
_CODES = "USD|EUR|GBP|JPY|CHF|CAD|AUD|NZD|CNY|INR|SEK|NOK|DKK|PLN|CZK|BRL|MXN|ZAR|HKD|SGD|Rs\\.?|kr\\.?"
_BEFORE, _AFTER = rf"[A-Z]{{0,2}}\$|[€£¥₹₩₽₺₪]|{_CODES}", rf"[%‰$€£¥₹₩₽₺₪]|zł|Kč|{_CODES}|[ \x{{a0}}][A-Za-z]{{1,3}}"
# Accountants write a dash for nothing.
_AMOUNT = (
    rf"^(?P<before>'?[-+−(]?{_SPACE}(?:{_BEFORE})?{_SPACE}[-+−(]?)"
    rf"(?P<digits>[\d.,]*\d(?:[{contents.SPACERS}]\d{{3}})*(?:[.,]\d+)?|-)"
    rf"(?P<after>\)?{_SPACE}(?:{_AFTER})?[-)]?)$"
)
_POINT_CURRENCIES = "$", "£", "¥", "₹", "US$", "USD", "GBP"
_SAMPLE_CELLS = 2000


def are_amounts(column: pa.ChunkedArray) -> bool:
    """Whether most of the filled cells have a currency or a percent sign."""
    text = _tidy(column).drop_null()
    marked = text.filter(pc.match_substring_regex(text, rf"{_BEFORE}|[%‰]|zł|Kč"))
    return 2 * len(pc.extract_regex(marked, _AMOUNT).drop_null()) > len(text)


def describe(table: Table, position: int) -> Facts | None:
    """The facts of a column of text, if most of its cells are amounts in one unit and not all are plain numbers."""
    text = _tidy(first_batch(table.columns[position])).drop_null()
    if contents.as_floats(text) is not None:
        return None
    text = text.unique()
    marked = text.filter(pc.match_substring_regex(text, "[-−(]"))[:100]  # A few negatives show how they are written.
    text = pa.concat_arrays([text[:: len(text) // _SAMPLE_CELLS + 1], marked])
    cells = [tuple(cell.values()) for cell in pc.extract_regex(text, _AMOUNT).drop_null().to_pylist()]
    symbols = Counter(_symbol(before, after) for before, _, after in cells)
    if 2 * max(symbols.values(), default=0) <= len(text):
        return None
    symbol = symbols.most_common(1)[0][0]
    cells = [cell for cell in cells if _symbol(cell[0], cell[2]) == symbol and cell[1] != "-"]
    digits, shapes = [cell[1] for cell in cells], Counter(f"{before}{{}}{after}" for before, _, after in cells)
    is_grouped = not table.decimal and any(re.search(r"[.,'’\s].*[.,]", each) for each in digits)
    if not digits or not (symbol or is_grouped or any("(" in shape or shape[-1] == "-" for shape in shapes)):
        return None
    mark = table.decimal or _shown_mark(digits) or _likely_mark(table, position, digits, symbol)
    by_sign = {bool(re.search("[-−(]", shape)): shape.lstrip("'") for shape, _ in reversed(shapes.most_common())}
    positive = by_sign.get(False) or re.sub("[-−()]", "", by_sign[True])
    spacers = Counter(each for cell in digits for each in re.findall(r"\D", cell) if each != mark)
    decimals = [len(each.partition(mark)[2]) for each in digits]
    return {
        "symbol": symbol,
        "positive": positive,
        "negative": by_sign.get(True, "-" + positive.lstrip("+")),
        "mark": mark,
        "spacer": max(spacers, key=spacers.__getitem__, default=""),
        "decimals": [min(decimals), max(decimals)],
    }


def read(table: Table, position: int, facts: Facts) -> np.ndarray:
    """The column's numbers. A cell may lack the symbol, but must not have another."""
    column = contents.decoded(table.columns[position])
    try:
        if not contents.is_text(column):
            return numbers.to_numbers(column, numbers.Style())
        text = _tidy(column)
        return _numbers(text, facts, table.number_cells.get(position, False), _mark_for(table, text, facts))
    except numbers.StrayCellError as stray:
        raise ValueError(
            f"{table.origin}, row {stray.row + 1}, column {table.names[position]!r}: {str(column[stray.row])[:80]!r} "
            f"is not an amount like {to_cells(np.array([1234.5]), facts)[0]}. Correct it, leave the cell empty, or "
            f"train with --exclude {table.names[position]!r}"
        ) from None


def read_one(cell: str, facts: Facts) -> float:
    return float(_numbers(_tidy(pa.chunked_array([[cell]])), facts, False, facts["mark"])[0])


def like(table: Table, position: int, facts: Facts) -> Facts | None:
    """The facts for writing into this column, or None if it holds plain numbers."""
    if not contents.is_text(column := contents.decoded(table.columns[position])):
        return None
    text = _tidy(column)
    if text.null_count < len(text) and contents.as_floats(text) is not None and facts["mark"] == ".":
        return None
    mark = _mark_for(table, text, facts)
    return facts | {"mark": mark, "spacer": facts["mark"] if facts["spacer"] == mark else facts["spacer"]}


def to_cells(values: np.ndarray, facts: Facts) -> pa.Array:
    fewest, most = facts["decimals"]
    marks = str.maketrans({",": facts["spacer"], ".": facts["mark"]})

    def spelled(value: float) -> str:
        whole, _, fraction = f"{abs(value):,.{most}f}".partition(".")
        digits = f"{whole}.{fraction.rstrip('0').ljust(fewest, '0')}".rstrip(".").translate(marks)
        return facts["negative" if round(value, most) < 0 else "positive"].format(digits)

    return pa.array([spelled(value) if value == value else None for value in values.tolist()], pa.string())


def _tidy(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return contents.without(pc.utf8_trim_whitespace(column.cast(pa.string())), contents.USUAL_GAPS)


def _numbers(text: pa.ChunkedArray, facts: Facts, are_plain: np.ndarray | bool, mark: str) -> np.ndarray:
    """`are_plain` marks a workbook's true numbers, which have a point whatever the `mark`."""
    parts = pc.extract_regex(text, _AMOUNT)
    before, digits, after = (pc.struct_field(parts, index) for index in range(3))
    around = pc.binary_join_element_wise(before, after, "|")
    shapes = around.unique().drop_null()
    signs = [_sign(facts["symbol"], *shape.split("|")) for shape in shapes.to_pylist()]
    sign = np.array([*signs, np.nan])[pc.fill_null(pc.index_in(around, shapes), len(shapes)).to_numpy()]
    if (stray := np.isnan(sign) & text.is_valid().to_numpy()).any():
        raise numbers.StrayCellError(int(stray.argmax()))
    digits = pc.if_else(pc.equal(digits, "-"), "0", digits)
    digits = pc.if_else(are_plain, pc.replace_substring(digits, ".", mark), digits)
    return sign * numbers.to_numbers(digits, numbers.Style(mark, grouped=True)) + 0.0


def _sign(symbol: str, before: str, after: str) -> float:
    """1 or −1 for a cell with this text around its digits, and NaN if that is not how an amount is written."""
    signs = "".join(re.findall("[-−()]", before + after))
    return {"": 1, "-": -1, "−": -1, "()": -1}.get(signs, np.nan) if _symbol(before, after) in ("", symbol) else np.nan


def _symbol(before: str, after: str) -> str:
    return before.strip(_SIGNS) + after.strip(_SIGNS)


def _mark_for(table: Table, text: pa.ChunkedArray, facts: Facts) -> str:
    """The decimal mark of new cells: the one that they show, or else that of training."""
    digits = pc.struct_field(pc.extract_regex(first_batch(text).drop_null()[:_SAMPLE_CELLS], _AMOUNT), 1)
    return _shown_mark(digits.drop_null().to_pylist()) or table.decimal or facts["mark"]


def _shown_mark(digits: list[str]) -> str | None:
    """The decimal mark, if some cells show it. 1.146 does not."""
    votes: Counter[str] = Counter()
    for cell in digits:
        if (marks := re.findall("[.,]", cell)) and not re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", cell):
            votes[marks[-1] if marks.count(marks[-1]) == 1 else ",."[marks[-1] == ","]] += 1
    return max(votes, key=votes.__getitem__, default=None)


def _likely_mark(table: Table, position: int, digits: list[str], symbol: str) -> str:
    if not (marked := [cell for cell in digits if re.search("[.,]", cell)]) or symbol in _POINT_CURRENCIES:
        return "."
    if symbol == "%" and len(marked) == len(digits):
        return marked[0][-4]
    raise numbers.unclear_mark(f"{table.origin}, column {table.names[position]!r}", marked[0])

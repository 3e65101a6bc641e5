"""Recognises the files that a run writes, to which the remembered options of its training file do not apply."""

import codecs
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice

from . import contents
from .dialect import Dialect
from .header import HEAD_ROWS
from .names import locate
from .splitting import QUOTED, Splitter, TextRow


def unless_our_output(dialect: Dialect, start: bytes, known: Sequence[str]) -> Dialect:
    """The options, less any that the file's `start` contradicts. `known` are the model's columns."""
    if not known or dialect == Dialect():
        return dialect
    with suppress(ValueError, LookupError):
        content = codecs.getincrementaldecoder("utf-8")().decode(start)
        # Plain ASCII so far may yet be in the named encoding.
        keeps_encoding = content.isascii() and '"'.encode(dialect.encoding or "utf-8") == b'"'
        for separator in ",\t":
            if re.match(rf"{QUOTED}({separator}{QUOTED})*\n", content):
                rows = Splitter(separator).rows(content.splitlines(keepends=True), "")
                places = locate(known, next(rows).cells)
                if None not in places:
                    decimal = dialect.decimal
                    if decimal == "," and _has_points(islice(rows, HEAD_ROWS), places, separator):
                        decimal = None
                    encoding = dialect.encoding if keeps_encoding else None
                    return Dialect(separator, decimal, True, encoding, None, dialect.date_order)
    return dialect


def _has_points(rows: Iterable[TextRow], places: list[int | None], separator: str) -> bool:
    """Whether the model's columns have no decimal comma and, between tabs, a point that cannot mark thousands."""
    numbers = []
    with suppress(ValueError, IndexError):  # The last row may be cut off.
        for row in rows:
            numbers += [row.cells[place] for place in places[:HEAD_ROWS] if place is not None]
    numbers = list(filter(contents.is_number, numbers))
    is_sure = separator == "," or any(re.search(r"\.(\d\d?|\d{4,})$|^-?0\.", number) for number in numbers)
    return is_sure and not any("," in number for number in numbers)

"""What a user may say about how a table's file is written."""

from typing import NamedTuple


class Dialect(NamedTuple):
    """None leaves a matter to be read from the file."""

    sep: str | None = None
    decimal: str | None = None
    header: bool | None = None
    encoding: str | None = None
    sheet: str | None = None
    date_order: str | None = None

"""Arrow's types, from the names that a run saves for them."""

import re
from contextlib import suppress

import pyarrow as pa


def parse_type(name: str) -> pa.DataType | None:
    if found := re.fullmatch(r"(decimal\d+)\((\d+), (-?\d+)\)", name):
        return getattr(pa, found[1])(int(found[2]), int(found[3]))
    if found := re.fullmatch(r"timestamp\[(\w+), tz=(.+)\]", name):
        return pa.timestamp(found[1], found[2])
    with suppress(ValueError):
        return pa.type_for_alias(name)
    return None

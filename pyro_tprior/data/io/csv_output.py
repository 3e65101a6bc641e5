"""Arrow tables as lines of CSV or TSV, in UTF-8, with names and text in quotes."""

import json
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from . import contents, dates, formulas
from .imputed import AS_WRITTEN
from .table import index_names


def header(schema: pa.Schema, separator: str) -> bytes:
    names = [schema.field(place).name for place in _order(schema)]
    names = ["" if name.startswith("__index_level_") else formulas.guard_name(name) for name in names]
    return (separator.join('"' + name.replace('"', '""') + '"' for name in names) + "\n").encode()


def lines(table: pa.Table, separator: str) -> bytes:
    texts = [pc.fill_null(_text(table.column(place)), "") for place in _order(table.schema)]
    return "\n".join([*pc.binary_join_element_wise(*texts, separator).to_pylist(), ""]).encode()


def _order(schema: pa.Schema) -> list[int]:
    """The columns' positions, with those of an index first."""
    index, names = index_names(schema), schema.names
    return sorted(range(len(names)), key=lambda place: names[place] not in index)


def _text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    column = contents.decoded(column)
    if column.type == AS_WRITTEN:
        return pc.struct_field(column, 0)
    if contents.is_text(column):
        text = column.cast(pa.string())
    elif contents.is_numeric(column) or (pa.types.is_temporal(column.type) and not pa.types.is_duration(column.type)):
        return column.cast(pa.string())
    elif dates.is_period(column.type):
        text = pa.array(column.to_pandas().astype("string"), pa.string())
    else:
        text = pa.array(map(_spelled, column.to_pylist()), pa.string())
    return pc.binary_join_element_wise('"', pc.replace_substring(formulas.guard_cells(text), '"', '""'), '"', "")


def _spelled(cell: Any) -> str | None:
    """A cell of a type that has no form of its own in CSV."""
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    if isinstance(cell, (list, dict)):
        return json.dumps(cell, ensure_ascii=False, default=str)
    return None if cell is None else str(cell)

"""Gives the model's answers, which are all floats, the types that the columns had in training."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .table import Table


def describe(table: Table, names: list[str]) -> dict[str, Any]:
    """Each column's Arrow type and, if it came from a DataFrame, its dtype there."""
    described: dict[str, Any] = {}
    wanted = set(names)
    for position, (name, column) in enumerate(zip(table.names, table.columns)):
        if name in wanted:
            kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
            plain = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)
            described[name] = {"arrow": str(kind) if plain else None}
            if table.frame is not None and (plain or pa.types.is_dictionary(column.type)):
                dtype = table.frame.dtypes.iloc[position]
                described[name] |= {"pandas": str(dtype), "ordered": bool(getattr(dtype, "ordered", False))}
    return described


def to_arrow(values: np.ndarray, levels: list[str] | None, described: dict[str, Any] | None) -> pa.Array:
    """`described["whole"]` says that the model gives whole numbers."""
    if described is None:
        return pa.array(values)
    if levels is not None:
        return _typed(levels, described).take(pa.array(values, mask=values >= len(levels)).cast(pa.int64()))
    kind = pa.type_for_alias(described["arrow"] or ("int64" if described.get("whole") else "double"))
    if pa.types.is_integer(kind):
        if not described.get("whole"):
            return pa.array(values)
        limits = np.iinfo(kind.to_pandas_dtype())
        values = values.clip(limits.min, np.floor(np.nextafter(limits.max + 1, 0)))
    return pa.array(values).cast(kind, safe=False)


def keep_new_levels(new: pa.Array, given: pa.Array, codes: np.ndarray) -> pa.Array:
    """Levels that the model has not seen come back as they were."""
    return pc.coalesce(new, pc.cast(given, new.type)) if new.null_count else new


def restore(frame: Any, levels: dict[str, list[str]], types: dict[str, Any]) -> Any:
    import pandas as pd

    for name, described in types.items():
        if described.get("pandas") == "category":
            known = _typed(levels[name], described).to_pylist()
            extra = sorted(set(frame[name].dropna()) - set(known))
            frame[name] = frame[name].astype(pd.CategoricalDtype(known + extra, described["ordered"]))
        elif "pandas" in described and frame[name].dtype.kind == getattr(
            pd.api.types.pandas_dtype(described["pandas"]), "kind", ""
        ):
            frame[name] = frame[name].astype(described["pandas"])
    return frame


def _typed(levels: list[str], described: dict[str, Any]) -> pa.Array:
    text = pa.array(levels, pa.string())
    return text.cast(described["arrow"]) if described["arrow"] else text

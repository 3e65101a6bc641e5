"""pandas' column labels and categories, which may be of any type, as JSON and back."""

import datetime
from typing import Any

import numpy as np
import pandas as pd


def to_json(label: Any) -> Any:
    """The label as JSON. One of a type that is not listed here is saved as its text."""
    if isinstance(label, np.generic):
        label = label.item()
    if label is None or isinstance(label, (str, int)) or (isinstance(label, float) and np.isfinite(label)):
        return label
    if isinstance(label, tuple):
        return list(map(to_json, label))
    if isinstance(label, pd.Interval):
        return {"interval": [to_json(label.left), to_json(label.right), label.closed]}
    if isinstance(label, pd.Period):
        return {"period": [str(label.start_time), label.freqstr]}
    if isinstance(label, datetime.datetime):
        zone = getattr(label.tzinfo, "key", None) or getattr(label.tzinfo, "zone", None)
        return {"timestamp": [label.isoformat(), zone, pd.Timestamp(label).unit]}
    for name, kind in (("date", datetime.date), ("timedelta", datetime.timedelta), ("float", float)):
        if isinstance(label, kind):
            return {name: [str(label)]}
    return str(label)


def from_json(saved: Any) -> Any:
    if isinstance(saved, list):
        return tuple(map(from_json, saved))
    if not isinstance(saved, dict):
        return saved
    ((kind, parts),) = saved.items()
    return _MAKERS[kind](*map(from_json, parts))


def _timestamp(text: str, zone: str | None, unit: Any) -> pd.Timestamp:
    time = pd.Timestamp(text).as_unit(unit)
    return time.tz_convert(zone) if zone else time


_MAKERS: dict[str, Any] = {
    "interval": pd.Interval,
    "period": pd.Period,
    "timestamp": _timestamp,
    "date": datetime.date.fromisoformat,
    "timedelta": pd.Timedelta,
    "float": float,
}

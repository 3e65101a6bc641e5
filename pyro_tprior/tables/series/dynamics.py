"""All that a run has fitted to the order of its rows."""

from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

import numpy as np

from ...data import Dataset, Schema
from ...data.io.listing import listed
from .common_move import CommonMove
from .correlations import Correlations
from .filter import Filter, Outlook
from .known import Known
from .series import Series
from .timetable import Timetable
from .units import Units

_LEAST_GAIN = 0.2


@dataclass(frozen=True)
class Dynamics:
    """The filter follows the numeric targets. What the VAE sees of a column depends on what the past says of it.

    A column that is `scaled` is replaced by its error over its scale. A lumpy one stays as it is, and its level and
    scale become inputs. So does a category's last level. A column whose past says nothing is left alone.
    """

    time: str
    timetable: Timetable
    last_time: float  # Of the rows that the run was trained and validated on.
    columns: np.ndarray  # Those that the filter follows. `scaled` and `lumpy` hold places among them.
    scaled: np.ndarray
    lumpy: np.ndarray
    filter: Filter
    sticky: np.ndarray  # The categories whose last level is an input.
    known: Known
    shifts: np.ndarray  # (known terms, columns): their weights in the level.
    gains: np.ndarray  # The same in the scale, after an intercept.
    correlations: Correlations | None  # Of the scaled columns.
    common_move: CommonMove | None = None
    highest: np.ndarray | float = 0.0  # Each lumpy column's highest level in training.

    @property
    def context_width(self) -> int:
        return 2 * len(self.lumpy) + len(self.sticky)

    @property
    def follows(self) -> bool:
        """Whether the past says anything. If not, the VAE sees the rows as they are."""
        return bool(len(self.scaled) + self.context_width)

    def series(self, data: Dataset) -> Series:
        return Series.of(data, self.time, self.timetable)

    def describe(self, names: list[str]) -> str:
        """What the run follows, in a line."""
        follower, own = self.filter, np.append(self.scaled, self.lumpy)
        flags: dict[str, Any] = {
            "level": follower.by_level.any(0) | follower.by_shock.any(0),
            "rhythm": self.shifts[self.known.groups < len(self.known.rhythms)].any(0),
            "inputs' effect": self.shifts[self.known.groups >= len(self.known.rhythms)].any(0),
            "volatility": follower.is_volatile,
        }
        parts = [f"the {part} of {count}" for part, each in flags.items() if (count := each[own].sum())]
        parts += [f"the last level of {listed([names[index] for index in self.sticky])}"] * bool(len(self.sticky))
        parts += ["the correlations"] * bool(self.correlations)
        if not self.follows:
            return f"by {self.time}, but the rows show no dependence on their past"
        uneven = "" if self.timetable.is_regular else ", in uneven steps that all count alike"
        return f"by {self.time}{uneven}. Of {len(names)} column(s), it follows {', '.join(parts)}"

    def users_schema(self, schema: Schema) -> Schema:
        """The model's schema without the inputs that the filter adds, by which a user's rows are read."""
        if not self.context_width:
            return schema
        width = schema.features - self.context_width
        columns, inputs = (schema.columns or [])[:width], [index for index in schema.inputs if index < width]
        levels = {name: each for name, each in schema.levels.items() if name in columns}
        own = {"kinds": vars(schema)["kinds"][:width]}
        return replace(schema, shape=[width], columns=columns, levels=levels, inputs=inputs, **own)

    def in_advance(self, values: np.ndarray, clock: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What each row's time and inputs add to its level, and what they multiply its scale by."""
        terms = self.known.terms(values, clock)
        return terms @ self.shifts, (terms @ self.gains[1:] + self.gains[0]).clip(_LEAST_GAIN)

    def context(self, outlook: Outlook, last_levels: np.ndarray) -> np.ndarray:
        return np.concatenate([outlook.level[..., self.lumpy], outlook.scale[..., self.lumpy], last_levels], -1)

    def to_json(self) -> dict[str, Any]:
        return _plain(self)

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Dynamics":
        def arrays(part: dict[str, Any]) -> Any:
            return {name: np.array(each) if isinstance(each, list) else each for name, each in part.items()}

        units = Units(**arrays(saved["filter"]["units"]))
        own: dict[str, Any] = {name: np.array(saved[name], int) for name in ("columns", "scaled", "lumpy", "sticky")}
        parts = arrays(saved["filter"])
        own["shifts"] = np.reshape(saved["shifts"], (len(saved["shifts"]), len(own["columns"])))
        parts["lags"] = parts["lags"].astype(int)
        parts["by_shock"] = parts["by_shock"].reshape(len(parts["by_shock"]), len(own["columns"]))
        own |= {"filter": Filter(**parts | {"units": units}), "known": Known(**saved["known"])}
        own["timetable"] = Timetable(**saved["timetable"])
        for name, kind in ("correlations", Correlations), ("common_move", CommonMove):
            own[name] = saved[name] and kind(**arrays(saved[name]))
        return cls(**arrays(saved) | own)


def _plain(value: Any) -> Any:
    if is_dataclass(value):
        return {each.name: _plain(getattr(value, each.name)) for each in fields(value)}
    return value.tolist() if isinstance(value, np.ndarray) else value

"""A model's answers, row for row, and how they go back to the user in the form the data came in."""

import copy
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from ..dataset import Dataset
from .listing import listed

_BATCH_CELLS, _BATCH_MIN_ROWS = 2**21, 1024


class OutputColumn(NamedTuple):
    """One column of an output."""

    name: str
    computed: int | None  # Its position among the result's values, unless it is carried through.
    given: int | None  # Its position in the input, unless it is new.


@dataclass
class Result:
    values: np.ndarray  # (rows, len(names))
    names: list[str] | None  # None for rows like those of an array or image.
    shape: tuple[int, ...]  # Of one row, as an array.
    source: Dataset | None = None
    pixel_max: float | None = None  # Set when rows are images.
    levels: dict[str, list[str]] = field(default_factory=dict)  # Of the columns whose values are positions in them.
    types: dict[str, Any] = field(default_factory=dict)  # The dtypes of the training data's columns.
    fills_gaps: bool = False  # Whether the source's observed cells stand, and only its missing ones are new.
    carries: bool = True  # Whether `like` gives the carried columns too. A file gets them either way.

    @property
    def array(self) -> np.ndarray:
        facts = [self.types.get(name, {}) for name in self.names or ()] if self.types else []
        if dates := [name for name, each in zip(self.names or (), facts) if "date" in each]:
            raise ValueError(f"an array cannot hold the dates {listed(dates)}: write a .csv or .parquet file")
        if self.names and len(kept := [index for index, each in enumerate(facts) if "cells" not in each]) < len(facts):
            names = [self.names[index] for index in kept]  # Ids are no numbers.
            return replace(self, values=self.values[:, kept], names=names, shape=(len(kept),)).array
        if self.levels:
            from .levels import are_truths

            if words := [name for name, levels in self.levels.items() if not are_truths(levels)]:
                raise ValueError(f"an array cannot hold the categories {listed(words)}: write a .csv or .parquet file")
            if not self.fills_gaps:  # Truths have no room for the placeholder.
                are_levels = np.isin(self.names or [], list(self.levels))
                return np.where(are_levels & (self.values > 1), np.nan, self.values).reshape(-1, *self.shape)
        return self.values.reshape(len(self.values), *self.shape)

    @property
    def table(self) -> Any:
        return self.source.table if self.source is not None else None

    @cached_property
    def layout(self) -> list[OutputColumn]:
        """The output's columns: modelled ones where they stood, or else the carried ones and then the new ones."""
        table = self.table
        given = [] if table is None else table.names if table.schema is None else table.schema.names
        names = self.names or [f"x{index}" for index in range(self.values.shape[1])]
        features = {position: index for index, position in enumerate(self.source.positions if self.source else ())}
        if self._in_place:
            return [OutputColumn(name, features.get(position), position) for position, name in enumerate(given)]
        taken, new = {*given, *names}, set(names)
        carried = [
            OutputColumn(unused(name, taken) if name in new else name, None, position)
            for position, name in enumerate(given)
            if position not in features
        ]
        return carried + [OutputColumn(name, index, None) for index, name in enumerate(names)]

    def batches(self, as_text: bool = False) -> Iterator[Any]:
        """The answers beside the columns that the source carries through, as Arrow tables.

        `as_text` says that they go to a text file, which can keep the very spelling of a number.
        """
        import pyarrow as pa

        from . import dtypes

        if self.table is not None and self.table.frame is not None:
            from . import frames

            yield frames.to_arrow(self._beside_frame(self.table.frame), as_text)
            return
        fillers, size = self._fillers(as_text), max(_BATCH_MIN_ROWS, _BATCH_CELLS // len(self.layout))
        extremes = np.stack([np.fmin.reduce(self.values), np.fmax.reduce(self.values)], 1)
        for start in range(0, len(self.values), size):
            block, columns = np.asfortranarray(self.values[start : start + size]), []
            for name, index, position in self.layout:
                given = None if position is None else self.table.columns[position].slice(start, size)
                if index is None or (index in fillers and fillers[index] is None):
                    columns.append(given)
                elif index in fillers:
                    columns.append(fillers[index].fill(given, self._read(index)[start : start + size], block[:, index]))
                else:
                    name = self.names[index] if self.names else name
                    facts = self.levels.get(name), self.types.get(name, {}), extremes[index]
                    columns.append(dtypes.to_arrow(block[:, index], *facts, as_text))
            yield pa.table(columns, schema=self._schema(columns))

    def like(self, data: Any) -> Any:
        """A tensor for a tensor, a table of its own library for a table, pandas' for a file, or else an array."""
        if isinstance(data, torch.Tensor):
            is_unchanged = self.fills_gaps and data.shape == self.array.shape
            dtype = data.dtype if data.is_floating_point() or is_unchanged else torch.get_default_dtype()
            return torch.from_numpy(self.array).to(data.device, dtype)
        if not (self.names and (self.source is None or self._has_columns)):
            return self.array
        return (self if self.carries or self.source is None else self._without_carried())._as_table(data)

    def _without_carried(self) -> "Result":
        from .table import index_names

        bare, index = copy.copy(self), index_names(self.table.schema)
        bare.layout = [each for each in self.layout if each.computed is not None or each.name in index]
        return bare

    def _as_table(self, data: Any) -> Any:
        import pyarrow as pa

        assert self.names
        if self.table is not None and self.table.frame is None and hasattr(data, "__arrow_c_stream__"):
            answer = pa.concat_tables(self.batches()) if self.shape else pa.table({self.names[0]: self.array})
            if type(data).__module__.startswith("polars"):
                answer = sys.modules["polars"].from_arrow(answer)
            return answer if self.shape else answer[self.names[0]]
        import pandas as pd

        from . import frames

        if self.source is None:
            frame = frames.new_frame(self.values, self.names, self.levels, self.types)
            return frame.set_axis(frames.training_labels(self.names, self.types), axis=1)
        if (given := self.table.frame) is not None:
            return self._beside_frame(given) if self.shape else pd.Series(self.array, given.index, name=self.names[0])
        if not self.shape and self.table.schema is None:
            return pd.Series(self.array, name=self.names[0])
        frame = frames.from_arrow(pa.concat_tables(self.batches()))
        return frame if self.shape else frame[self.names[0]]

    @property
    def _has_columns(self) -> bool:
        return self.table is not None and bool(self.source and self.source.columns)

    @property
    def _in_place(self) -> bool:
        return self._has_columns and self.source is not None and self.names == self.source.columns

    def _read(self, index: int) -> np.ndarray:
        """A column as it was read, with NaN at its gaps."""
        assert self.source is not None
        return self.source.values[:, index]

    def _fillers(self, as_text: bool) -> dict[int, Any]:
        """For each feature, how to fill its gaps. None where the given column stands as it is."""
        if not (self.fills_gaps and self._in_place):
            return {}
        from . import contents, imputed

        assert self.source is not None and self.names
        fillers: dict[int, Any] = {}
        gappy, table = self.source.gappy_columns(), self.table
        for index, (name, position) in enumerate(zip(self.names, self.source.positions)):
            if not gappy[index] and (table.is_typed or not contents.is_text(table.columns[position])):
                fillers[index] = None
                continue
            gaps = np.isnan(read := self._read(index))
            guesses, facts = self.values[gaps, index], self.types.get(name, {})
            if name in self.levels:
                fillers[index] = imputed.for_levels(table, position, gaps, guesses, self.levels[name], facts, as_text)
            else:
                written = imputed.for_written(table, position, gaps, facts)
                fillers[index] = written or imputed.for_numbers(table, position, read, guesses, as_text)
        return fillers

    def _schema(self, columns: list[Any]) -> Any:
        """The output's Arrow schema. A column that keeps its name and type keeps its metadata too."""
        import pyarrow as pa

        from .table import has_new_levels, notes_on

        fields = [pa.field(each.name, column.type) for each, column in zip(self.layout, columns)]
        if self.table is None or (given := self.table.schema) is None:
            return pa.schema(fields)
        kept = set()
        for place, (name, index, position) in enumerate(self.layout):
            if position is not None and (own := given.field(position)).name == name and own.type == fields[place].type:
                # Polars lists an Enum's levels in the metadata, and would make any other level a gap.
                is_new = index is not None and has_new_levels(columns[place], self.table.columns[position])
                fields[place] = own.remove_metadata() if is_new else own
                kept.add(name)
        return pa.schema(fields, notes_on(given, kept, self._in_place))

    def _beside_frame(self, given: Any) -> Any:
        """The answer to a DataFrame, with its index, its labels and its carried columns."""
        import pandas as pd

        from . import frames

        assert self.source is not None and self.names
        if self.fills_gaps:
            answer = given.copy()
            for index, filler in self._fillers(False).items():
                if filler is not None:
                    position, gaps = self.source.positions[index], np.isnan(self._read(index))
                    old, fills = given.iloc[:, position], filler.guessed(self.values[gaps, index])
                    answer.isetitem(position, frames.filled(old, gaps, fills, self.table.columns[position]))
            return answer
        answer = frames.new_frame(self.values, self.names, self.levels, self.types)
        answer.index = given.index
        carried = {place: name for name, index, place in self.layout if index is None and place is not None}
        if carried:
            answer = pd.concat([given.take(list(carried), axis=1), answer], axis=1, ignore_index=True)
        if self._in_place:
            places = [*carried, *self.source.positions]
            answer = answer.take(np.argsort(places), axis=1)
            answer.columns = given.columns if len(places) == given.shape[1] else given.columns.take(sorted(places))
        else:
            own, names = given.columns.tolist(), self.table.names
            labels = [own[place] if name == names[place] else name for place, name in carried.items()]
            answer.columns = frames.beside(given.columns, labels, self.names)
        return answer


def unused(name: str, taken: set[str]) -> str:
    """Another name for a carried column, whose own an answer needs."""
    while name in taken:
        name += "_input"
    return name

"""A model's answers, row for row, and how they go back to the user in the form the data came in."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from ..dataset import Dataset, chunks
from .listing import listed


class Column(NamedTuple):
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

    @property
    def array(self) -> np.ndarray:
        if self.levels:
            from .levels import are_truths

            if words := [name for name, levels in self.levels.items() if not are_truths(levels)]:
                raise ValueError(f"an array cannot hold the categories {listed(words)}: write a .csv or .parquet file")
        return self.values.reshape(len(self.values), *self.shape)

    @property
    def table(self) -> Any:
        return self.source and self.source.table

    @cached_property
    def layout(self) -> list[Column]:
        """Features go back to where they stood. New columns replace them all, after the carried ones."""
        given = self.table.names if self.table else []
        names = self.names or [f"x{index}" for index in range(self.values.shape[1])]
        features = set((self.source and self.source.columns) or ())
        computed = {name: index for index, name in enumerate(names)}
        if features == set(names):
            return [Column(name, computed.get(name), position) for position, name in enumerate(given)]
        carried = [
            Column(f"{name}_input" if name in computed else name, None, position)
            for position, name in enumerate(given)
            if name not in features
        ]
        return carried + [Column(name, index, None) for name, index in computed.items()]

    def batches(self) -> Iterator[Any]:
        """The answers beside the columns that the source carries through, as Arrow tables."""
        import pyarrow as pa

        from . import dtypes

        def column(name: str, values: np.ndarray, position: int | None, start: int) -> Any:
            new = dtypes.to_arrow(values, self.levels.get(name), self.types.get(name))
            if name in self.levels and self.fills_gaps:
                return dtypes.keep_new_levels(new, self.table.columns[position].slice(start, len(values)), values)
            return new

        for start, chunk in chunks(self.values):
            block = np.asfortranarray(chunk)
            columns = [
                self.table.columns[position].slice(start, len(block))
                if index is None
                else column(name, block[:, index], position, start)
                for name, index, position in self.layout
            ]
            yield pa.table(columns, [column.name for column in self.layout])

    def like(self, data: Any) -> Any:
        """A tensor for a tensor, a DataFrame (or Series) for a table, and otherwise an array."""
        if isinstance(data, torch.Tensor):
            dtype = data.dtype if data.is_floating_point() else torch.get_default_dtype()
            return torch.from_numpy(self.array).to(data.device, dtype)
        if not (self.source.table and self.source.columns if self.source else self.names):
            return self.array
        import pandas as pd
        import pyarrow as pa

        from . import dtypes

        given = self.table and self.table.frame
        if not self.shape and self.names:
            return pd.Series(self.array, None if given is None else given.index, name=self.names[0])
        frame = pa.concat_tables(self.batches()).to_pandas()
        frame = dtypes.restore(frame, self.levels, self.types)
        return frame if given is None else self._dressed_as(given, frame)

    def _dressed_as(self, given: Any, frame: Any) -> Any:
        """The input's index and labels, and its very columns where nothing has changed."""
        labels = list(frame.columns)
        for place, (name, index, position) in enumerate(self.layout):
            if position is not None:
                old = given.iloc[:, position]
                labels[place] = given.columns[position] if name == self.table.names[position] else name
                if index is None or (old.dtype.kind in "biuf" and np.array_equal(old.astype(float), frame[name])):
                    frame[name] = old.array
        return frame.set_axis(labels, axis=1).set_axis(given.index)

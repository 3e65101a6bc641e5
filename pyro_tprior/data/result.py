"""A model's answers, row for row, and how they go back to the user in the form the data came in."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from .dataset import Dataset
from .reading import is_pandas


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

    @property
    def array(self) -> np.ndarray:
        return self.values.reshape(len(self.values), *self.shape)

    def layout(self, given: list[str]) -> list[Column]:
        """Features go back to where they stood. New columns replace them all, after the carried ones."""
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

    def like(self, data: Any) -> Any:
        """A tensor for a tensor, a DataFrame (or Series) for a table, and otherwise an array."""
        if isinstance(data, torch.Tensor):
            dtype = data.dtype if data.is_floating_point() else torch.get_default_dtype()
            return torch.from_numpy(self.array).to(data.device, dtype)
        if is_pandas(data):
            return self._beside(data.to_frame() if data.ndim == 1 else data)
        if not (self.source.columns if self.source else self.names):
            return self.array
        import pandas as pd
        import pyarrow as pa

        from .writing import record_batches

        frame = pa.Table.from_batches(record_batches(self)).to_pandas()
        return frame if self.shape else pd.Series(self.array, name=frame.columns[-1])

    def _beside(self, frame: Any) -> Any:
        import pandas as pd

        assert self.source
        if not self.shape and self.names:
            return pd.Series(self.array, frame.index, name=self.names[0])
        labels, columns = [], []
        for name, index, position in self.layout(self.source.table.names):
            given = None if position is None else frame.iloc[:, position]
            labels.append(name if position is None or name.endswith("_input") else frame.columns[position])
            unchanged = index is None or (
                given is not None
                and given.dtype.kind in "biuf"
                and np.array_equal(given.astype(float), self.values[:, index])
            )
            columns.append(given.array if unchanged and given is not None else self.values[:, index])
        return pd.DataFrame(dict(enumerate(columns)), frame.index).set_axis(labels, axis=1)

"""Places that hold a value: an attribute, a global, a dict's item or a closure's variable."""

from types import CellType
from typing import Any


class Cell:
    """A closure's variable, behind the interface of a dict."""

    def __init__(self, cell: CellType) -> None:
        self.cell = cell

    def get(self, key: None, default: Any = None) -> Any:
        try:
            return self.cell.cell_contents
        except ValueError:  # It has not been assigned yet.
            return None

    __getitem__ = get

    def __setitem__(self, key: None, value: Any) -> None:
        self.cell.cell_contents = value


class Slot:
    """One key of a dict or a `Cell`. Two slots are equal if they are the same place."""

    def __init__(self, holder: Any, key: Any) -> None:
        self.holder, self.key = holder, key
        self._place = id(holder.cell if isinstance(holder, Cell) else holder), key

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Slot) and self._place == other._place

    def __hash__(self) -> int:
        return hash(self._place)

    def read(self) -> Any:
        return self.holder.get(self.key)

    def write(self, value: Any) -> None:
        if self.read() is not value:
            self.holder[self.key] = value

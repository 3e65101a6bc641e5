"""Notes on tensors and their memory that keep neither alive, so that a recording needs no more room than its step."""

import weakref
from typing import Any, Generic, TypeVar

Note = TypeVar("Note")


class WeakNotes(Generic[Note]):
    """A mapping by identity. It is several times quicker than torch's `WeakIdKeyDictionary`."""

    def __init__(self) -> None:
        self._notes: dict[int, tuple[weakref.ref, Note]] = {}

    def get(self, key: Any) -> Note | None:
        entry = self._notes.get(id(key))
        return entry[1] if entry and entry[0]() is key else None  # The id may be that of a dead object.

    def __setitem__(self, key: Any, note: Note) -> None:
        self._notes[id(key)] = weakref.ref(key), note

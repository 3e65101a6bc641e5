"""Finds a model's columns among a table's, which may spell their names another way."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence


def locate(wanted: Sequence[str], names: Sequence[str]) -> list[int | None]:
    """Each wanted name's position. Letter case, spacing and apostrophes count only where they tell names apart."""
    exact = {name: position for position, name in enumerate(names)}
    if absent := [name for name in wanted if name not in exact]:
        taken = set(wanted)
        spare = [(_key(name), position) for position, name in enumerate(names) if name not in taken]
        offers, claims, loose = Counter(key for key, _ in spare), Counter(map(_key, absent)), dict(spare)
        exact |= {name: loose[key] for name in absent if offers[key := _key(name)] == claims[key] == 1}
    return [exact.get(name) for name in wanted]


def _key(name: str) -> str:
    return re.sub(r"[\s_']", "", unicodedata.normalize("NFKC", name).casefold())

"""Column names in a message."""

from collections.abc import Mapping, Sequence

_SHOWN = 20


def listed(names: Sequence[str] | Mapping[str, str]) -> str:
    """The first names, each with its remark if it has one. A name with a comma in it is quoted."""
    texts = [
        (f'"{name}"' if "," in name else name) + (f" ({names[name]})" if isinstance(names, Mapping) else "")
        for name in list(names)[:_SHOWN]
    ]
    return ", ".join(texts) + (f" and {len(names) - _SHOWN} more" if len(names) > _SHOWN else "")

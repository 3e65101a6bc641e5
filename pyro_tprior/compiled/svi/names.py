"""Which globals and attributes a piece of code can touch, and whose code it is."""

import dis
import sys
from functools import lru_cache
from types import CodeType, FunctionType
from typing import NamedTuple

# These packages' globals are settings and caches, which are not watched.
_LIBRARIES = {"torch", "pyro", "numpy", "scipy", "pandas", "opt_einsum", "pyro_tprior", *sys.stdlib_module_names}
# Code that uses one of these can reach any attribute.
REFLECTION = frozenset({"getattr", "setattr", "vars", "__dict__", "attrgetter", "asdict", "astuple", "eval", "exec"})


class Names(NamedTuple):
    globals: frozenset[str]
    attributes: frozenset[str]  # It includes string constants, which may name one, and any of `REFLECTION`.
    imports: frozenset[str]


class _Plain:
    pass


def is_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _LIBRARIES


def has_only_a_dict(kind: type) -> bool:
    """Whether instances keep all their state in `__dict__`: no slots, and no base written in C."""
    return kind.__dictoffset__ != 0 and kind.__basicsize__ <= _Plain.__basicsize__ and not kind.__itemsize__


@lru_cache(maxsize=4096)
def names_in(code: CodeType) -> Names:
    """The names that a function and the functions nested in it use."""
    found: dict[str, set[str]] = {"GLOBAL": set(), "ATTR": set(), "IMPORT": set()}
    for instruction in dis.get_instructions(code):
        name = instruction.opname
        if name.endswith(("_GLOBAL", "LOAD_NAME")):
            found["GLOBAL"].add(instruction.argval)
        elif name == "IMPORT_NAME":
            found["IMPORT"].add(instruction.argval)
        # A constructor sets every attribute, but of a new object.
        elif name.endswith(("_ATTR", "_METHOD", "_FROM")) and (name, code.co_name) != ("STORE_ATTR", "__init__"):
            found["ATTR"].add(instruction.argval)
    found["ATTR"] |= (found["GLOBAL"] & REFLECTION) | {text for text in code.co_consts if isinstance(text, str)}
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            for own, theirs in zip(found.values(), names_in(inner)):
                own |= theirs
    return Names(*map(frozenset, found.values()))


@lru_cache(maxsize=1024)
def names_known_to_bases(kind: type) -> frozenset[str]:
    """The attributes that a class's library bases define or use, such as `forward` and `training`."""
    names: set[str] = set()
    for base in kind.__mro__[:-1]:
        if is_library(base.__module__):
            names.update(vars(base))
            for member in vars(base).values():
                function = getattr(member, "fget", member)
                if isinstance(function, FunctionType):
                    names.update(function.__code__.co_names)
    return frozenset(names - {"__init__"})

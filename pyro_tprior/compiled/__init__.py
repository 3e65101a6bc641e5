"""Runs a Pyro program once, records its torch operators, and from then on replays only those."""

from .svi import CompiledSVI, HiddenStateError

__all__ = ["CompiledSVI", "HiddenStateError"]

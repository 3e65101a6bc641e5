"""Runs a Pyro program once, records its torch operators, and from then on replays only those."""

from .backends.matmul import fast_products
from .backends.replay import attempt
from .function import ReplayedFunction
from .step import Step, WholeStep
from .svi.drop_in import CompiledSVI, HiddenStateError
from .trace.guards import NotStaticError

__all__ = [
    "CompiledSVI",
    "HiddenStateError",
    "NotStaticError",
    "ReplayedFunction",
    "Step",
    "WholeStep",
    "attempt",
    "fast_products",
]

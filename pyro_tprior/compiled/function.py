"""Replays a function from one tensor to another, for callers to whom Pyro's overhead is most of the time."""

from collections.abc import Callable
from contextlib import suppress

from torch import Tensor

from ..distributions.noise import rewinding
from .backends import replay
from .trace.graph import Graph, Recording
from .trace.guards import GuardError, NotStaticError
from .trace.recorder import Recorder

_PLAIN_CALLS = 2


class ReplayedFunction:
    """Its argument must keep one shape and dtype, and the function must read no Python state that changes."""

    def __init__(self) -> None:
        self.calls = 0
        self.replay: replay.Replay | None = None

    def __call__(self, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        self.calls += 1
        if self.calls == _PLAIN_CALLS + 1:
            with suppress(NotStaticError), rewinding(x.device):
                self.replay = _record(function, x)
        if self.replay:
            # A row that takes another branch, as one with gaps may, starts again plainly.
            with suppress(GuardError), rewinding(x.device):
                return self.replay([x])[0]
        return function(x)


def _record(function: Callable[[Tensor], Tensor], x: Tensor) -> replay.Replay:
    recorder = Recorder([x])
    with recorder:
        output = function(recorder.stand_ins[0])
    graph = Graph(recorder.arguments, recorder.nodes, [recorder.node(output)]).pruned()
    return replay.traced(Recording(graph, [x], recorder.captured, recorder.finish(), [], [], {}))

"""Replays a function of a batch, for callers to whom Pyro's overhead is most of the time."""

from collections.abc import Callable
from contextlib import suppress

from torch import Tensor

from ..distributions.noise import rewinding
from .backends import replay
from .trace.batches import Batch, form_of, tensors_of, with_tensors
from .trace.graph import Graph, Recording
from .trace.guards import GuardError, NotStaticError, require_internals
from .trace.recorder import Recorder

_PLAIN_CALLS = 2


class ReplayedFunction:
    """Calls a function from a batch to a tensor, and from the third call on replays a recording of it.

    A batch is a tensor, or a NamedTuple of tensors and None. One whose shapes, dtypes or empty fields differ from the
    recorded batch's goes to the function itself. The function must read no Python state that changes.
    """

    def __init__(self) -> None:
        self.calls = 0
        self.replay: replay.Replay | None = None
        self._form: list = []

    def __call__(self, function: Callable[[Batch], Tensor], batch: Batch) -> Tensor:
        self.calls += 1
        tensors = tensors_of(batch)
        if self.calls == _PLAIN_CALLS + 1:
            with suppress(NotStaticError), rewinding(tensors[0].device):
                self.replay, self._form = _record(function, batch), form_of(batch)
        if self.replay and form_of(batch) == self._form:
            # A row that takes another branch, as one with gaps may, starts again plainly.
            with suppress(GuardError), rewinding(tensors[0].device):
                return self.replay(tensors)[0]
        return function(batch)


def _record(function: Callable[[Batch], Tensor], batch: Batch) -> replay.Replay:
    require_internals()
    recorder = Recorder(example := tensors_of(batch))
    with recorder:
        output = function(with_tensors(batch, recorder.stand_ins))
    graph = Graph(recorder.arguments, recorder.nodes, [recorder.node(output)]).pruned()
    return replay.traced(Recording(graph, example, recorder.captured, recorder.finish(), [], []))

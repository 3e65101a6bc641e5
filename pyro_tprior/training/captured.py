"""A whole training step, from row numbers to new weights, as one launch on the GPU."""

from collections.abc import Callable

from torch import Tensor

from ..compiled.cuda_graph import CudaGraph
from ..compiled.recorder import rehearsal
from ..compiled.replay import attempt

# The same kernels run either way, so only the order of their atomic sums can move a tensor's change.
_TOLERANCE = 1e-2


class CapturedStep:
    """Runs `step` as it is once, which records it, and then as a CUDA graph. `state` is all that it changes."""

    def __init__(self, step: Callable[[Tensor], None], state: list[Tensor]) -> None:
        self.step, self.state = step, state
        self.launch: Callable[[Tensor], None] | None = None

    def __call__(self, index: Tensor) -> None:
        if self.launch:
            self.launch(index)
            return
        self.step(index)
        self.launch = self.step  # Which stays, if the capture fails.
        with attempt("captured in a CUDA graph"):
            self.launch = self._capture(index)

    def _capture(self, index: Tensor) -> Callable[[Tensor], None]:
        step = self.step
        with rehearsal(self.state, self.state):
            # With other rows than the check's, so that a graph which ignores its argument fails it.
            graph = CudaGraph(lambda arguments: step(*arguments), [index[:1].repeat(len(index))])

        def launch(index: Tensor) -> None:
            graph([index])

        for got, want in zip(self._changes(launch, index), self._changes(step, index)):
            if want.isfinite().all() and not (got - want).norm() <= _TOLERANCE * want.norm():
                raise RuntimeError("it did not change the weights as the step itself does")
        return launch

    def _changes(self, step: Callable[[Tensor], None], index: Tensor) -> list[Tensor]:
        with rehearsal(self.state, self.state):
            step(index)
            after = [tensor.clone() for tensor in self.state]
        return [(new - old).float() for new, old in zip(after, self.state)]

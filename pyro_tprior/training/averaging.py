"""A running mean of the weights, which predicts better than any one step's do."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from torch import Tensor


class Average:
    """The mean over about the last `share` of the steps so far. With a share of 0 it is the weights themselves."""

    def __init__(self, names: Sequence[str], weights: Sequence[Tensor], share: float) -> None:
        self.share, self.weights = share, list(weights) if share else []
        self.means = {name: weight.clone() for name, weight in zip(names, self.weights)}

    def update(self, new_steps: int, earlier_steps: int) -> None:
        for mean, weight in zip(self.means.values(), self.weights):
            mean.lerp_(weight, new_steps / (new_steps + self.share * earlier_steps))

    @contextmanager
    def in_place(self) -> Iterator[None]:
        """Within it, the model has the mean weights."""
        own = [weight.clone() for weight in self.weights]
        for weight, mean in zip(self.weights, self.means.values()):
            weight.copy_(mean)
        try:
            yield
        finally:
            for weight, before in zip(self.weights, own):
                weight.copy_(before)

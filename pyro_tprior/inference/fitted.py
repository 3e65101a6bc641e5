"""What is fitted to a model once it is trained."""

from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from .distances import Distances


class Detector(NamedTuple):
    """What the anomaly score needs."""

    distances: Distances
    range: Tensor | None  # The bounds of each number's cell, if the model judges patterns and not whole densities.
    usual: Tensor  # The median and the interquartile range of each of the VAE's measures of a row.


@dataclass
class Fitted:
    """A run that was cut off, or saved in format 1, has none of these."""

    quantiles: Tensor | None = None  # Of the model's own scores, for each number.
    detector: Detector | None = None
    held_out_scores: Tensor | None = None  # Sorted.
    held_out_units: Tensor | None = None  # How many units those rows are.

    def tensors(self) -> dict[str, Tensor]:
        named = {name: tensor for name, tensor in vars(self).items() if isinstance(tensor, Tensor)}
        if detector := self.detector:
            named |= detector.distances.tensors() | {"pattern.usual": detector.usual}
            named |= {} if detector.range is None else {"pattern.range": detector.range}
        return named

    @classmethod
    def from_tensors(cls, saved: dict[str, Tensor]) -> "Fitted":
        detector = None
        if "pattern.usual" in saved:
            detector = Detector(Distances.from_tensors(saved), saved.get("pattern.range"), saved["pattern.usual"])
        return cls(saved.get("quantiles"), detector, saved.get("held_out_scores"), saved.get("held_out_units"))

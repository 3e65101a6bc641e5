"""The distribution of a table's cells given z: warped logistic noise on scores, and a softmax over classes."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import constraints
from torch.nn.functional import logsigmoid

from ..distributions.asinh import asinh

# A continuous cell is scored by its mean density over this width. That is still a density, and no tie can inflate it.
_WINDOW = 0.01
_MAX_LOGIT, _MAX_STRETCH = 25.0, 25.0
_HALVINGS = 14


class Noise(Protocol):
    """The distribution of each number's score."""

    @property
    def shape(self) -> torch.Size: ...

    def part(self, *index: Tensor) -> "Noise":
        """The noise of some cells. The last index is of columns, and one before it would be of rows."""

    def cdf(self, score: Tensor) -> Tensor: ...

    def log_tail(self, score: Tensor, side: int) -> Tensor:
        """The log of the chance of a score below this one, for side −1, or above it, for side +1."""

    def log_mass(self, lower: Tensor, upper: Tensor) -> Tensor: ...

    def middles(self) -> Tensor:
        """Scores along a new first dimension, between which the median lies."""

    def draw(self, uniform: Tensor) -> Tensor:
        """Scores at random, from uniform numbers of their shape."""


def stretched(score: Tensor, stretch: Tensor) -> Tensor:
    """Scores have exponential tails. On this scale they become powers, as a t's are."""
    return stretch * (score / stretch).clamp(-_MAX_STRETCH, _MAX_STRETCH).sinh()


def log_mass_between(start: Tensor, end: Tensor, inset: Tensor | None = None) -> Tensor:
    """log(σ(end − inset) σ(−start − inset) (1 − exp(start − end))). With no inset, the logistic's mass between them."""
    below, above = (end, -start) if inset is None else (end - inset, -start - inset)
    return logsigmoid(below) + logsigmoid(above) + (-(start - end).clamp(max=-1e-10).expm1()).log()


def median(noise: Noise, weights: Tensor | None = None) -> Tensor:
    """By halving. With `weights`, it is the median of the mixture over the noise's first dimension."""
    middles = noise.middles()
    low, high = (middles if weights is None else middles.flatten(0, 1)).aminmax(dim=0)
    for _ in range(_HALVINGS if weights is not None or len(middles) > 1 else 0):
        below = noise.cdf(middle := (low + high) / 2)
        too_low = (below if weights is None else (weights * below).sum(0)) < 0.5
        low, high = torch.where(too_low, middle, low), torch.where(too_low, high, middle)
    return (low + high) / 2


def draw_class(probs: Tensor, uniform: Tensor) -> Tensor:
    return (probs.cumsum(-1)[..., :-1] < uniform).sum(-1, keepdim=True)


class WarpedLogistic(NamedTuple):
    """A score s for which a warp of (y − loc) / scale is logistic, where y = stretch · sinh(s / stretch).

    The warp is Jones and Pewsey's sinh-arcsinh, which sets in about `bend` scales from the centre. The noise's tails
    are then powers for a `lightness` near 0, the logistic's for 1, and the normal's for 2.
    """

    loc: Tensor
    scale: Tensor
    stretch: Tensor
    bend: Tensor
    lightness: Tensor

    @property
    def shape(self) -> torch.Size:
        return self.loc.shape

    def part(self, *index: Tensor) -> "WarpedLogistic":
        loc, scale, *shapes = self
        cells: Any = (..., *index)
        return WarpedLogistic(loc[cells], scale[cells], *(each[index[-1]] for each in shapes))

    def cdf(self, score: Tensor) -> Tensor:
        return self._logit(score).sigmoid()

    def log_tail(self, score: Tensor, side: int) -> Tensor:
        return logsigmoid(-side * self._logit(score))

    def log_mass(self, lower: Tensor, upper: Tensor) -> Tensor:
        return log_mass_between(self._logit(lower), self._logit(upper))

    def middles(self) -> Tensor:
        return self.stretch * asinh(self.loc / self.stretch)[None]

    def draw(self, uniform: Tensor) -> Tensor:
        angle = asinh(uniform.logit(1e-7) * self.lightness / self.bend)
        y = self.loc + self.scale * self.bend * (angle / self.lightness).sinh()
        return self.stretch * asinh(y / self.stretch)

    def _logit(self, score: Tensor) -> Tensor:
        angle = self.lightness * asinh((stretched(score, self.stretch) - self.loc) / (self.scale * self.bend))
        return self.bend / self.lightness * angle.clamp(-_MAX_STRETCH, _MAX_STRETCH).sinh()


class Classes(NamedTuple):
    """How the classes of all categories lie side by side."""

    counts: list[int]
    starts: Tensor
    membership: Tensor  # (classes, categories), with a 1 where the class belongs to the category.


class Cells(dist.TorchDistribution):
    """One scalar a cell: first the numbers' scores, then the categories' classes.

    With `below` and `above`, a number stands for the interval that goes that far from it, and its `log_prob` is
    the mean density there.
    """

    arg_constraints: dict[str, constraints.Constraint] = {}
    support = constraints.real

    def __init__(
        self, numbers: Noise, logits: Tensor, classes: Classes, below: Tensor | None, above: Tensor | None
    ) -> None:
        self.numbers, self.classes, self.below, self.above = numbers, classes, below, above
        self.logits, self.count = logits.clamp(-_MAX_LOGIT, _MAX_LOGIT), numbers.shape[-1]
        super().__init__(torch.Size([*numbers.shape[:-1], self.count + len(classes.counts)]), validate_args=False)

    def expand(self, batch_shape: Sequence[int], _instance: None = None) -> dist.Distribution:
        return self if tuple(batch_shape) == self.batch_shape else super().expand(batch_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        terms = []
        if self.count:
            lower, upper = self.interval(value)
            terms.append(self.numbers.log_mass(lower, upper) - (upper - lower).log())
        if self.classes.counts:
            index = value[..., self.count :].long() + self.classes.starts
            terms.append(_take(self.logits, index) - (self.logits.exp() @ self.classes.membership).log())
        shape = torch.broadcast_shapes(self.batch_shape, value.shape)[:-1]
        return (
            torch.cat([term.expand(*shape, -1) for term in terms], -1)
            if len(terms) > 1
            else terms[0].expand(*shape, -1)
        )

    def interval(self, value: Tensor) -> tuple[Tensor, Tensor]:
        scores = value[..., : self.count]
        if self.below is None or self.above is None:
            return scores - _WINDOW / 2, scores + _WINDOW / 2
        return scores - self.below.clamp(min=_WINDOW / 2), scores + self.above.clamp(min=_WINDOW / 2)

    def class_probs(self) -> tuple[Tensor, ...]:
        """One tensor for each category."""
        return tuple(each.softmax(-1) for each in self.logits.split(self.classes.counts or [0], -1) if each.size(-1))

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        uniform = self.logits.new_empty(self._extended_shape(sample_shape)).uniform_()
        scores = self.numbers.draw(uniform[..., : self.count])
        classes = [
            draw_class(probs, uniform[..., position, None])
            for position, probs in enumerate(self.class_probs(), self.count)
        ]
        return torch.cat([scores, *classes], -1).detach()

    @property
    def center(self) -> Tensor:
        """Each number's median, and each category's likeliest class but for the last, which pools rare levels."""
        classes = [probs[..., :-1].argmax(-1, keepdim=True) for probs in self.class_probs()]
        return torch.cat([median(self.numbers), *classes], -1)


def _take(values: Tensor, index: Tensor) -> Tensor:
    batch = torch.broadcast_shapes(values.shape[:-1], index.shape[:-1])
    return values.expand(*batch, -1).gather(-1, index.expand(*batch, -1))

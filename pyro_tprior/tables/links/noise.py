"""The noise of linked cells: a mixture of soft boxes for each number, and a softmax for each category."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid, softplus

from ...distributions.asinh import asinh
from ..likelihood import TableLikelihood, Ties
from ..noise import log_mass_between, stretched

OUTPUTS, MODES = 5, 3  # What the decoder gives for each mode, and how many modes a number has.
_LOG_SPREAD_START, _LOG_SPREAD_MAX, _SCALE_MIN = -0.5, 30.0, 0.002
_LOG_HALF_MAX = 4.0
_SOFTPLUS_IS_EXP = -15.0


class BoxMixture(NamedTuple):
    """A mixture on y = stretch · sinh(score / stretch). The modes lie along the first dimension.

    Each mode is loc + scale · (a logistic + a uniform from −half to half). A level, a spike or a cluster of values
    owns a stretch of scores with hard ends, which a box fits where a bell would spill into its neighbours.
    """

    loc: Tensor
    scale: Tensor
    half: Tensor
    log_weight: Tensor
    stretch: Tensor

    @property
    def shape(self) -> torch.Size:
        return self.scale.shape[1:]

    def part(self, *index: Tensor) -> "BoxMixture":
        cells: Any = (..., *index)
        return BoxMixture(*(each[cells] for each in self[:4]), self.stretch[index[-1]])  # type: ignore[call-arg]

    def cdf(self, score: Tensor) -> Tensor:
        point = self._standard(score).clamp(max=self.half + 20)
        shares = (softplus(point + self.half) - softplus(point - self.half)) / (2 * self.half)
        return (self.log_weight.exp() * shares).sum(0)

    def log_tail(self, score: Tensor, side: int) -> Tensor:
        return self._mixed(logsigmoid(-side * self._standard(score) - self.half))

    def log_mass(self, lower: Tensor, upper: Tensor) -> Tensor:
        return self._mixed(log_mass_between(self._standard(lower), self._standard(upper), self.half))

    def middles(self) -> Tensor:
        return self.stretch * asinh(self.loc / self.stretch).expand_as(self.scale)

    def draw(self, uniform: Tensor) -> Tensor:
        """Scores at random. `uniform` has their shape, and chooses their modes."""
        *parts, log_weight = (each.movedim(0, -1).expand(*uniform.shape, -1) for each in self[:4])
        mode = (log_weight.exp().cumsum(-1)[..., :-1] < uniform[..., None]).sum(-1, keepdim=True)
        loc, scale, half = (each.gather(-1, mode)[..., 0] for each in parts)
        noise = torch.rand_like(uniform).logit(1e-7) + half * (2 * torch.rand_like(uniform) - 1)
        return self.stretch * asinh((loc + scale * noise) / self.stretch)

    def _standard(self, score: Tensor) -> Tensor:
        return (stretched(score, self.stretch) - self.loc) / self.scale

    def _mixed(self, log_logistic: Tensor) -> Tensor:
        """A mode's mass is log(1 + (exp(2 half) − 1) m) / (2 half), where m is a product of the logistic's terms."""
        width = 2 * self.half
        inner = log_logistic + (width + (-(-width).expm1()).log())
        safe = inner.clamp(min=_SOFTPLUS_IS_EXP)
        return (softplus(safe).log() + (inner - safe) + (self.log_weight - width.log())).logsumexp(0)


class LinkedLikelihood(TableLikelihood):
    """The noise on each number grows with a learned power of z's size, so the prior's df sets the joint tails."""

    widening: Tensor | None

    def __init__(
        self, features: int, class_counts: Sequence[int] = (), inputs: Sequence[int] = (), ties: Ties | None = None
    ) -> None:
        super().__init__(features, class_counts, inputs, ties)
        self.power = nn.Parameter(torch.ones(self.numbers))
        self.register_buffer("widening", torch.zeros(()) if inputs else None)

    def noise(self, outputs: Tensor, line: Tensor, size: Tensor, columns: slice = slice(None)) -> BoxMixture:
        """Some numbers' noise, from the decoder's `outputs` of shape (5, modes, ..., numbers), and its `line`."""
        offset, log_spread, weight, gate, log_half = outputs.unbind()
        half = log_half.clamp(-_LOG_HALF_MAX, _LOG_HALF_MAX).exp()
        log_spread = log_spread + (self.power[columns] * size.log() + _LOG_SPREAD_START)
        if self.widening is not None and not self.training:
            log_spread = log_spread + self.widening
        scale = log_spread.clamp(max=_LOG_SPREAD_MAX).exp() / (1 + half / 3) + _SCALE_MIN
        loc = torch.addcmul(offset + line, gate, line)
        return BoxMixture(loc, scale, half, weight.log_softmax(0), self.stretch()[columns])

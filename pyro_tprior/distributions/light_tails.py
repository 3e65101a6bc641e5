"""A map that gives a t a normal's tails and a skew, so that its exponential has a mean."""

import torch
from torch import Tensor
from torch.distributions import Transform, constraints

# The mean of √(1 + z²). If skew moved the mean, a fit from a distant start would drive it to its bound.
_CENTRE = 1.3545
_TINY = 1e-12  # Keeps 0 / 0 out of the ratios that tend to 1 at the centre.
_HUGE = 60.0  # Keeps the inverse finite in float32. The density this far out is under e⁻³⁰ of the centre's.


class LightTails(Transform):
    """An increasing map of each element of t(df, loc, scale²), after which its mean is still about `loc`.

    The standardised t becomes z = ±√(df log(1 + t² / df)), which is close to a standard normal at any df, and then
    z + skew (√(1 + z²) − 1.35). So the upper tail is a normal's of scale (1 + skew) `scale`, and the lower tail one
    of (1 − skew) `scale`. `skew` lies between −1 and 1. Elements outside the mask `where` are left as they are.
    """

    domain = codomain = constraints.real
    bijective = True
    sign = 1

    def __init__(self, df: Tensor, loc: Tensor, scale: Tensor, skew: Tensor, where: Tensor | None = None) -> None:
        super().__init__(cache_size=1)
        self.df, self.loc, self.scale, self.skew = df, loc, scale, skew
        self.where = loc.new_ones((), dtype=torch.bool) if where is None else where

    def _call(self, x: Tensor) -> Tensor:
        z, _ = self._normalise(x)
        return torch.where(self.where, self.loc + self.scale * (z + self.skew * ((1 + z * z).sqrt() - _CENTRE)), x)

    def _inverse(self, y: Tensor) -> Tensor:
        shifted, gap = self._standardise(y) + _CENTRE * self.skew, 1 - self.skew * self.skew
        z = (shifted - self.skew * (shifted * shifted + gap).sqrt()) / gap
        square = (z * z / self.df).clamp(_TINY, _HUGE)
        return torch.where(self.where, self.loc + self.scale * z * (square.expm1() / square).sqrt(), y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        z, log_slope = self._normalise(x)
        return log_slope + (self.skew * z / (1 + z * z).sqrt()).log1p()

    def _standardise(self, value: Tensor) -> Tensor:
        # At 0 the slope is 1, so an element outside the mask adds nothing to the Jacobian, and cannot overflow.
        return torch.where(self.where, (value - self.loc) / self.scale, 0.0)

    def _normalise(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """z, and the log of its slope in t."""
        t = self._standardise(x)
        square = t * t / self.df + _TINY
        log_square = square.log1p()
        shrinkage = (log_square / square).sqrt()
        return t * shrinkage, -shrinkage.log() - log_square

"""Priors side by side, over several seeds."""

from .priors import compare

__all__ = ["compare"]

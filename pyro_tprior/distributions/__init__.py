"""Distributions on plain tensors. Importing this registers the KLs between Student's t's with torch."""

from . import kl as kl
from .bernoulli import GreyBernoulli
from .full_covariance import MultivariateNormal, MultivariateStudentT
from .resampled import Resampled
from .student_t import DiagMultivariateStudentT, StudentT

__all__ = [
    "DiagMultivariateStudentT",
    "GreyBernoulli",
    "MultivariateNormal",
    "MultivariateStudentT",
    "Resampled",
    "StudentT",
]

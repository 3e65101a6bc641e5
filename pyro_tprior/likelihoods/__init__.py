"""A likelihood turns the decoder's outputs into p(x | z)."""

from .likelihood import Likelihood
from .predictive import Predictive
from .scaled import BernoulliLikelihood, NormalLikelihood, StudentTLikelihood

LIKELIHOODS: dict[str, type[Likelihood]] = {
    "bernoulli": BernoulliLikelihood,
    "normal": NormalLikelihood,
    "student-t": StudentTLikelihood,
}

__all__ = [
    "LIKELIHOODS",
    "BernoulliLikelihood",
    "Likelihood",
    "NormalLikelihood",
    "Predictive",
    "StudentTLikelihood",
]

"""A likelihood turns the decoder's outputs into p(x | z)."""

from .columns import ColumnLikelihood
from .likelihood import Likelihood
from .scaled import BernoulliLikelihood, NormalLikelihood, StudentTLikelihood

LIKELIHOODS: dict[str, type[Likelihood]] = {
    "columns": ColumnLikelihood,
    "bernoulli": BernoulliLikelihood,
    "normal": NormalLikelihood,
    "student-t": StudentTLikelihood,
}

__all__ = [
    "LIKELIHOODS",
    "BernoulliLikelihood",
    "ColumnLikelihood",
    "Likelihood",
    "NormalLikelihood",
    "StudentTLikelihood",
]

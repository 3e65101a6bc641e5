"""Student's t priors for VAEs in Pyro: five model and guide pairs, exact KLs, and a fast SVI step."""

from .compiled import CompiledSVI, HiddenStateError
from .distributions import DiagMultivariateStudentT
from .families import (
    BatchStudentT,
    Family,
    Mixture,
    MVNDiag,
    MVNFull,
    MVTDiag,
    MVTFull,
    StudentTFamily,
    register_family,
)
from .guides import AutoMultivariateStudentT, AutoStudentT
from .importance import ImportanceELBO
from .likelihoods import BernoulliLikelihood, Likelihood, NormalLikelihood, StudentTLikelihood
from .params import module
from .pooling import Pooled, pool
from .run.run import Run, load
from .run.train import DivergenceError, train
from .vae import VAE
from .verbs.backtest import Backtest
from .verbs.check import Check

__all__ = [
    "VAE",
    "AutoMultivariateStudentT",
    "AutoStudentT",
    "Backtest",
    "BatchStudentT",
    "BernoulliLikelihood",
    "Check",
    "CompiledSVI",
    "DiagMultivariateStudentT",
    "DivergenceError",
    "Family",
    "HiddenStateError",
    "ImportanceELBO",
    "Likelihood",
    "MVNDiag",
    "MVNFull",
    "MVTDiag",
    "MVTFull",
    "Mixture",
    "NormalLikelihood",
    "Pooled",
    "Run",
    "StudentTFamily",
    "StudentTLikelihood",
    "load",
    "module",
    "pool",
    "register_family",
    "train",
]

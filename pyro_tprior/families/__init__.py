"""A family says what the prior and the posterior of one latent vector are."""

from .family import PAPER_PRIORS, Family, get_family, register_family
from .mixture import Mixture
from .normal import MVNDiag, MVNFull
from .student_t import BatchStudentT, MVTDiag, MVTFull, StudentTFamily

__all__ = [
    "PAPER_PRIORS",
    "BatchStudentT",
    "Family",
    "MVNDiag",
    "MVNFull",
    "MVTDiag",
    "MVTFull",
    "Mixture",
    "StudentTFamily",
    "get_family",
    "register_family",
]

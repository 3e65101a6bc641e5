"""What the verbs ask of a model, whichever way it is answered."""

from collections.abc import Iterator
from typing import Protocol

from torch import Tensor

from ..batch import Batch
from ..likelihoods import Predictive
from ..tables.links.chain import Snap
from ..tables.links.vae import LinkedVAE
from ..vae import VAE
from .quadrature import Quadrature
from .sampling import Sampling


class Inference(Protocol):
    """Questions about a batch, in the model's units. A row's answer does not depend on the rows around it."""

    def rows_at_once(self, particles: int, conditions: bool) -> int:
        """How many rows a batch may have. `conditions` is true for all questions but `log_prob`."""

    def refresh(self) -> object:
        """Bring up to date whatever was derived from the weights. The result changes whenever that does."""

    def log_prob(self, batch: Batch, particles: int) -> Tensor:
        """log p(x) over each row's observed cells."""

    def predictive(self, batch: Batch, particles: int) -> Predictive:
        """The distribution of each gap, given its row's observed cells."""

    def surprises(self, batch: Batch, particles: int) -> Tensor:
        """Each observed cell's surprise, given the rest of its row."""

    def draws(self, batch: Batch, count: int, particles: int, noise: bool = True) -> Iterator[Tensor]:
        """`count` independent draws of each row's gaps, in blocks of shape (draws, rows, features)."""

    def new_rows(self, blank: Batch, count: int, noise: bool) -> Iterator[Tensor]:
        """Blocks of new rows like the one of `blank`. Without `noise`, a cell's centre stands for a draw."""


def inference_for(vae: VAE, snap: Snap) -> Inference:
    return Quadrature(vae, snap) if isinstance(vae, LinkedVAE) else Sampling(vae)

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

    cheap_draws: int  # How many draws for one row cost little more than one.
    in_turn: bool  # Whether a row's cells are drawn given each other, and not all at once.

    def rows_at_once(self, particles: int, conditions: bool) -> int:
        """How many rows a batch may have. `conditions` is true for all questions but `log_prob`."""

    def refresh(self) -> object:
        """Bring up to date whatever was derived from the weights. The result changes whenever that does."""

    def log_prob(self, batch: Batch, particles: int, shared: bool = True) -> Tensor:
        """log p(x) over each row's observed targets. Unless `shared`, the rows' errors are independent."""

    def predictive(self, batch: Batch, particles: int) -> Predictive:
        """The distribution of each gap, given its row's observed cells."""

    def best_guess(self, batch: Batch, particles: int) -> Tensor:
        """Each gap's median or likeliest class. The other cells are arbitrary. It sizes its own passes."""

    def surprises(self, batch: Batch, particles: int) -> Tensor:
        """Each observed cell's surprise, given the rest of its row."""

    def draws(
        self, batch: Batch, count: int, particles: int, noise: bool = True, gaps: bool = False
    ) -> Iterator[Tensor]:
        """`count` independent draws of each row's gaps, in blocks of shape (draws, rows, features).

        Only with `gaps` need the flags of ordinary gaps be drawn.
        """

    def new_rows(self, batch: Batch, count: int, noise: bool) -> Iterator[Tensor]:
        """Blocks of new rows, for the inputs of the batch's rows in turn. Without `noise`, cells get their centres."""


def inference_for(vae: VAE, snap: Snap) -> Inference:
    return Quadrature(vae, snap) if isinstance(vae, LinkedVAE) else Sampling(vae)

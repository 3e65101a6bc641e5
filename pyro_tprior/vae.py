"""The VAE, as a Pyro model and guide."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor, nn

from .batch import Batch
from .families import Family, amortized
from .likelihoods import Likelihood, Predictive
from .params import PublishedModule


class VAE(PublishedModule):
    """A family, a likelihood and two networks, whose ELBO is E_q log p(x | z) − KL(q(z | x) ‖ p(z)).

    `x` has shape `(rows, features)`, with NaN for a missing cell. Under the table model, more columns may
    follow, which say what interval each rounded number stands for. A subclass may override `model` or `guide`.

    Beside those two, training and the verbs ask any model for the methods that follow them, and for `predictive`.

    Args:
        latent: The prior and the posterior.
        encoder: Maps x to `latent.num_inputs` values. Missing cells reach it as 0, unless it has
            an attribute `reads_nan` that is true.
        decoder: Maps z to `likelihood.num_inputs` values.
        likelihood: p(x | z).

    Example:
        >>> import pyro_tprior as tp
        >>> latent = tp.MVTDiag("z", dim=2)
        >>> vae = VAE(latent, nn.Linear(5, latent.num_inputs), nn.Linear(2, 5), tp.NormalLikelihood(5))
        >>> pyro.infer.TraceMeanField_ELBO().loss(vae.model, vae.guide, torch.randn(8, 5)) > 0
        True
    """

    seen_df: Tensor
    predictive = Predictive  # Joins the cells' distributions at several draws of z.
    always_masks = False

    def __init__(self, latent: Family, encoder: nn.Module, decoder: nn.Module, likelihood: Likelihood) -> None:
        super().__init__()
        self.latent, self.encoder, self.decoder, self.likelihood = latent, encoder, decoder, likelihood
        self.masks_missing = True
        self.register_buffer("seen_df", amortized.initial_seen_df(latent))

    def model(self, x: Tensor) -> None:
        """z ~ p(z), then x ~ p(x | z)"""
        with self.rows(x):
            z = pyro.sample(self.latent.name, self.prior())
            self.observe(self.decoder(z), x)

    def guide(self, x: Tensor) -> None:
        """z ~ q(z | x)"""
        with self.rows(x):
            pyro.sample(self.latent.name, self.posterior(x))

    @property
    def widening(self) -> Tensor | None:
        """The log of a factor on the noise outside training, which the validation sets in place, if there is one."""
        return None

    def argument(self, batch: Batch) -> Any:
        """The `x` that `model` and `guide` take for a batch."""
        return batch.cells

    def exercise(self, batch: Batch) -> Batch:
        """The batch on which a step of training, or the validation, judges these rows."""
        return batch

    def through_z(self, batch: Batch) -> Batch:
        """The batch in which these rows' cells depend on z alone, as `encode` and `decode` need."""
        return batch

    def scored(self, cells: Tensor) -> Tensor:
        """Which of these cells the model scores: those that are neither gaps nor inputs."""
        return ~cells.isnan()

    def rows(self, x: Tensor) -> pyro.plate:
        """The plate over x's rows. Asking for it also shows Pyro every weight, a subclass's too."""
        self.publish()
        cells = self.cells(x)
        return pyro.plate("data", cells.shape[0], dim=-1, device=cells.device)

    def prior(self) -> dist.Distribution:
        """p(z). An amortized df comes from the site "z.df"."""
        if amortized.applies(self.latent):
            return amortized.prior(self.latent, self.seen_df)
        return self.latent.prior()

    def posterior(self, x: Any) -> dist.Distribution:
        """q(z | x). An amortized df is also put in the trace, as the site "z.df"."""
        inputs = self.encoder_outputs(x)
        if amortized.applies(self.latent):
            amortized.share_df(self.latent, inputs)
        return self.latent.posterior(inputs)

    def encoder_outputs(self, x: Tensor) -> Tensor:
        fill = self.masks_missing and not getattr(self.encoder, "reads_nan", False)
        return self.encoder(x.nan_to_num(0.0) if fill else x)

    def cells(self, x: Tensor) -> Tensor:
        """The first columns of x, one for each cell."""
        return x

    def observe(self, inputs: Tensor, x: Tensor) -> None:
        """Score x's observed cells, given the decoder's outputs."""
        cells = self.likelihood(inputs)
        if self.masks_missing:
            missing = x.isnan()
            cells, x = cells.mask(~missing), torch.where(missing, self.likelihood.filler(cells, x), x)
        pyro.sample("x", cells.to_event(1), obs=x)

    @contextmanager
    def masking(self, needed: bool) -> Iterator[None]:
        """Skip the search for NaN while the data is known to have none."""
        before, self.masks_missing = self.masks_missing, needed or self.always_masks
        try:
            yield
        finally:
            self.masks_missing = before

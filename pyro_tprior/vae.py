"""The VAE, as a Pyro model and guide."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor, nn

from . import params
from .distributions import Resampled
from .families import Family, StudentTFamily
from .likelihoods import Likelihood

_SEEN_DF_ROWS = 1024


class VAE(nn.Module):
    """A family, a likelihood and two networks, whose ELBO is E_q log p(x | z) − KL(q(z | x) ‖ p(z)).

    `x` has shape `(rows, features)`, with NaN for a missing cell. A subclass may override `model` or `guide`.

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

    def __init__(self, latent: Family, encoder: nn.Module, decoder: nn.Module, likelihood: Likelihood) -> None:
        super().__init__()
        self.latent, self.encoder, self.decoder, self.likelihood = latent, encoder, decoder, likelihood
        self.masks_missing = True
        if isinstance(latent, StudentTFamily) and latent.amortized:
            self.register_buffer("seen_df", latent.df_from(torch.zeros(_SEEN_DF_ROWS, latent.num_inputs)))

    def model(self, x: Tensor) -> None:
        """p(z) p(x | z)"""
        with self.rows(x):
            z = pyro.sample(self.latent.name, self.prior())
            self.observe(self.decoder(z), x)

    def guide(self, x: Tensor) -> None:
        """q(z | x)"""
        with self.rows(x):
            pyro.sample(self.latent.name, self.posterior(x))

    def rows(self, x: Tensor) -> pyro.plate:
        """The plate over x's rows. Asking for it also shows Pyro every weight, a subclass's too."""
        self.publish()
        return pyro.plate("data", x.shape[0], dim=-1, device=x.device)

    def publish(self) -> None:
        """Point Pyro's param store at this model's weights and df."""
        params.module("tprior", self)

    def prior(self) -> dist.Distribution:
        """p(z). An amortized df is the guide's; with no guide, it is drawn from those seen in training."""
        if isinstance(self.latent, StudentTFamily) and self.latent.amortized:
            return self.latent.prior(pyro.sample(f"{self.latent.name}.df", Resampled(self.seen_df)))
        return self.latent.prior()

    def posterior(self, x: Tensor) -> dist.Distribution:
        """q(z | x). An amortized df is also put in the trace, from where `prior` takes it."""
        inputs = self.encoder_outputs(x)
        if isinstance(self.latent, StudentTFamily) and self.latent.amortized:
            df = self.latent.df_from(inputs)
            pyro.sample(f"{self.latent.name}.df", dist.Delta(df, event_dim=self.seen_df.dim() - 1))
        return self.latent.posterior(inputs)

    def encoder_outputs(self, x: Tensor) -> Tensor:
        fill = self.masks_missing and not getattr(self.encoder, "reads_nan", False)
        return self.encoder(x.nan_to_num(0.0) if fill else x)

    def observe(self, inputs: Tensor, x: Tensor) -> None:
        """Score x's observed cells, given the decoder's outputs."""
        cells = self.likelihood(inputs)
        if self.masks_missing:
            # A masked NaN would still poison the gradients, so it is filled as well.
            cells, x = cells.mask(~x.isnan()), x.nan_to_num(0.0)
        pyro.sample("x", cells.to_event(1), obs=x)

    @contextmanager
    def masking(self, needed: bool) -> Iterator[None]:
        """Skip the search for NaN while the data is known to have none."""
        before, self.masks_missing = self.masks_missing, needed
        try:
            yield
        finally:
            self.masks_missing = before

    def __getstate__(self) -> dict[str, Any]:
        params.release(self)
        return super().__getstate__()

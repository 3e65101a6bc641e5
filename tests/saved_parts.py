"""A user's own classes, as the run in fixtures/format-1/custom-class names them."""

import pyro
import pyro.distributions as dist
import torch

import pyro_tprior as tp


class Stretched(tp.VAE):
    def __init__(self, *parts):
        super().__init__(*parts)
        self.log_gain = torch.nn.Parameter(torch.zeros(self.latent.dim))

    def guide(self, x):
        stretch = dist.transforms.AffineTransform(0.0, self.log_gain.exp(), event_dim=1)
        with self.rows(x):
            pyro.sample("z", dist.TransformedDistribution(self.posterior(x), stretch))


class Heteroscedastic(tp.Likelihood):
    @property
    def num_inputs(self):
        return 2 * self.features

    def forward(self, inputs):
        loc, raw_scale = inputs.chunk(2, dim=-1)
        return dist.StudentT(4.0, loc, torch.nn.functional.softplus(raw_scale) + 0.01)

"""The same VAEs in ordinary Pyro and in hand-written torch. Neither imports pyro_tprior."""

from itertools import count, pairwise

import pyro
import pyro.distributions as dist
import torch
from pyro.infer import SVI, TraceMeanField_ELBO
from torch import nn
from torch.nn.functional import softplus
from workloads import LEARNING_RATE, encoder_outputs

NUMBERS = count()


def mlp(sizes, bias):
    layers = [layer for pair in pairwise(sizes) for layer in (nn.Linear(*pair, bias), nn.SiLU())]
    return nn.Sequential(*layers[:-1])


class PeerVAE(nn.Module):
    def __init__(self, workload, prior, features):
        super().__init__()
        self.name = f"vae{next(NUMBERS)}"
        self.kind, self.noise, self.dim = prior, workload.likelihood, workload.latent_dim
        self.encoder = mlp([features, *workload.hidden, encoder_outputs(prior, self.dim)], workload.bias)
        self.decoder = mlp([self.dim, *workload.hidden, features], workload.bias)
        if not prior.startswith("mvn"):
            self.log_df = nn.Parameter(torch.full((self.dim,) if prior == "batch-st" else (), 1.8))
        if self.noise != "bernoulli":
            self.log_scale = nn.Parameter(torch.full((features,), -0.7))
        if self.noise == "student-t":
            self.log_noise_df = nn.Parameter(torch.full((features,), 1.8))
        self.register_buffer("below", torch.tril_indices(self.dim, self.dim, -1))
        self.register_buffer("eye", torch.eye(self.dim))

    def latent(self, loc, scale, tril):
        if self.kind == "mvn-diag":
            return dist.Normal(loc, scale).to_event(1)
        if self.kind == "mvn-full":
            return dist.MultivariateNormal(loc, scale_tril=tril())
        df = 2.1 + self.log_df.exp()
        if self.kind == "batch-st":
            return dist.StudentT(df, loc, scale).to_event(1)
        return dist.MultivariateStudentT(df, loc, tril())

    def prior(self):
        return self.latent(torch.zeros_like(self.eye[0]), self.eye.diagonal(), lambda: self.eye)

    def posterior(self, x):
        outputs = self.encoder(x)
        loc, scale = outputs[:, : self.dim], softplus(outputs[:, self.dim : 2 * self.dim]) + 1e-4

        def tril():
            matrix = torch.diag_embed(scale)
            if self.kind.endswith("full"):
                matrix[:, self.below[0], self.below[1]] = 0.1 * outputs[:, 2 * self.dim :]
            return matrix

        return self.latent(loc, scale, tril)

    def likelihood(self, z):
        outputs = self.decoder(z)
        if self.noise == "bernoulli":
            return dist.Bernoulli(logits=outputs, validate_args=False).to_event(1)  # Grey pixels.
        if self.noise == "normal":
            return dist.Normal(outputs, self.log_scale.exp()).to_event(1)
        return dist.StudentT(2.1 + self.log_noise_df.exp(), outputs, self.log_scale.exp()).to_event(1)

    def model(self, x):
        pyro.module(self.name, self)
        with pyro.plate("data", len(x), device=x.device):
            pyro.sample("x", self.likelihood(pyro.sample("z", self.prior())), obs=x)

    def guide(self, x):
        with pyro.plate("data", len(x), device=x.device):
            pyro.sample("z", self.posterior(x))


def _epochs(make_step, validate):
    def make(workload, prior, batch_size, data, device):
        pyro.enable_validation(validate)
        rows = torch.from_numpy(data).to(device)
        step = make_step(PeerVAE(workload, prior, data.shape[1]).to(device))
        return lambda: float(
            sum(step(rows[index]) for index in torch.randperm(len(rows), device=device).split(batch_size)) / len(rows)
        )

    return make


def _pyro_step(**adam):
    optimizer = lambda: pyro.optim.Adam({"lr": LEARNING_RATE, **adam})  # noqa: E731
    return lambda vae: SVI(vae.model, vae.guide, optimizer(), TraceMeanField_ELBO()).step


def _torch_step(vae):
    adam = torch.optim.Adam(vae.parameters(), LEARNING_RATE, fused=True)

    def step(x):
        q, p = vae.posterior(x), vae.prior()
        z = q.rsample()
        kl = torch.distributions.kl_divergence(q, p) if vae.kind.startswith("mvn") else q.log_prob(z) - p.log_prob(z)
        loss = (kl - vae.likelihood(z).log_prob(x)).sum()
        adam.zero_grad()
        loss.backward()
        adam.step()
        return loss.detach()

    return step


stock_pyro = _epochs(_pyro_step(), validate=True)
tuned_pyro = _epochs(_pyro_step(fused=True), validate=False)
eager_torch = _epochs(_torch_step, validate=False)

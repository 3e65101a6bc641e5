# %% [markdown]
# # t³-VAE, built from the public parts
#
# t³-VAE (Kim et al., ICLR 2024) gives the prior, the posterior and the decoder each a multivariate t, as Bayes' rule
# would for one joint t. With m latents and n columns, their dfs are ν, ν + n and ν + m. It is not trained on an ELBO
# but on the authors' closed-form approximation to a γ-power divergence, so here it brings its own loss function.

# %%
import math

import matplotlib.pyplot as plt
import numpy as np
import pyro
import torch
from pyro import poutine
from torch import nn

import pyro_tprior as tp


def mlp(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 128), nn.SiLU(), nn.Linear(128, 128), nn.SiLU(), nn.Linear(128, outputs))


class T3VAE(nn.Module):
    def __init__(self, columns, latents, df=20.0, noise=0.5):
        super().__init__()
        self.n, self.m, self.df, self.noise = columns, latents, df, noise
        ratio = math.lgamma((df + columns) / 2) - math.lgamma(df / 2) + math.log((df - 2) / (df + columns - 2))
        self.log_b = ratio - columns / 2 * math.log(df * math.pi * noise**2)
        self.latent = tp.MVTDiag("z", latents, df=df, extra_df=columns)
        self.encoder, self.decoder = mlp(columns, self.latent.num_inputs), mlp(latents, columns)

    def model(self, x):
        with pyro.plate("data", len(x)):
            z = pyro.sample("z", self.latent.prior())
            scale = self.noise * ((self.df + z.square().sum(-1, keepdim=True)) / (self.df + self.m)).sqrt()
            loc = tp.module("decoder", self.decoder)(z)
            return pyro.sample("x", tp.DiagMultivariateStudentT(self.df + self.m, loc, scale), obs=x)

    def guide(self, x):
        with pyro.plate("data", len(x)):
            pyro.sample("z", self.latent.posterior(tp.module("encoder", self.encoder)(x)))

    def gamma_loss(self, model, guide, x):
        """The authors' loss, less its constant."""
        df, n, m = self.df, self.n, self.m
        guide_trace = poutine.trace(guide).get_trace(x)
        decoded = poutine.trace(poutine.replay(model, guide_trace)).get_trace(x).nodes["x"]["fn"].loc
        posterior = guide_trace.nodes["z"]["fn"]
        variances, power = posterior.scale.square() * (df + n) / df, 1 / (df + n + m - 2)
        error = (x - decoded).square().sum(-1) / self.noise**2
        size = posterior.loc.square().sum(-1) + df * variances.sum(-1) / (df + n - 2)
        volume = df * (1 + m / (df + n - 2)) * (power * (2 * self.log_b + variances.log().sum(-1))).exp()
        return (error + size - volume).sum()

    def sample(self, count):
        """The loss pulls posteriors toward a narrower and lighter t than the prior, so z is drawn from that."""
        df = self.df + self.n
        scale = math.exp(self.log_b / (df - 2)) * math.sqrt(self.df / df)
        z = tp.DiagMultivariateStudentT(df, torch.zeros(self.m), scale).sample((count,))
        return poutine.condition(poutine.uncondition(self.model), {"z": z})(torch.zeros(count, self.n))


def train_t3(data, steps=3000):
    """Trains on robustly standardised columns, and gives a function that draws new rows."""
    centre = np.median(data, 0)
    spread = np.median(np.abs(data - centre), 0) / 0.6745
    x = torch.from_numpy((data - centre) / spread).float()
    vae = T3VAE(x.size(1), min(x.size(1), 8 + x.size(1) // 4))
    optimiser = pyro.optim.ClippedAdam({"lr": 3e-3, "lrd": 0.03 ** (1 / steps)})
    svi = tp.CompiledSVI(vae.model, vae.guide, optimiser, vae.gamma_loss)
    for _ in range(steps):
        svi.step(x[torch.randint(len(x), (128,))])

    @torch.no_grad()
    def sample(count):
        return vae.sample(count).numpy() * spread + centre

    return sample


# %% [markdown]
# ## Try it
#
# The data is a multivariate t with df 4. A mean over the columns is extreme only when they are extreme together.

# %%
pyro.set_rng_seed(0)
rng = np.random.default_rng(0)
data = rng.multivariate_normal(np.zeros(5), 0.5 + 0.5 * np.eye(5), 4000) / np.sqrt(rng.chisquare(4, (4000, 1)) / 4)
means = {"data": data.mean(1), "t³-VAE": train_t3(data, steps=600)(100_000).mean(1)}

for name, values in means.items():
    plt.loglog(np.sort(np.abs(values)), np.arange(len(values), 0, -1) / len(values), label=name)
plt.gca().set(xlabel="|row mean|", ylabel="share of rows beyond", xlim=(0.1, 100))
plt.legend()
plt.savefig("t3_vae.png")

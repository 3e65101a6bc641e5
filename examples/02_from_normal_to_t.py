# %% [markdown]
# # From Pyro's standard VAE to a t prior
#
# Two hidden causes drive these 20 measurements. One is Gaussian, and the other has heavy tails.
# We give an ordinary Pyro VAE a t prior, and watch it find out which is which.

# %%
import matplotlib.pyplot as plt
import pyro
import pyro.distributions as dist
import torch
from pyro.infer import TraceMeanField_ELBO
from torch import nn

import pyro_tprior as tp

pyro.set_rng_seed(0)
causes = torch.stack([torch.randn(4000), dist.StudentT(2.5).sample((4000,))], dim=1)
data = causes @ torch.randn(2, 20) + 0.5 * torch.randn(4000, 20)

# %% [markdown]
# Four lines differ from the Gaussian VAE. Each comment shows what stood there.

# %%
latent = tp.BatchStudentT("z", dim=2)  # New. It owns pyro.param("z.df").
encoder = nn.Linear(20, latent.num_inputs)  # nn.Linear(20, 2 * 2)
decoder = nn.Linear(2, 20)


def model(x):
    with pyro.plate("data", len(x)):
        z = pyro.sample("z", latent.prior())  # dist.Normal(torch.zeros(2), 1).to_event(1)
        pyro.sample("x", dist.Normal(tp.module("decoder", decoder)(z), 0.5).to_event(1), obs=x)


def guide(x):
    outputs = tp.module("encoder", encoder)(x)
    with pyro.plate("data", len(x)):
        pyro.sample("z", latent.posterior(outputs))  # dist.Normal(outputs[:, :2], outputs[:, 2:].exp()).to_event(1)


# %% [markdown]
# `TraceMeanField_ELBO` finds the exact KL by itself. `CompiledSVI` takes the same steps as `SVI`, sooner.

# %%
svi = tp.CompiledSVI(model, guide, pyro.optim.Adam({"lr": 0.01}), TraceMeanField_ELBO())
history = []
for _ in range(250):
    for batch in data[torch.randperm(len(data))].split(200):
        svi.step(batch)
    history.append(pyro.param("z.df").tolist())
print("learned df:", history[-1])

# %% [markdown]
# One df climbs toward a Gaussian while the other stays low. It does not reach the true 2.5, because the
# posterior shares it, and this posterior would rather be Gaussian.

# %%
plt.plot(history, label=["unit 0", "unit 1"])
plt.gca().set(xlabel="epoch", ylabel="df", title="Each latent unit learns its own tails")
plt.legend()
plt.savefig("df_learning.png")

# %% [markdown]
# # A new family in fifteen lines
#
# A family says how many encoder outputs it needs, what its prior is, and what its posterior is.
# torch already has the KL between two Laplace distributions, so `TraceMeanField_ELBO` uses it.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pyro.distributions as dist
from torch.nn.functional import softplus

import pyro_tprior as tp


@tp.register_family("laplace")
class Laplace(tp.Family):
    @property
    def num_inputs(self):
        return 2 * self.dim

    def prior(self):
        return dist.Laplace(self.prior_loc, self.prior_scale).to_event(1)

    def posterior(self, inputs):
        loc, raw_scale = inputs.chunk(2, dim=-1)
        return dist.Laplace(loc, softplus(raw_scale) + 1e-4).to_event(1)


# %% [markdown]
# It now trains by name. `compile="on"` would put it on the fast step, and an entry point would bring it to
# the command line (docs/extending.md). With a linear decoder, a model's tails are its prior's.

# %%
rng = np.random.default_rng(0)
data = rng.laplace(size=(5000, 1)) @ [[1.0, -0.5, 2.0]] + 0.2 * rng.normal(size=(5000, 3))
options = {"network": "linear", "likelihood": "normal", "latent_dim": 1, "epochs": 50, "decay": 50, "lr": 0.02}
runs = {prior: tp.train(data, prior=prior, **options) for prior in ("mvn-diag", "laplace")}

# %%
bins = np.linspace(-9, 9, 46)
plt.hist(data[:, 0], bins, density=True, log=True, color="lightgrey", label="data")
for prior, run in runs.items():
    plt.hist(run.sample(100_000)[:, 0], bins, density=True, histtype="step", linewidth=2, label=prior)
plt.gca().set(xlabel="first column", ylabel="density", title="Samples from each model")
plt.legend()
plt.savefig("new_family.png")

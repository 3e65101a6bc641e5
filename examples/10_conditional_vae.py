# %% [markdown]
# # A conditional VAE with a t prior
#
# Three kinds of loss depend on a site's exposure, and a bad day raises them all together. The model gives their
# joint distribution at any exposure, and its prior's df says how bad a day can get.

# %%
import matplotlib.pyplot as plt
import pyro
import pyro.distributions as dist
import torch
from pyro.infer import TraceMeanField_ELBO
from torch import nn

import pyro_tprior as tp

STEPS, LEVELS = 1200, torch.tensor([0.001, 0.5, 0.999])
pyro.set_rng_seed(0)


def simulate(exposure):
    """Each loss's departure from its budget. Both their centre and their spread change with the exposure."""
    centre = torch.cat([2 * exposure, exposure**2, -exposure], -1)
    day = dist.StudentT(3.0).sample(exposure.shape)
    return centre + (0.6 + 0.4 * exposure) * day * torch.tensor([1.0, 0.8, 0.5]) + 0.2 * torch.randn_like(centre)


exposures = 2 * torch.rand(10_000, 1) - 1
losses = simulate(exposures)

# %% [markdown]
# The condition is an argument of both the model and the guide, and is never sampled. A network turns it into a
# centre, and into the direction in which z moves the losses. z itself enters linearly, since a bounded activation
# would flatten its tails. The guide reads what the centre leaves unexplained.


# %%
class ConditionalVAE(nn.Module):
    def __init__(self, latent):
        super().__init__()
        self.latent = latent
        self.decoder = nn.Sequential(nn.Linear(1, 32), nn.SiLU(), nn.Linear(32, 6))
        self.encoder = nn.Sequential(nn.Linear(1, 32), nn.SiLU(), nn.Linear(32, 4))

    def model(self, exposure, loss=None):
        centre, direction = tp.module("decoder", self.decoder)(exposure).chunk(2, -1)
        with pyro.plate("rows", len(exposure)):
            z = pyro.sample("z", self.latent.prior())
            return pyro.sample("loss", dist.Normal(centre + z * direction, 0.2).to_event(1), obs=loss)

    def guide(self, exposure, loss):
        centre, _ = self.decoder(exposure).chunk(2, -1)
        weights, raw_scale = tp.module("encoder", self.encoder)(exposure).split(3, -1)
        loc = (weights * (loss - centre)).sum(-1, keepdim=True)
        with pyro.plate("rows", len(exposure)):
            pyro.sample("z", self.latent.posterior(torch.cat([loc, raw_scale], -1)))


def fit(latent):
    pyro.clear_param_store()
    vae = ConditionalVAE(latent)
    optimiser = pyro.optim.ClippedAdam({"lr": 0.03, "lrd": 0.03 ** (1 / STEPS)})
    svi = tp.CompiledSVI(vae.model, vae.guide, optimiser, TraceMeanField_ELBO())
    for _ in range(STEPS):
        rows = torch.randint(len(losses), (256,))
        svi.step(exposures[rows], losses[rows])
    return vae


# A row's three losses say much about its z, so the posterior gets lighter tails than the prior.
vaes = {"t prior": fit(tp.MVTDiag("z", dim=1, extra_df=30.0)), "normal prior": fit(tp.MVNDiag("z", dim=1))}
print(f"the learned df is {vaes['t prior'].latent.df.item():.1f}, and the true one 3")

# %% [markdown]
# To predict, run the model without its observation. These are the quantiles of the total at each exposure.

# %%
grid, quantiles = torch.linspace(-1, 1, 9), {}
sources = {"truth": simulate} | {name: vae.model for name, vae in vaes.items()}
for (name, draw), style in zip(sources.items(), ("k.", "C0-", "C1--")):
    with torch.no_grad():
        quantiles[name] = torch.stack([draw(at.expand(100_000, 1)).sum(-1).quantile(LEVELS) for at in grid])
    plt.plot(grid, quantiles[name], style)[0].set_label(name)
    print(f"{name}: at the highest exposure, one day in a thousand passes {quantiles[name][-1, -1]:.1f}")
plt.gca().set(title="The total's 0.1%, 50% and 99.9% quantiles", xlabel="exposure", ylabel="total loss")
plt.legend()
plt.savefig("conditional_vae.png")

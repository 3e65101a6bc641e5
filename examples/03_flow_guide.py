# %% [markdown]
# # Extending a guide: a normalising flow on a t posterior
#
# A diagonal posterior cannot bend. We keep the model, and pass the guide's t through a flow.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro.distributions.transforms import Planar

import pyro_tprior as tp


class FlowVAE(tp.VAE):
    def __init__(self, latent, *parts):
        super().__init__(latent, *parts)
        self.flow = torch.nn.ModuleList(Planar(latent.dim) for _ in range(4))

    def guide(self, x):
        with self.rows(x):
            pyro.sample("z", dist.TransformedDistribution(self.posterior(x), list(self.flow)))


# %% [markdown]
# The flow is part of the module, so it is trained and saved with the rest. A flow has no exact KL, so we ask
# for the sampled one.

# %%
rng = np.random.default_rng(0)
angle = rng.uniform(0, 1.5 * np.pi, 1500)
arc = np.column_stack([np.cos(angle), np.sin(angle)]) + 0.05 * rng.standard_t(4, (1500, 2))

options = {"elbo": "trace", "hidden": 64, "epochs": 80, "decay": 80}
runs = {"t posterior": tp.train(arc, **options), "t posterior and flow": tp.train(arc, vae=FlowVAE, **options)}

# %%
figure, axes = plt.subplots(1, 2, figsize=(9, 4), sharex=True, sharey=True, layout="constrained")
for panel, (name, run) in zip(axes, runs.items()):
    panel.scatter(*arc.T, s=4, color="lightgrey", label="data")
    panel.scatter(*run.sample(700).T, s=4, label="samples")
    panel.set(title=f"{name}: held-out ELBO {run.metrics['elbo']:.2f}", xlim=(-1.6, 1.6), ylim=(-1.6, 1.6))
axes[0].legend()
figure.savefig("flow_guide.png")

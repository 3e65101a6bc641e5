# %% [markdown]
# # The five priors on the ovals
#
# The paper's smallest experiment: five clusters in the plane, and a linear VAE with two latents.
# We train it once with each prior, and look at where each one puts the data.

# %%
import matplotlib.pyplot as plt

import pyro_tprior as tp
from pyro_tprior.data.ovals import draw_ovals

points, clusters = draw_ovals()
priors = ["mvn-diag", "mvn-full", "mvt-diag", "mvt-full", "batch-st"]

# %% [markdown]
# Without biases the encoder cannot make every posterior narrow. To outweigh their noise it spreads the rows
# far apart instead, and a heavy-tailed prior charges less for that.

# %%
options = {"network": "linear", "bias": False, "likelihood": "normal", "noise_scale": 0.1, "scaling": "none"}
schedule = {"epochs": 60, "decay": 60, "lr": 0.1, "shape_lr": 0.1}
runs = {prior: tp.train(points, prior=prior, **options, **schedule) for prior in priors}
for prior, run in runs.items():
    print(f"{prior}: held-out ELBO {run.metrics['elbo']:.2f}, RMSE {run.metrics['rmse']:.3f}")

# %% [markdown]
# One run each proves nothing about which is better: `pyro-tprior compare` does that, over several seeds.
# The picture shows the posterior centres (top), and the reconstructions over the data (bottom).

# %%
figure, axes = plt.subplots(2, 5, figsize=(13, 5), sharex="row", sharey="row", layout="constrained")
for (top, bottom), (prior, run) in zip(axes.T, runs.items()):
    top.scatter(*run.encode(points).T, c=clusters, s=4, cmap="viridis")
    top.set(title=prior, xlabel="z₁")
    bottom.scatter(*points.T, s=4, color="lightgrey")
    bottom.scatter(*run.reconstruct(points).T, c=clusters, s=4, cmap="viridis")
    bottom.set(xlabel="x₁", xlim=(-3, 3), ylim=(-3, 3))
axes[0, 0].set_ylabel("z₂")
axes[1, 0].set_ylabel("x₂")
figure.savefig("five_priors.png")

# %% [markdown]
# # Omniglot
#
# Two epochs of the convolutional VAE on handwritten characters. Set `PYRO_TPRIOR_DATA` to the folder that
# holds `omniglot/` (docs/data.md); `pyro-tprior train omniglot` is the full run.

# %%
import os

import matplotlib.pyplot as plt
import numpy as np

import pyro_tprior as tp
from pyro_tprior.data.omniglot import load_omniglot

if "PYRO_TPRIOR_DATA" not in os.environ:
    print("Set PYRO_TPRIOR_DATA to run this example.")
    raise SystemExit

run = tp.train("omniglot", epochs=2, decay=2, progress=True)

# %% [markdown]
# SSIM flatters a model of mostly empty images, so always read it beside a blank page's.

# %%
print(f"test SSIM {run.metrics['ssim']:.3f}; a blank page scores {run.metrics['ssim_blank']:.3f}")

# %% [markdown]
# The test characters come from alphabets that the model has never seen.

# %%
unseen = load_omniglot().test.values[::1400].reshape(-1, 105, 105)
codes = run.encode(unseen)
rows = {
    "test images": unseen,
    "reconstructions": run.reconstruct(unseen),
    "from first to last": run.decode(np.linspace(codes[0], codes[-1], len(unseen))),
    "samples": run.sample(len(unseen), noise=False),
}
figure, axes = plt.subplots(len(rows), figsize=(10, 5.5), layout="constrained")
for panel, (title, images) in zip(axes, rows.items()):
    panel.imshow(np.hstack(images), cmap="gray", vmin=0, vmax=1)
    panel.set_title(title)
    panel.axis("off")
figure.savefig("omniglot.png")

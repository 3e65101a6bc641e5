# %% [markdown]
# # A semi-supervised VAE, with an enumerated label and a t latent
#
# Three heavy-tailed classes, and only five labels for each. Where the label is unknown, Pyro sums over it.

# %%
import matplotlib.pyplot as plt
import pyro
import pyro.distributions as dist
import torch
from pyro.infer import SVI, Trace_ELBO, TraceEnum_ELBO, config_enumerate
from torch import nn

import pyro_tprior as tp

pyro.set_rng_seed(0)
labels = torch.arange(900) % 3
centres = torch.tensor([[-2.0, -1.0], [2.0, -1.0], [0.0, 2.0]])
data = centres[labels] + dist.StudentT(3.0).sample((900, 1)) * torch.tensor([0.5, 0.3]) + 0.2 * torch.randn(900, 2)
known = slice(15)

latent = tp.BatchStudentT("z", dim=1)
nets = nn.ModuleDict(
    {
        "classify": nn.Sequential(nn.Linear(2, 32), nn.Tanh(), nn.Linear(32, 3)),
        "encode": nn.Linear(2, latent.num_inputs),
        "centre": nn.Embedding(3, 2),
        "decode": nn.Linear(1, 2, bias=False),
    }
)


# %% [markdown]
# A point is its class's centre, plus a heavy-tailed step along a learned direction. Enumeration puts a
# dimension in front of `y`, and the family broadcasts over it like any Pyro distribution.


# %%
def model(x, y=None):
    tp.module("nets", nets)
    with pyro.plate("data", len(x)):
        y = pyro.sample("y", dist.Categorical(logits=torch.zeros(3)), obs=y)
        z = pyro.sample("z", latent.prior())
        pyro.sample("x", dist.Normal(nets.centre(y) + nets.decode(z), 0.3).to_event(1), obs=x)


@config_enumerate
def guide(x, y=None):
    with pyro.plate("data", len(x)):
        classes = dist.Categorical(logits=nets.classify(x))
        if y is None:
            y = pyro.sample("y", classes)
        else:
            pyro.factor("classifier", -10 * classes.log_prob(y), has_rsample=False)
        pyro.sample("z", latent.posterior(nets.encode(x - nets.centre(y))))


# %% [markdown]
# The labelled rows go first, so that each class starts in the right place.

# %%
adam = pyro.optim.Adam({"lr": 0.02})
labelled, unlabelled = (SVI(model, guide, adam, elbo) for elbo in (Trace_ELBO(), TraceEnum_ELBO(max_plate_nesting=1)))
for step in range(800):
    labelled.step(data[known], labels[known])
    if step >= 300:
        unlabelled.step(data[torch.randint(900, (128,))])

predicted = nets.classify(data).argmax(-1)
accuracy = (predicted == labels)[known.stop :].float().mean()
print(f"accuracy on the unlabelled rows: {accuracy:.1%}")

# %%
plt.scatter(*data.T, c=predicted, s=8, cmap="viridis")
plt.scatter(*data[known].T, marker="x", color="red", label="labelled")
plt.gca().set(title=f"Predicted classes: {accuracy:.1%} right", xlim=(-6, 6), ylim=(-4, 5))
plt.legend()
plt.savefig("semi_supervised.png")

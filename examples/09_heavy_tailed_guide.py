# %% [markdown]
# # A guide with heavy tails, against the exact posterior
#
# Normal and Student's t autoguides are fitted to two small models, and their tail quantiles are held against
# the exact ones, which models this small give by quadrature.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import torch
from pyro.infer import Trace_ELBO, autoguide
from pyro.infer.importance import psis_diagnostic

import pyro_tprior as tp

STEPS, LEVELS = 1200, [0.001, 0.01, 0.5, 0.99, 0.999]
pyro.set_rng_seed(0)

# The eight schools: the effect of coaching in each, and its standard error.
effects = torch.tensor([28.0, 8, -3, 7, -1, 1, 18, 12])
errors = torch.tensor([15.0, 10, 16, 11, 9, 11, 10, 18])


def eight_schools():
    mean, spread = pyro.sample("mean", dist.Normal(0.0, 5.0)), pyro.sample("spread", dist.HalfCauchy(5.0))
    with pyro.plate("schools", 8):
        offset = pyro.sample("offset", dist.Normal(0.0, 1.0))
        pyro.sample("effect", dist.Normal(mean + spread * offset, errors), obs=effects)


# Five points near a line, one of them far off. Cauchy noise forgives that point, and so it can hardly rule out a
# line that misses several: the slope's posterior has heavy tails.
x = torch.linspace(-1, 1, 5)
y = 1 + 2 * x + 0.3 * torch.randn(5) + 3 * (torch.arange(5) == 1)


def robust_regression():
    intercept, slope = pyro.sample("intercept", dist.Cauchy(0.0, 10.0)), pyro.sample("slope", dist.Cauchy(0.0, 10.0))
    with pyro.plate("points", 5):
        pyro.sample("y", dist.Cauchy(intercept + slope * x, 0.3), obs=y)


# %% [markdown]
# Given the spread, the schools' effects are jointly normal. The regression's intercept is summed out on a grid.


# %%
def spread_density(spreads):
    covariance = 5.0**2 + torch.diag_embed(errors**2 + spreads[:, None] ** 2)
    likelihood = dist.MultivariateNormal(torch.zeros(8), covariance).log_prob(effects)
    return (dist.HalfCauchy(5.0).log_prob(spreads) + likelihood).exp()


def slope_density(slopes):
    intercepts, prior = torch.linspace(-30, 30, 1201)[:, None], dist.Cauchy(0.0, 10.0)
    likelihood = sum(dist.Cauchy(intercepts + slopes * at, 0.3).log_prob(seen) for at, seen in zip(x, y))
    return (prior.log_prob(intercepts) + prior.log_prob(slopes) + likelihood).exp().sum(0)


def exact_quantiles(density, points, levels):
    mass = torch.cumulative_trapezoid(density(points).double(), points.double())
    return np.interp(levels, mass / mass[-1], points[1:])


CASES = [
    (eight_schools, "spread", spread_density, torch.logspace(-6, 3, 3001)),
    (robust_regression, "slope", slope_density, torch.linspace(-30, 30, 3001)),
]

# %% [markdown]
# Changing the guide's class is all that it takes. df is learned from rare draws, so it wants many particles,
# which cost little in a replayed step.


# %%
def fit(model, kind):
    pyro.clear_param_store()
    guide = kind(model)
    elbo = Trace_ELBO(num_particles=64, vectorize_particles=True, max_plate_nesting=1)
    svi = tp.CompiledSVI(model, guide, pyro.optim.ClippedAdam({"lr": 0.05, "lrd": 0.02 ** (1 / STEPS)}), elbo)
    for _ in range(STEPS):
        svi.step()
    return guide


GUIDES = autoguide.AutoNormal, tp.AutoStudentT, autoguide.AutoMultivariateNormal, tp.AutoMultivariateStudentT
figure, panels = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
grid, results = torch.sigmoid(torch.linspace(-6.9, 6.9, 61)), {}
for panel, (model, site, density, points) in zip(panels, CASES):
    panel.plot(grid, exact_quantiles(density, points, grid), "k.", label="exact")
    table = {"exact": [*exact_quantiles(density, points, LEVELS), None, None]}
    for kind in GUIDES:
        guide = fit(model, kind)
        # Above about 0.7, the guide's tails are too light for importance sampling to correct it.
        pareto_k = psis_diagnostic(model, guide, num_particles=50_000, max_plate_nesting=1)
        loss = Trace_ELBO(num_particles=200_000, vectorize_particles=True, max_plate_nesting=1).loss(model, guide)
        table[kind.__name__] = [*guide.quantiles(LEVELS)[site].tolist(), -loss, float(pareto_k)]
        style = "-" if "StudentT" in kind.__name__ else "--"
        panel.plot(grid, guide.quantiles(grid.tolist())[site], style, label=kind.__name__)
    results[model.__name__] = pd.DataFrame(table, index=[*LEVELS, "ELBO", "Pareto k"]).T
    print(f"\n{model.__name__}: quantiles of {site}\n{results[model.__name__].round(3)}")
    panel.set(title=model.__name__.replace("_", " "), xscale="logit", xlabel="probability", ylabel=site)
panels[0].set_yscale("log")
panels[1].legend()
figure.savefig("heavy-guides.png", dpi=100)

# %%
slopes = results["robust_regression"]
widths = slopes[0.999] - slopes[0.001]
print(f"\nThe width of the slope's central 99.8%:\n{widths.round(2).to_string()}")

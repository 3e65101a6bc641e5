"""The models and data that every contender trains."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

PRIORS = ("mvn-diag", "mvn-full", "mvt-diag", "mvt-full", "batch-st")
LEARNING_RATE = 1e-6  # The rate does not change a step's cost, and at a usual one the peers' mvt-full overflows.


@dataclass(frozen=True)
class Workload:
    latent_dim: int
    hidden: tuple
    bias: bool
    likelihood: str
    rows: int = 2048


WORKLOADS = {
    "omniglot": Workload(25, (), False, "bernoulli"),
    "ovals": Workload(2, (), True, "normal", rows=8192),
    "mnist": Workload(20, (400, 400), True, "bernoulli"),
    "wide-table": Workload(16, (256, 256), True, "student-t"),
}


def make_data(name, data_dir):
    """Flat float32 rows, already scaled."""
    from pyro_tprior.data import read

    rng, count = np.random.default_rng(0), WORKLOADS[name].rows
    if name == "wide-table":
        rows = rng.standard_t(4, (count, 16)) @ rng.normal(0, 0.2, (16, 1000)) + 0.3 * rng.standard_t(4, (count, 1000))
    elif name == "omniglot" and not data_dir:  # A step's cost does not depend on what the images show.
        rows = rng.random((count, 105 * 105)) > 0.08
    elif name == "mnist":
        rows = read(Path(data_dir, "mnist10k.npz")).values / 255
    else:
        rows = read(name, data_dir=data_dir).values
    return rows[rng.integers(len(rows), size=count)].astype(np.float32)


def encoder_outputs(prior, dim):
    return dim * (dim + 3) // 2 if prior.endswith("full") else 2 * dim

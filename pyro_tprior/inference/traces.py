"""Runs a VAE's model or guide on a batch, and reads the trace."""

from collections.abc import Callable
from typing import Any

import pyro
from pyro import poutine
from pyro.poutine.util import prune_subsample_sites
from torch import Tensor

from ..batch import Batch
from ..vae import VAE


def trace(vae: VAE, program: Callable, batch: Batch, particles: int = 0, replaying: Any = None) -> Any:
    """The trace of the VAE's model or guide. `particles` adds a plate of that many draws around the rows."""
    program = pyro.plate("particles", particles, dim=-2)(program) if particles else program
    program = program if replaying is None else poutine.replay(program, replaying)
    return prune_subsample_sites(poutine.trace(program).get_trace(vae.argument(batch)))


def log_density(trace: Any, observed: bool = True) -> Tensor:
    """The sum of the sites' log densities, for each row and particle."""
    sites = {name: site for name, site in trace.nodes.items() if site["type"] == "sample"}
    sites = {name: site for name, site in sites.items() if observed or not site["is_observed"]}
    trace.compute_log_prob(lambda name, _: name in sites)
    first, *others = (site["log_prob"] for site in sites.values())
    return sum(others, first)

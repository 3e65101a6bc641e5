"""From rows to latents and back, and new rows."""

from pyro import poutine
from torch import Tensor

from ..vae import VAE
from .traces import center, trace


def encode(vae: VAE, x: Tensor) -> Tensor:
    """The centre of q(z | x)."""
    return center(trace(vae.guide, x).nodes[vae.latent.name]["fn"])


def reconstruct(vae: VAE, x: Tensor) -> Tensor:
    """The centre of p(x | z), at the centre of q(z | x)."""
    guide = trace(vae.guide, x)
    site = guide.nodes[vae.latent.name]
    site["value"] = center(site["fn"])
    return center(trace(vae.model, x, replaying=guide).nodes["x"]["fn"])


def decode(vae: VAE, z: Tensor, like: Tensor) -> Tensor:
    """The centre of p(x | z). `like` only gives the model the shape of x."""
    model = poutine.condition(vae.model, {vae.latent.name: z})
    return center(trace(model, like).nodes["x"]["fn"])


def sample(vae: VAE, like: Tensor, noise: bool) -> Tensor:
    """New rows, as many as `like` has. Without `noise`, the centre of p(x | z) stands for a draw from it."""
    site = trace(poutine.uncondition(vae.model), like).nodes["x"]
    return site["value"] if noise else center(site["fn"])

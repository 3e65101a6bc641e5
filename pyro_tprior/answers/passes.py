"""Estimates of the memory that a model takes, and how much work fits in one pass."""

import torch

from ..distributions.kl import CHOLESKY_MAX_DIM
from ..families import Mixture
from ..vae import VAE

# Passes of about this size stay near the CPU's cache; a GPU wants larger ones.
_PASS_BYTES = {"cpu": 2**26, "cuda": 2**30}
_MIN_ROWS, _ANSWER_PASSES = 4, 4


def draws_at_once(vae: VAE, device: torch.device) -> int:
    """For each row. It must not depend on the batch, or a row's noise would."""
    return max(1, _PASS_BYTES[device.type] // (_MIN_ROWS * draw_bytes(vae)))


def rows_at_once(vae: VAE, particles: int = 1, passes: int = 1) -> int:
    device = next(vae.parameters()).device
    return max(1, passes * _PASS_BYTES[device.type] // (particles * draw_bytes(vae) + posterior_bytes(vae, device)))


def rows_answered_at_once(vae: VAE, particles: int) -> int:
    """An answer keeps few gradients, and runs so many traces that on the CPU larger passes are quicker."""
    return rows_at_once(vae, particles, _ANSWER_PASSES if next(vae.parameters()).is_cpu else 1)


def draw_bytes(vae: VAE) -> int:
    """Roughly what one draw of z for one row takes to decode and score, with its gradients."""
    widths = sum(getattr(layer, "out_features", 0) for layer in vae.modules())
    components = len(vae.latent.logits) if isinstance(vae.latent, Mixture) else 0
    return 48 * vae.likelihood.features + 24 * widths + (64 + 8 * components) * vae.latent.dim


def posterior_bytes(vae: VAE, device: torch.device) -> int:
    """Roughly what one row's posterior and exact KL take."""
    dim = vae.latent.dim
    factorises = device.type == "cuda" and dim <= CHOLESKY_MAX_DIM  # A matrix for each node of the quadrature.
    return 4000 * dim + (3000 if factorises else 100) * dim * dim * vae.latent.full_covariance

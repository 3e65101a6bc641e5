"""Estimates of the memory that a model takes, and how much work fits in one pass."""

from pathlib import Path

import psutil
import torch

from .distributions.kl import CHOLESKY_MAX_DIM
from .families import Mixture
from .vae import VAE

# Passes of about this size stay near the CPU's cache; a GPU wants larger ones.
_CPU_PASS_BYTES, _GPU_PASS_BYTES = 2**26, 2**30
_MIN_ROWS, _ANSWER_PASSES = 4, 4
# psutil sees the whole machine, and not a container's limit under either version of cgroups.
_CGROUP_LIMITS = Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")


def draws_at_once(vae: VAE) -> int:
    """How many draws of z a row gets in one pass. Its noise follows from this, so only the model decides it."""
    return max(1, _CPU_PASS_BYTES // (_MIN_ROWS * draw_bytes(vae)))


def rows_in(row_bytes: int, vae: VAE, passes: int = 1) -> int:
    """How many rows of this size fit in one pass on the model's device, or in several on the CPU."""
    device = next(vae.parameters()).device
    room = min(_GPU_PASS_BYTES, available_memory(device) // 2) if device.type == "cuda" else passes * _CPU_PASS_BYTES
    return max(1, room // row_bytes)


def rows_at_once(vae: VAE, particles: int = 1, passes: int = 1) -> int:
    return rows_in(particles * draw_bytes(vae) + posterior_bytes(vae, next(vae.parameters()).device), vae, passes)


def rows_answered_at_once(vae: VAE, particles: int) -> int:
    """How many rows a verb takes in one pass. It keeps few gradients, so on the CPU its passes may be larger."""
    return rows_at_once(vae, particles, _ANSWER_PASSES)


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


def available_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    limits = [file.read_bytes().strip() for file in _CGROUP_LIMITS if file.exists()]
    return min([psutil.virtual_memory().available, *(int(limit) for limit in limits if limit.isdigit())])

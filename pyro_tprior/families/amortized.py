"""An amortized df: the guide puts each row's df in the trace, and the model's prior takes it from there."""

from typing import TypeGuard

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from ..distributions import Resampled
from .family import Family
from .student_t import StudentTFamily

_SEEN_ROWS = 1024


def applies(latent: Family) -> TypeGuard[StudentTFamily]:
    return isinstance(latent, StudentTFamily) and latent.amortized


def initial_seen_df(latent: Family) -> Tensor | None:
    """Room for the df of some training rows, which training fills in after each epoch."""
    return latent.df_from(torch.zeros(_SEEN_ROWS, latent.num_inputs)) if applies(latent) else None


def share_df(latent: StudentTFamily, inputs: Tensor) -> None:
    pyro.sample(f"{latent.name}.df", dist.Delta(latent.df_from(inputs), event_dim=len(latent.df_shape)))


def prior(latent: StudentTFamily, seen_df: Tensor) -> dist.Distribution:
    """With no guide to give the df, it is drawn from `seen_df`."""
    return latent.prior(pyro.sample(f"{latent.name}.df", Resampled(seen_df)))

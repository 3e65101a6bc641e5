"""One SVI step on a batch: plain, traced or fused."""

import math
from collections.abc import Callable

import torch
from pyro.infer import SVI
from torch import Tensor

from .._internals import has_hooks
from ..compiled import CompiledSVI
from ..vae import VAE
from .augment import augment
from .batches import Rows
from .objective import ELBOS, WeightLatents
from .optimizer import JointAdam
from .options import Config
from .ranks import Ranks

_TRACE_FROM_STEPS = 30
# Compiling takes up to a minute. This many steps save more than that over plain SVI on the smallest model.
_FUSE_FROM_STEPS = 40_000
_THREADS_FROM_MULTIPLIES, _THREADS_FROM_FEATURES = 2**27, 500


def choose_mode(config: Config, vae: VAE, training_rows: int) -> str:
    """Decided by the options, never by timings, and saved with the run, so that resuming is exact."""
    if config.compile != "auto":
        return "fused" if config.compile == "on" else "plain"
    batches = math.ceil(training_rows / config.batch_size)
    if config.epochs * batches < _TRACE_FROM_STEPS or not is_static(vae):
        return "plain"
    certain_epochs = min(config.epochs, config.patience or config.epochs)
    return "fused" if certain_epochs * batches >= _FUSE_FROM_STEPS else "traced"


def threads_for(vae: VAE, config: Config) -> int:
    """A second thread gains nothing on a small step, and makes it several times slower on a busy machine."""
    multiplies = config.batch_size * config.particles * sum(weight.numel() for weight in vae.parameters())
    large = multiplies >= _THREADS_FROM_MULTIPLIES or vae.likelihood.features >= _THREADS_FROM_FEATURES
    return torch.get_num_threads() if large or config.network == "conv" else 1


def is_static(vae: VAE) -> bool:
    """Whether every part is ours or one of torch's stock layers, with nothing hooked or patched on."""
    return all(
        type(part).__module__.startswith(("pyro_tprior.", "torch.nn.modules."))
        and not has_hooks(part)
        and not vars(part).keys() & {"forward", "model", "guide", "prior", "posterior"}
        for part in vae.modules()
    )


class Stepper:
    """Takes steps on numbered rows, and sums their losses in `elbo.sums`. `kl_weight` may be changed in place."""

    def __init__(self, vae: VAE, config: Config, mode: str, optimizer: JointAdam, rows: Rows, ranks: Ranks) -> None:
        self.elbo = ELBOS[config.elbo](config.particles, rows.device)
        self.kl_weight = torch.ones((), device=rows.device)
        model, guide = vae.model, vae.guide
        if config.warmup or config.kl_weight != 1:
            model, guide = WeightLatents(self.kl_weight)(model), WeightLatents(self.kl_weight)(guide)

        def make(fuse: bool) -> Callable[[Tensor], None]:
            if mode == "plain":
                svi_step = SVI(model, guide, optimizer, self.elbo).step
            else:
                svi_step = CompiledSVI(
                    model,
                    guide,
                    optimizer,
                    self.elbo,
                    fuse_after=0 if fuse else None,
                    cuda_graph=config.compile == "on",
                    recheck=not is_static(vae),
                    plain_steps=0,
                ).step_without_sync

            def step(index: Tensor) -> None:
                x = augment(rows.take(ranks.share(index)), config, rows.schema)
                if len(x):
                    svi_step(x)
                else:
                    optimizer.apply_gradients([], [])

            return step

        # An epoch's one short batch is not worth a second compilation.
        self.full, self.short = make(fuse=mode == "fused"), make(fuse=False)

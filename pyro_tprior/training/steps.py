"""SVI steps on batches of rows: plain, traced or fused."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from pyro.infer import SVI
from torch import Tensor

from ..compiled import CompiledSVI, NotStaticError, Step, WholeStep, attempt
from ..vae import VAE
from .augment import augment
from .batches import Rows
from .modes import is_static
from .objective import ELBOS, WeightLatents
from .optimizer import JointAdam
from .options import Config
from .ranks import Ranks


class Stepper:
    """Takes steps on numbered rows, and sums their losses in `elbo.sums`. `kl_weight` may be changed in place."""

    def __init__(self, vae: VAE, config: Config, mode: str, optimizer: JointAdam, rows: Rows, ranks: Ranks) -> None:
        self.vae, self.config, self.mode = vae, config, mode
        self.optimizer, self.rows, self.ranks = optimizer, rows, ranks
        self.kl_weight = torch.ones((), device=rows.device)
        is_weighted = config.warmup or config.kl_weight != 1
        self.elbo = elbo = ELBOS[config.elbo](config.particles, rows.device, self.kl_weight if is_weighted else None)
        model, guide = vae.model, vae.guide
        if is_weighted:
            model, guide = WeightLatents(self.kl_weight)(model), WeightLatents(self.kl_weight)(guide)

        # Not a method, which would tie the rows and the buffers in a cycle that outlives the training.
        def loss_and_grads(model: Callable, guide: Callable, fetched: Any) -> Any:
            return elbo.loss_and_grads(
                model, guide, vae.argument(vae.exercise(augment(rows.finish(fetched), config, rows.schema)))
            )

        self._parts = model, guide, optimizer, elbo.loss, loss_and_grads
        self._steps: dict[bool, Step] = {}

    def __call__(self, batches: Tensor, is_short: bool = False) -> None:
        """A step for each line of row numbers. An epoch's one short batch is not worth a second compilation."""
        lines = self.ranks.share(batches).unbind()
        if is_short not in self._steps:
            self._steps[is_short] = self._make(lines[0], fuses=self.mode == "fused" and not is_short)
        step = self._steps[is_short]
        for line in lines:
            step(self.rows.fetch(line))

    def _make(self, index: Tensor, fuses: bool) -> Step:
        if not len(index):  # A rank with no rows still takes part in the update.
            return lambda _: self.optimizer.apply_gradients([], [])
        if self.mode == "plain":
            return SVI(*self._parts).step
        if self.rows.device.type == "cpu" and self.ranks.count == 1 and is_static(self.vae):
            with suppress(NotStaticError):  # As when the KL of a very large batch looks at its values.
                return self._whole(self.rows.fetch(index), fuses)
        svi = CompiledSVI(
            *self._parts,
            fuse_after=0 if fuses else None,
            cuda_graph=self.config.compile == "on",
            recheck=not is_static(self.vae),
            plain_steps=0,
        )
        return svi.step_without_sync

    def _whole(self, fetched: Any, fuses: bool) -> Step:
        weights = [weight for weight in self.vae.parameters() if weight.requires_grad]
        adam, others = self.optimizer, ([each] for each in (self.elbo.sums, *self.vae.buffers()))
        whole = WholeStep(SVI(*self._parts), fetched, weights, [adam.means, adam.squares, [adam.steps], *others])
        if fuses:
            with attempt("fused"):
                return whole.fused()
        return whole.traced

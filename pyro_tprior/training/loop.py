"""The training loop: epochs, the schedule, early stopping, and the state that a checkpoint holds."""

import math
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pyro
import torch
from torch import Tensor
from tqdm import tqdm

from ..data.dataset import Split
from ..distributions.noise import ONE_AT_A_TIME, seed_noise, seeded
from ..vae import VAE
from .averaging import Average
from .batches import Rows
from .checkpoint_timer import CheckpointTimer
from .devices import threads
from .interrupts import Interrupts, Stderr
from .modes import threads_for
from .monitoring import median_df, validation_loss
from .optimizer import JointAdam
from .options import Config
from .parts import blueprint_for
from .ranks import Ranks
from .steps import Stepper

# Noise is seeded anew from the position at the start of each block, so a checkpoint needs no generator state.
_BLOCK_STEPS = 16
_LONG_EPOCH_SECONDS = 60

Save = Callable[[dict[str, Tensor], dict[str, Any]], None]
OnEpoch = Callable[[dict[str, float]], Any]


@dataclass
class Progress:
    history: list[dict[str, float]] = field(default_factory=list)
    step: int = 0  # Within the epoch under way, like `seconds`.
    seconds: float = 0.0
    best_loss: float = math.inf
    best_epoch: int = 0
    patient_since: int = 0
    planned_epochs: int = 0


class Trainer:
    def __init__(self, vae: VAE, config: Config, mode: str, rows: Rows, split: Split, ranks: Ranks) -> None:
        self.vae, self.config, self.rows, self.ranks = vae, config, rows, ranks
        self.training_rows, self.validation_rows = split.training, rows.data.by_weight(split.validation, 3)
        self.batches = math.ceil(len(self.training_rows) / config.batch_size)
        vae.train()
        ranks.copy_first(vae.state_dict().values())
        self.optimizer = JointAdam(vae, config, ranks)
        self.stepper = Stepper(vae, config, mode, self.optimizer, rows, ranks)
        self.sums = torch.zeros_like(self.stepper.elbo.sums)
        self.average = Average(self.optimizer.names, self.optimizer.weights, config.average)
        self.best = {name: tensor.clone() for name, tensor in vae.state_dict().items()}
        self.progress = Progress(planned_epochs=config.epochs)
        self.tolerance = blueprint_for(config).tolerance(rows.schema, len(split.validation))
        self.final_rate = blueprint_for(config).final_rate
        self.diverged = False
        self.signal = 0
        self._order: Tensor | None = None  # Of the rows in the epoch under way.
        self.timer = CheckpointTimer(sum(tensor.nbytes for tensor in self.tensors().values()))

    def tensors(self) -> dict[str, Tensor]:
        """Everything that training changes, as the live tensors."""
        groups = {"last": self.vae.state_dict(), "best": self.best, "adam": self.optimizer.tensors()}
        groups["average"] = self.average.means
        named = {f"{group}.{name}": tensor for group, each in groups.items() for name, tensor in each.items()}
        return named | {"sums": self.sums}

    def restore(self, tensors: dict[str, Tensor], progress: dict[str, Any]) -> None:
        live = self.tensors()
        if {name: t.shape for name, t in live.items()} != {name: t.shape for name, t in tensors.items()}:
            raise ValueError("the checkpoint's weights do not fit this model's layers")
        for name, tensor in live.items():
            tensor.copy_(tensors[name])
        self.progress = Progress(**progress)
        if self.config.epochs > self.progress.planned_epochs and self._out_of_patience():
            self.progress.patient_since = len(self.progress.history)
        self.progress.planned_epochs = self.config.epochs

    def fit(self, save: Save | None = None, show_progress: bool = False, on_epoch: OnEpoch | None = None) -> None:
        """Train until done, diverged or signalled, and leave the best weights in the VAE."""
        bar = tqdm(
            total=self.config.epochs * self.batches,
            initial=len(self.progress.history) * self.batches + self.progress.step,
            disable=not show_progress,
            file=Stderr(),
            dynamic_ncols=True,
            bar_format="{percentage:3.0f}%|{bar}| {desc} [{elapsed}<{remaining}]",
            mininterval=0.5,
            smoothing=0.05,
        )
        with bar, threads(threads_for(self.vae, self.config)), Interrupts(save is not None) as interrupts:
            go_on = partial(self._between_blocks, bar, save, interrupts)
            while not self._is_done():
                done = len(self.progress.history)
                self._take_turn(go_on, one_epoch=on_epoch is not None)
                for row in self.progress.history[done:] if on_epoch else ():
                    on_epoch(dict(row))  # type: ignore[misc]
            if save and not self.diverged:
                self._save(save)
        self.vae.load_state_dict(self.best)
        self.vae.eval().zero_grad()

    def _take_turn(self, go_on: Callable[[int], bool], one_epoch: bool) -> None:
        """Train until done, or until another thread wants to run a model."""
        with seeded(self.rows.device), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Encountered NaN")
            self.vae.publish()  # The last turn may have pointed the param store at another model.
            self.epoch(go_on)
            while not (one_epoch or self._is_done() or ONE_AT_A_TIME.is_wanted):
                self.epoch(go_on)

    def _is_done(self) -> bool:
        finished = len(self.progress.history) >= self.config.epochs or self._out_of_patience()
        return finished or self.diverged or bool(self.signal)

    def _out_of_patience(self) -> bool:
        waited = len(self.progress.history) - max(self.progress.patient_since, self.config.warmup)
        return waited >= (self.config.patience or math.inf)

    def epoch(self, go_on: Callable[[int], bool] = lambda steps: True) -> None:
        """Train to the end of the epoch under way. After each block of steps, `go_on` may stop it early."""
        config, progress, epoch = self.config, self.progress, len(self.progress.history)
        if self._order is None:
            shuffled = np.random.default_rng([config.seed, epoch]).permutation(self.training_rows)
            self._order = self.rows.index(self.rows.data.by_weight(shuffled, seed=[config.seed, epoch, 1]))
        order = self._order
        kl_weight = config.kl_weight * min(1.0, (epoch + 1) / (config.warmup + 1))
        self.stepper.kl_weight.fill_(kl_weight)
        if not self.vae.training:
            self.vae.train()
        while len(progress.history) == epoch and not self.diverged:
            steps = self._block(order, epoch)
            if progress.step == self.batches:
                with self.average.in_place():
                    self._close_epoch(kl_weight)
            if not go_on(steps):
                return

    def _between_blocks(self, bar: tqdm, save: Save | None, interrupts: Interrupts, steps: int) -> bool:
        if history := self.progress.history:
            bar.set_description_str(f"epoch {len(history)}, loss {history[-1]['loss']:.5g}", refresh=False)
        bar.update(steps)
        # A checkpoint makes a GPU wait, so there only a long epoch is interrupted for one.
        may_pause = not self.sums.is_cuda or not self.progress.step or self.progress.seconds > _LONG_EPOCH_SECONDS
        self.signal, due = self.ranks.highest(interrupts.received, may_pause and self.timer.is_due)
        if save and (due or self.signal):
            self.diverged = self.diverged or not self._is_finite()
            if not self._is_done():
                self._save(save)
        return not (self.signal or ONE_AT_A_TIME.is_wanted)

    def _block(self, order: Tensor, epoch: int) -> int:
        config, progress, start = self.config, self.progress, time.perf_counter()
        steps = range(progress.step, min(progress.step + _BLOCK_STEPS, self.batches))
        seed_noise(self.rows.device, config.seed, epoch, progress.step, self.ranks.rank)
        if config.decay:
            elapsed = min(1.0, (epoch + progress.step / self.batches) / config.decay)
            self.optimizer.scale_rates(self.final_rate + (1 - self.final_rate) * (1 + math.cos(math.pi * elapsed)) / 2)
        index = order[steps.start * config.batch_size : steps.stop * config.batch_size]
        size = min(config.batch_size, len(order))
        whole = len(index) // size * size
        batches = index[:whole].view(-1, size)
        if epoch == progress.step == 0:
            self.stepper(batches[:1])  # Pyro checks shapes and supports on this step alone.
            batches = batches[1:]
        with pyro.validation_enabled(False):
            if len(batches):
                self.stepper(batches)
            if whole < len(index):
                self.stepper(index[None, whole:], is_short=True)
        self.ranks.sum_all([self.stepper.elbo.sums])
        self.sums += self.stepper.elbo.sums
        self.stepper.elbo.sums.zero_()
        if steps.stop == self.batches and self.sums.is_cuda:
            torch.cuda.synchronize()  # So that the epoch's time includes the work still queued.
        self.average.update(len(steps), epoch * self.batches + progress.step)
        progress.step = steps.stop
        progress.seconds += time.perf_counter() - start
        return len(steps)

    def _close_epoch(self, kl_weight: float) -> None:
        progress = self.progress
        self.ranks.copy_first(self.vae.buffers())
        # Otherwise no network is run, and switching modes would slow a tiny model's epoch.
        if len(self.validation_rows) or self.vae.latent.amortized:
            self.vae.eval()
        objective, reconstruction = (total / len(self.training_rows) for total in self.sums.tolist())
        kl = (objective - reconstruction) / kl_weight
        row = {"epoch": len(progress.history) + 1, "seconds": progress.seconds, "loss": reconstruction + kl}
        row |= {"reconstruction": reconstruction, "kl": kl} | median_df(self.vae, self.rows, self.training_rows)
        if len(self.validation_rows):
            row["validation_loss"] = validation_loss(self.vae, self.config, self.rows, self.validation_rows, self.ranks)
        self.diverged = not (self._is_finite() and all(map(math.isfinite, row.values())))
        if self.diverged:
            return
        progress.history.append(row)
        progress.step, progress.seconds, self._order = 0, 0.0, None
        self.sums.zero_()
        # With no validation rows the loss stays infinite, so the last epoch is the one kept.
        if (loss := row.get("validation_loss", math.inf)) <= progress.best_loss + self.tolerance:
            progress.best_loss = min(loss, progress.best_loss)
            progress.best_epoch = progress.patient_since = len(progress.history)
            for name, tensor in self.vae.state_dict().items():
                self.best[name].copy_(tensor)

    def _is_finite(self) -> bool:
        totals = torch.stack([weight.sum() for weight in self.optimizer.weights])
        return math.isfinite(sum(totals.tolist() + self.sums.tolist()))

    def _save(self, save: Save) -> None:
        with self.timer.saving():
            self.ranks.from_first(lambda: save(self.tensors(), vars(self.progress)))

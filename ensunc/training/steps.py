"""The plan of an epoch's steps, and their implementation in torch for any network and device."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Protocol

import numpy as np
import torch

from ensunc.models.batches import Batches
from ensunc.models.device import autocast
from ensunc.models.infer import infer
from ensunc.models.networks import Network
from ensunc.models.seeds import member_seed, seeded
from ensunc.models.tensors import MASKS, Batch, State
from ensunc.training.augment import augmented
from ensunc.training.optimizers import ScheduledOptimizer, rate_factor
from ensunc.training.task import Progress, Task

# Validation and prediction use a running average of the weights, which smooths out the noise of
# the last batches without a schedule that would tie the result to the number of epochs.
_AVERAGE_EVERY = 8
_AVERAGE_EPOCHS = 0.5
# An epoch on masks may have only a few small batches, so their average spans at least this many.
_AVERAGE_STEPS_ON_MASKS = 300


@dataclass(frozen=True)
class EpochPlan:
    """The batches and learning rates of one epoch.

    `order` holds the shuffled training rows (member, case), and `seed` is for augmentation and
    dropout. Each step's learning rate is multiplied by its entry in `rate_factors`. After each
    step, the moving average moves towards the weights by that step's share in `ema_weights`, which
    is 0 for most steps.
    """

    order: np.ndarray
    seed: int
    rate_factors: list[float]
    ema_weights: list[float]

    @classmethod
    def of(cls, task: Task, progress: Progress) -> "EpochPlan":
        settings, epoch = task.spec.settings, progress.epoch
        n_steps = task.steps_per_epoch
        seeds = [member_seed(settings.seed, member, epoch) for member in progress.members]
        order = np.tile(task.train, (len(seeds), 1))
        rng = np.random.default_rng(seeds[0])
        for rows, seed in zip(order, seeds, strict=True):
            rng.bit_generator.state = _seeded_state(seed)
            rng.shuffle(rows)
        ema_weights = [0.0] * n_steps
        longest = max(_AVERAGE_EPOCHS * n_steps, _AVERAGE_STEPS_ON_MASKS * settings.on_masks)
        for step in range(n_steps - 1, -1, -_AVERAGE_EVERY):
            horizon = min(longest, (epoch * n_steps + step + 1) / 2)
            ema_weights[step] = min(1.0, _AVERAGE_EVERY / horizon)
        factors = [rate_factor(settings, epoch + step / n_steps) for step in range(n_steps)]
        return cls(order, seeds[0], factors, ema_weights)


# The ensembles of a study use the same seeds, and seeding is slower than shuffling.
@lru_cache(1 << 14)
def _seeded_state(seed: int) -> Mapping[str, object]:
    return np.random.default_rng(seed).bit_generator.state


class Steps(Protocol):
    """Updates a network and its moving average in place.

    `TorchSteps` and `HeadSteps` implement this, and can resume from each other's checkpoints.
    """

    def train_epoch(self, plan: EpochPlan) -> torch.Tensor:
        """Take the steps of the plan, and return the training losses (step, member)."""

    def validate(self) -> torch.Tensor:
        """Each member's validation loss, with its averaged weights."""

    def copy_average(self, best: State, rows: list[int]) -> None:
        """Copy these members' averaged weights into `best`."""

    def optimizer_state(self) -> dict[int, State]:
        """The optimiser's state in torch's layout, indexed in the order of `weights_and_biases`."""

    def load_optimizer_state(self, moments: dict[int, State]) -> None: ...


def _as_float32(values: np.ndarray, device: torch.device) -> torch.Tensor:
    return torch.as_tensor(values.astype(np.float32), device=device)


class TorchSteps(Steps):
    def __init__(
        self, task: Task, batches: Batches, progress: Progress, net: Network, average: Network
    ) -> None:
        self.task, self.batches, self.progress = task, batches, progress
        self.net, self.average, self.members = net, average, progress.members
        device = batches.device
        self.targets = _as_float32(task.targets, device)
        self.weights = _as_float32(
            np.stack([task.weights(member) for member in self.members]), device
        )
        self.class_weights = None
        if task.class_weights is not None:
            self.class_weights = _as_float32(task.class_weights, device)
        self.half = task.spec.half(device)
        self.scaler = torch.GradScaler(
            device.type, progress.scale, enabled=self.half == torch.float16
        )
        self.scheduled = ScheduledOptimizer(task, net, device)
        self.scheduled.replay([validation_loss for _, validation_loss in progress.history[0]])
        self.optimizer = self.scheduled.optimizer

    def train_epoch(self, plan: EpochPlan) -> torch.Tensor:
        """No line here reads from the device, so a GPU never waits for the host."""
        task, device = self.task, self.batches.device
        losses = []
        tensors = zip(
            self.average.state_dict().values(), self.net.state_dict().values(), strict=True
        )
        averaged = [
            (average, current) for average, current in tensors if average.is_floating_point()
        ]
        self.net.train()
        with seeded(plan.seed, device):
            batches = self.batches.iterate(plan.order, len(plan.rate_factors), self.members)
            for (batch, rows), factor, ema_weight in zip(
                batches, plan.rate_factors, plan.ema_weights, strict=True
            ):
                batch = augmented(batch, task.code.augment or task.spec.settings.augment)
                with autocast(device, self.half):
                    out = self.net(batch)
                loss = (
                    self._loss(out, self._targets(batch, rows)) * self.weights.gather(1, rows)
                ).mean(1)
                self.scheduled.before_step(factor)
                self.scaler.scale(loss.sum()).backward()
                self.scaler.step(self.optimizer)
                self.scaler.update()
                self.scheduled.after_step()
                self.net.zero_grad()
                losses.append(loss.detach())
                if ema_weight:
                    for average, current in averaged:
                        average.lerp_(current, ema_weight)
        return torch.stack(losses)

    def _targets(self, batch: Batch, rows: torch.Tensor) -> torch.Tensor:
        """Masks come with their batch, since they are large and are augmented with it."""
        if MASKS not in batch:
            return self.targets[rows]
        return torch.cat([self.targets[rows], batch[MASKS].flatten(2)], dim=-1)

    def _validation_loss(self, out: torch.Tensor, batch: Batch, rows: torch.Tensor) -> torch.Tensor:
        return self.task.objective.validation_loss(out, self._targets(batch, rows))

    def _loss(self, out: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        if self.class_weights is None:
            return self.task.objective.loss(out, target)
        return self.task.objective.weighted_loss(out, target, self.class_weights)

    def validate(self) -> torch.Tensor:
        rows = self.task.validation
        if self.scaler.is_enabled():  # Reading the scale synchronises, as validation does anyway.
            self.progress.scale = self.scaler.get_scale()
        with seeded(0, self.batches.device):
            losses = infer(
                self.average, self.batches, rows, self.members, self.half, self._validation_loss
            )
        means = (losses * self.weights[:, rows]).mean(1)
        self.scheduled.after_epoch(means[0])
        return means

    def copy_average(self, best: State, rows: list[int]) -> None:
        for name, tensor in self.net.stacked(self.average.state_dict()).items():
            best[name][rows] = tensor[rows]

    def optimizer_state(self) -> dict[int, State]:
        return self.optimizer.state_dict()["state"]

    def load_optimizer_state(self, moments: dict[int, State]) -> None:
        trainable = [p for group in self.optimizer.param_groups for p in group["params"]]
        state = self.optimizer_state()
        for index, stored in moments.items():
            # Fused optimisers need the parameter's memory layout.
            state[index] = {
                key: tensor if key == "step" else torch.empty_like(trainable[index]).copy_(tensor)
                for key, tensor in stored.items()
            }
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state})

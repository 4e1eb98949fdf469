"""An epoch's steps: their schedule, and how torch takes them for any network on any device."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Protocol

import numpy as np
import torch

from ensunc.config.settings import Settings
from ensunc.models.batches import Batches
from ensunc.models.device import autocast
from ensunc.models.infer import infer
from ensunc.models.networks import Network
from ensunc.models.seeds import member_seed, seeded
from ensunc.models.tensors import State
from ensunc.training.augment import augmented
from ensunc.training.task import Progress, Task

# Validation and prediction use a running average of the weights, which smooths out the noise of
# the last batches without a schedule that would tie the result to the number of epochs.
_AVERAGE_EVERY = 8
_AVERAGE_EPOCHS = 0.5


@dataclass(frozen=True)
class EpochPlan:
    """`order` is (member, training case), and `seed` is for augmentation and dropout.

    Each step has a learning rate, and a blend: how far the average then moves to the weights.
    """

    order: np.ndarray
    seed: int
    rates: list[float]
    blends: list[float]

    @classmethod
    def of(cls, task: Task, progress: Progress) -> "EpochPlan":
        settings, epoch, count = task.spec.settings, progress.epoch, task.steps_an_epoch
        seeds = [member_seed(settings.seed, member, epoch) for member in progress.members]
        order = np.stack(
            [np.random.default_rng(_seed_sequence(seed)).permutation(task.train) for seed in seeds]
        )
        blends = [0.0] * count
        for step in range(count - 1, -1, -_AVERAGE_EVERY):
            horizon = min(_AVERAGE_EPOCHS * count, (epoch * count + step + 1) / 2)
            blends[step] = min(1.0, _AVERAGE_EVERY / horizon)
        rates = [_rate(settings, epoch + step / count) for step in range(count)]
        return cls(order, seeds[0], rates, blends)


@lru_cache(1 << 14)  # Every ensemble of a study has the same, and seeding is slower than shuffling.
def _seed_sequence(seed: int) -> np.random.SeedSequence:
    return np.random.SeedSequence(seed)


def _rate(settings: Settings, epochs_done: float) -> float:
    assert settings.learning_rate is not None and settings.epochs
    if settings.schedule != "cosine":
        return settings.learning_rate
    return settings.learning_rate * ((1 + math.cos(math.pi * epochs_done / settings.epochs)) / 2)


class Steps(Protocol):
    """Moves a network and its average in place. Either kind resumes the other's checkpoints."""

    def take(self, plan: EpochPlan) -> torch.Tensor:
        """The training losses (step, member)."""

    def validate(self) -> torch.Tensor:
        """Each member's validation loss, with its averaged weights."""

    def keep(self, best: State, rows: list[int]) -> None:
        """Copy these members' averaged weights into `best`."""

    def moments(self) -> dict[int, State]:
        """The optimiser's state for each of `decayed_first`, as torch keeps it."""

    def restore(self, moments: dict[int, State]) -> None: ...


def decayed_first(net: Network) -> tuple[list[torch.nn.Parameter], list[torch.nn.Parameter]]:
    """Weights and biases. Decay on a bias would pull base rates, and so calibration, off."""
    learning = {name: p for name, p in net.named_parameters() if p.requires_grad}
    weights = [p for name, p in learning.items() if "bias" not in name]
    return weights, [p for name, p in learning.items() if "bias" in name]


def _optimizer(net: Network, settings: Settings, device: torch.device) -> torch.optim.Optimizer:
    assert settings.learning_rate is not None
    rate, fused = settings.learning_rate, device.type in ("cpu", "cuda")
    if settings.optimizer == "sgd":
        learning = [p for p in net.parameters() if p.requires_grad]
        sgd = torch.optim.SGD(learning, rate, momentum=0.9, fused=fused)
        for p in learning:  # Fused SGD leaves these unwritten if a scaler skips the first step.
            sgd.state[p]["momentum_buffer"] = torch.zeros_like(p)
        return sgd
    weights, biases = decayed_first(net)
    groups: list[dict[str, object]] = [
        {"params": weights, "weight_decay": settings.weight_decay},
        {"params": biases, "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, rate, fused=fused)


def _floats(values: np.ndarray, device: torch.device) -> torch.Tensor:
    return torch.as_tensor(values.astype(np.float32), device=device)


class TorchSteps(Steps):
    def __init__(
        self, task: Task, batches: Batches, progress: Progress, net: Network, average: Network
    ) -> None:
        self.task, self.batches, self.progress = task, batches, progress
        self.net, self.average, self.members = net, average, progress.members
        settings, device = task.spec.settings, batches.device
        self.targets = _floats(task.targets, device)
        self.weights = _floats(np.stack([task.weights(member) for member in self.members]), device)
        self.class_weights = (
            None if task.class_weights is None else _floats(task.class_weights, device)
        )
        self.half = task.spec.half(device)
        self.scaler = torch.GradScaler(
            device.type, progress.scale, enabled=self.half == torch.float16
        )
        self.optimizer = _optimizer(net, settings, device)

    def take(self, plan: EpochPlan) -> torch.Tensor:
        """Nothing here waits for the device."""
        task, device, losses = self.task, self.batches.device, []
        tensors = zip(
            self.average.state_dict().values(), self.net.state_dict().values(), strict=True
        )
        averaged = [(average, now) for average, now in tensors if average.is_floating_point()]
        self.net.train()
        with seeded(plan.seed, device):
            every = self.batches.each(plan.order, len(plan.rates), self.members)
            for (batch, rows), rate, blend in zip(every, plan.rates, plan.blends, strict=True):
                batch = augmented(batch, task.augment or task.spec.settings.augment)
                with autocast(device, self.half):
                    out = self.net(batch)
                loss = (self._loss(out, self.targets[rows]) * self.weights.gather(1, rows)).mean(1)
                for group in self.optimizer.param_groups:
                    group["lr"] = rate
                self.scaler.scale(loss.sum()).backward()
                self.scaler.step(self.optimizer)
                self.scaler.update()
                self.optimizer.zero_grad()
                losses.append(loss.detach())
                for average, now in averaged if blend else ():
                    average.lerp_(now, blend)
        return torch.stack(losses)

    def _loss(self, out: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        if self.class_weights is None:
            return self.task.objective.loss(out, target)
        return self.task.objective.weighted_loss(out, target, self.class_weights)

    def validate(self) -> torch.Tensor:
        rows = self.task.validation
        if self.scaler.is_enabled():  # Read here, where the device is waited for anyway.
            self.progress.scale = self.scaler.get_scale()
        with seeded(0, self.batches.device):
            out = infer(self.average, self.batches, rows, self.members, self.half)
        losses = self.task.objective.validation_loss(out, self.targets[rows])
        return (losses * self.weights[:, rows]).mean(1)

    def keep(self, best: State, rows: list[int]) -> None:
        for name, tensor in self.net.stacked(self.average.state_dict()).items():
            best[name][rows] = tensor[rows]

    def moments(self) -> dict[int, State]:
        return self.optimizer.state_dict()["state"]

    def restore(self, moments: dict[int, State]) -> None:
        learning = [p for group in self.optimizer.param_groups for p in group["params"]]
        state = self.moments()
        for index, stored in moments.items():
            # Fused optimisers need the parameter's memory layout.
            state[index] = {
                key: tensor if key == "step" else torch.empty_like(learning[index]).copy_(tensor)
                for key, tensor in stored.items()
            }
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state})

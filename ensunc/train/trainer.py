"""`Trainer`: a stack of small members, or a single large one, in mid-training."""

import copy
import math
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from ensunc.hints import Rows
from ensunc.models.batches import Batches
from ensunc.models.device import autocast, half_type
from ensunc.models.infer import infer
from ensunc.models.networks import Network, Stack
from ensunc.models.probe import behaviour
from ensunc.models.seeds import member_seed, seeded
from ensunc.models.spec import NetworkSpec
from ensunc.models.store import Member
from ensunc.models.tensors import State
from ensunc.objectives.base import Objective
from ensunc.settings import WIDE, Settings
from ensunc.train.augment import AugmentFunction, augmented
from ensunc.train.bootstrap import FIRST_STEPS, PRIOR_GROUPS, case_weights

# Validation and prediction use a running average of the weights, which smooths out the noise of
# the last batches without a schedule that would tie the result to the number of epochs.
_AVERAGE_EVERY = 8
_AVERAGE_EPOCHS = 0.5


@dataclass(frozen=True)
class Task:
    """All that a worker needs beside the inputs. `train` and `validation` are rows of them.

    With `groups`, each case's number, every member gives each group its own weight.
    """

    spec: NetworkSpec
    objective: Objective
    targets: np.ndarray
    train: np.ndarray
    validation: np.ndarray
    groups: np.ndarray | None = None
    class_weights: np.ndarray | None = None
    augment: AugmentFunction | None = None

    @property
    def is_guarded(self) -> bool:
        """Against the noise of few validation groups: for weighted heads on few features."""
        narrow = self.spec.settings.is_head and self.spec.shape[0] < WIDE
        return self.groups is not None and narrow

    def trust_in_validation(self) -> float:
        if self.groups is None or not self.is_guarded:
            return 1.0
        groups = len(np.unique(self.groups[self.validation]))
        return groups / (groups + PRIOR_GROUPS)

    def weights(self, member: int) -> np.ndarray:
        if self.groups is None:
            return np.ones(len(self.targets))
        parts = (self.train, self.validation)
        return case_weights(self.groups, parts, self.spec.settings.seed, member)


@dataclass
class Progress:
    """How far a stack has come; each list has an entry for each member. Checkpoints store it."""

    members: list[int]
    epoch: int
    best_loss: list[float]
    best_epoch: list[int]
    scale: float = 2.0**16
    history: list[list[list[float]]] = field(default_factory=list)

    def __post_init__(self) -> None:
        if not self.history:  # The first release's checkpoints have none.
            self.history = [[[np.nan] * 2] * self.epoch for _ in self.members]

    @classmethod
    def start(cls, members: list[int]) -> "Progress":
        return cls(members, 0, [float("inf")] * len(members), [0] * len(members))

    def take(self, rows: list[int]) -> "Progress":
        return replace(
            self,
            members=[self.members[row] for row in rows],
            best_loss=[self.best_loss[row] for row in rows],
            best_epoch=[self.best_epoch[row] for row in rows],
            history=[self.history[row] for row in rows],
        )


def _optimizer(net: Network, settings: Settings, device: torch.device) -> torch.optim.Optimizer:
    assert settings.learning_rate is not None
    learning = {name: p for name, p in net.named_parameters() if p.requires_grad}
    rate, fused = settings.learning_rate, device.type in ("cpu", "cuda")
    if settings.optimizer == "sgd":
        return torch.optim.SGD(list(learning.values()), rate, momentum=0.9, fused=fused)
    # Decay on a bias would pull base rates, and so calibration, away from the data.
    weights = [p for name, p in learning.items() if "bias" not in name]
    biases = [p for name, p in learning.items() if "bias" in name]
    groups: list[dict[str, object]] = [
        {"params": weights, "weight_decay": settings.weight_decay},
        {"params": biases, "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, rate, fused=fused)


def _floats(values: np.ndarray, device: torch.device) -> torch.Tensor:
    return torch.as_tensor(values.astype(np.float32), device=device)


def section(state: State, name: str) -> State:
    return {key.partition("/")[2]: t for key, t in state.items() if key.startswith(f"{name}/")}


class Trainer:
    """`snapshot` and the constructor round-trip it exactly. A row is a member's place in it."""

    def __init__(self, task: Task, batches: Batches, progress: Progress, state: State) -> None:
        self.task, self.batches, self.progress = task, batches, progress
        self.settings, self.members, device = task.spec.settings, progress.members, batches.device
        self.net = task.spec.build(self.members, device)
        if isinstance(self.net, Stack) and self.net.scaled:
            for row, member in enumerate(self.members):
                batch, _ = next(batches.each(task.train[None], 1, [member]))
                (x,) = batch.values()
                self.net.standardise(row, x[0])
        self.average = copy.deepcopy(self.net).eval().requires_grad_(False)
        initial = self.net.stacked(self.net.state_dict())
        self.best = {name: tensor.clone() for name, tensor in initial.items()}
        self.targets = _floats(task.targets, device)
        self.weights = _floats(np.stack([task.weights(member) for member in self.members]), device)
        self.class_weights = (
            None if task.class_weights is None else _floats(task.class_weights, device)
        )
        self.half = None if self.settings.is_head else half_type(device, self.settings.precision)
        self.scaler = torch.GradScaler(
            device.type, progress.scale, enabled=self.half == torch.float16
        )
        self.optimizer = _optimizer(self.net, self.settings, device)
        if state:
            self._restore(state)

    def snapshot(self, rows: Rows = slice(None)) -> State:
        """The state of the members at `rows`, every tensor but the step counts led by `member`."""
        state: State = {}
        moments: State = {}
        for index, of_parameter in self.optimizer.state_dict()["state"].items():
            for key, tensor in of_parameter.items():
                if key == "step":
                    state[f"optimizer/{index}/step"] = tensor
                else:
                    moments[f"{index}/{key}"] = tensor
        sections = {
            "net": self.net.stacked(self.net.state_dict()),
            "average": self.net.stacked(self.average.state_dict()),
            "optimizer": self.net.stacked(moments),
            "best": self.best,
        }
        for part, tensors in sections.items():
            state |= {f"{part}/{name}": tensor[rows] for name, tensor in tensors.items()}
        return state

    def _restore(self, state: State) -> None:
        self.net.load_state_dict(self.net.unstacked(section(state, "net")))
        self.average.load_state_dict(self.net.unstacked(section(state, "average")))
        self.best = {name: t.to(self.batches.device) for name, t in section(state, "best").items()}
        moments: dict[int, State] = {}
        learning = [p for group in self.optimizer.param_groups for p in group["params"]]
        for name, tensor in section(state, "optimizer").items():
            index, key = name.split("/")
            if key != "step":  # Fused optimisers need the parameter's memory layout.
                moment = self.net.unstacked({key: tensor})[key]
                tensor = torch.empty_like(learning[int(index)]).copy_(moment)
            moments.setdefault(int(index), {})[key] = tensor
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": moments})

    def _steps_an_epoch(self) -> int:
        """For equal batches, so that none is left with one case, which batch norm refuses."""
        cases, size = len(self.task.train), self.settings.batch_size or 1
        most = cases // 2 if size > 1 else cases
        return max(1, min(-(-cases // size), most))

    def steps(self) -> torch.Tensor:
        """One epoch's losses (step, member). Nothing here waits for the device."""
        task, epoch, device = self.task, self.progress.epoch, self.batches.device
        seeds = [member_seed(self.settings.seed, member, epoch) for member in self.members]
        order = np.stack([np.random.default_rng(seed).permutation(task.train) for seed in seeds])
        count, losses = self._steps_an_epoch(), []
        tensors = zip(
            self.average.state_dict().values(), self.net.state_dict().values(), strict=True
        )
        averaged = [(average, now) for average, now in tensors if average.is_floating_point()]
        self.net.train()
        with seeded(seeds[0], device):
            for step, (batch, rows) in enumerate(self.batches.each(order, count, self.members)):
                batch = augmented(batch, task.augment or self.settings.augment)
                with autocast(device, self.half):
                    out = self.net(batch)
                loss = (self._loss(out, self.targets[rows]) * self.weights.gather(1, rows)).mean(1)
                if self.settings.schedule == "cosine":
                    self._anneal(epoch + step / count)
                self.scaler.scale(loss.sum()).backward()
                self.scaler.step(self.optimizer)
                self.scaler.update()
                self.optimizer.zero_grad()
                losses.append(loss.detach())
                if (count - 1 - step) % _AVERAGE_EVERY == 0:
                    horizon = min(_AVERAGE_EPOCHS * count, (epoch * count + step + 1) / 2)
                    for average, now in averaged:
                        average.lerp_(now, min(1.0, _AVERAGE_EVERY / horizon))
        return torch.stack(losses)

    def _loss(self, out: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        if self.class_weights is None:
            return self.task.objective.loss(out, target)
        return self.task.objective.weighted_loss(out, target, self.class_weights)

    def _anneal(self, epochs_done: float) -> None:
        assert self.settings.learning_rate is not None and self.settings.epochs
        share = (1 + math.cos(math.pi * epochs_done / self.settings.epochs)) / 2
        for group in self.optimizer.param_groups:
            group["lr"] = self.settings.learning_rate * share

    def _validate(self, net: Network, members: list[int]) -> torch.Tensor:
        with seeded(0, self.batches.device):
            return infer(net, self.batches, self.task.validation, members, self.half)

    def epoch(self) -> tuple[list[int], str | None]:
        """Train and validate once. Returns the rows of members that are done, and any failure."""
        progress, losses = self.progress, self.steps()
        out, target = self._validate(self.average, self.members), self.targets[self.task.validation]
        weights = self.weights[:, self.task.validation]
        validated = (self.task.objective.validation_loss(out, target) * weights).mean(1)
        broken = (~torch.cat([losses, validated[None]]).isfinite()).nonzero().tolist()
        failure = None
        if broken:
            step, row = broken[0]
            failure = (
                f"The loss of member {self.members[row]} turned NaN or infinite at step "
                f"{progress.epoch * len(losses) + min(step + 1, len(losses))}. Lower "
                "--learning-rate, or look for extreme inputs, also from any augment function. "
                "Members that had finished are kept."
            )
        progress.epoch += 1
        if self.scaler.is_enabled():
            progress.scale = self.scaler.get_scale()
        self._keep_the_best(validated.tolist())
        both = torch.stack([losses.mean(0), validated], dim=1).tolist()
        for history, of_epoch in zip(progress.history, both, strict=True):
            history.append(of_epoch)
        failed = {row for _, row in broken}
        done = [row for row in range(len(self.members)) if self._stops(row) and row not in failed]
        return done, failure

    def _keep_the_best(self, losses: list[float]) -> None:
        progress, current = self.progress, self.net.stacked(self.average.state_dict())
        too_early = self.task.is_guarded and progress.epoch * self._steps_an_epoch() <= FIRST_STEPS
        for row, loss in enumerate(losses):
            if too_early or loss < progress.best_loss[row]:
                progress.best_loss[row], progress.best_epoch[row] = loss, progress.epoch
                for name, tensor in current.items():
                    self.best[name][row] = tensor[row]

    def _stops(self, row: int) -> bool:
        assert self.settings.patience and self.settings.epochs
        waited = self.progress.epoch - self.progress.best_epoch[row]
        return waited >= self.settings.patience or self.progress.epoch >= self.settings.epochs

    def finish(self, row: int) -> Member:
        task, member = self.task, self.members[row]
        state = {name: tensor[row].cpu().clone() for name, tensor in self.best.items()}
        temperature = 1.0
        if self.settings.calibrate:
            net = task.spec.restore({member: state}, self.batches.device)
            out = self._validate(net, [member])[0].cpu().numpy()
            target, weights = task.targets[task.validation], task.weights(member)[task.validation]
            temperature = (
                task.objective.temperature(out, target, weights) ** task.trust_in_validation()
            )
        epochs, loss = self.progress.best_epoch[row], self.progress.best_loss[row]
        return Member(
            member,
            state,
            temperature,
            epochs,
            loss,
            behaviour(task.spec, state),
            self.progress.history[row],
        )

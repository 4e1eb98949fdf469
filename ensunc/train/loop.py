"""The one training loop. It trains a stack of small members, or a single large one."""

import copy
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ensunc.errors import InputError
from ensunc.train.batches import Batches, augment
from ensunc.train.device import autocast, half_type, is_out_of_memory
from ensunc.train.infer import infer
from ensunc.train.networks import (
    Blueprint,
    Stack,
    load_stacked,
    member_seed,
    seeded,
    stacked,
    unstacked,
)
from ensunc.train.objectives import Objective
from ensunc.train.tensors import State, read_state, write_state

CHECKPOINT_SECONDS = 10.0
# Validation and prediction use a running average of the weights, which smooths out the noise of
# the last batches without a schedule that would tie the result to the number of epochs.
_AVERAGE_EVERY = 8
_AVERAGE_EPOCHS = 0.5


class TrainingError(InputError):
    """Training could not go on. Members that had finished are kept."""


@dataclass(frozen=True)
class Task:
    """All that a worker needs beside the inputs. `train` and `validation` are rows of them."""

    blueprint: Blueprint
    objective: Objective
    targets: np.ndarray
    train: np.ndarray
    validation: np.ndarray


@dataclass(frozen=True)
class Member:
    index: int
    state: State
    temperature: float
    epochs: int
    loss: float


def _optimizer(net: torch.nn.Module, settings: Any, device: torch.device) -> torch.optim.Optimizer:
    learning = {name: p for name, p in net.named_parameters() if p.requires_grad}
    options = {"lr": settings.learning_rate, "fused": device.type in ("cpu", "cuda")}
    if settings.optimizer == "sgd":
        return torch.optim.SGD(list(learning.values()), momentum=0.9, **options)
    # Decay on a bias would pull base rates, and so calibration, away from the data.
    groups = [
        {
            "params": [p for name, p in learning.items() if ("bias" in name) == bias],
            "weight_decay": decay,
        }
        for bias, decay in ((False, settings.weight_decay), (True, 0.0))
    ]
    return torch.optim.AdamW(groups, **options)


class Run:
    """Members in mid-training. `snapshot` and the constructor round-trip it exactly."""

    def __init__(self, task: Task, batches: Batches, record: dict[str, Any], state: State) -> None:
        self.task, self.batches, self.record = task, batches, record
        self.settings: Any = task.blueprint.settings
        self.members, device = record["members"], batches.device
        self.net = task.blueprint.build(self.members, device)
        if isinstance(self.net, Stack) and self.net.scaled:
            for row, member in enumerate(self.members):
                spread, self.net.centre[row] = torch.std_mean(
                    batches.held[member][task.train], dim=0
                )
                # A unit that hardly fired in training must not be blown up when it does.
                self.net.scale[row] = spread.clamp(min=0.1 * spread.mean() + 1e-8)
        self.average = copy.deepcopy(self.net).eval().requires_grad_(False)
        self.best = {
            name: tensor.clone()
            for name, tensor in stacked(self.net, self.net.state_dict()).items()
        }
        self.targets = torch.as_tensor(task.targets.astype(np.float32), device=device)
        self.half = None if self.settings.is_head else half_type(device, self.settings.precision)
        self.scaler = torch.GradScaler(
            device.type, record.get("scale", 2.0**16), enabled=self.half == torch.float16
        )
        self.optimizer = _optimizer(self.net, self.settings, device)
        if state:
            self._restore(state)

    def snapshot(self, rows: Any = slice(None)) -> State:
        """The state of the members at `rows`, every tensor but the step counts led by `member`."""
        moments = {
            f"{i}/{key}": value
            for i, own in self.optimizer.state_dict()["state"].items()
            for key, value in own.items()
        }
        steps = {
            f"optimizer/{name}": moments.pop(name)
            for name in list(moments)
            if name.endswith("/step")
        }
        parts = {
            "net": self.net.state_dict(),
            "average": self.average.state_dict(),
            "optimizer": moments,
        }
        every = {part: stacked(self.net, own) for part, own in parts.items()} | {"best": self.best}
        return steps | {
            f"{part}/{name}": t[rows] for part, own in every.items() for name, t in own.items()
        }

    def _restore(self, state: State) -> None:
        def part(name: str) -> State:
            return {
                key.partition("/")[2]: t for key, t in state.items() if key.startswith(f"{name}/")
            }

        load_stacked(self.net, part("net"))
        load_stacked(self.average, part("average"))
        self.best = {name: tensor.to(self.batches.device) for name, tensor in part("best").items()}
        moments: dict[int, State] = {}
        learning = [p for group in self.optimizer.param_groups for p in group["params"]]
        for name, tensor in part("optimizer").items():
            index, key = name.split("/")
            if key != "step":  # Fused optimisers need the parameter's own memory layout.
                tensor = torch.empty_like(learning[int(index)]).copy_(
                    unstacked(self.net, {key: tensor})[key]
                )
            moments.setdefault(int(index), {})[key] = tensor
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": moments})

    def steps(self) -> torch.Tensor:
        """One epoch's losses (step, member). Nothing here waits for the device."""
        task, settings, epoch = self.task, self.settings, self.record["epoch"]
        seeds = [member_seed(settings.seed, member, epoch) for member in self.members]
        order = np.stack([np.random.default_rng(seed).permutation(task.train) for seed in seeds])
        # Equal batches, so that none is left with one case, which batch normalisation refuses.
        count = max(
            1,
            min(
                -(-len(task.train) // settings.batch_size),
                len(task.train) // 2 if settings.batch_size > 1 else len(task.train),
            ),
        )
        pairs = [
            (a, b)
            for a, b in zip(
                self.average.state_dict().values(), self.net.state_dict().values(), strict=True
            )
            if a.is_floating_point()
        ]
        losses = []
        self.net.train()
        with seeded(seeds[0], self.batches.device):
            for step, (x, rows) in enumerate(self.batches.each(order, count, self.members)):
                x = augment(x, settings.augment)
                with autocast(x.device, self.half):
                    out = self.net(x)
                loss = task.objective.loss(out, self.targets[rows]).mean(1)
                self.scaler.scale(loss.sum()).backward()
                self.scaler.step(self.optimizer)
                self.scaler.update()
                self.optimizer.zero_grad()
                losses.append(loss.detach())
                if (count - 1 - step) % _AVERAGE_EVERY == 0:
                    horizon = min(_AVERAGE_EPOCHS * count, (epoch * count + step + 1) / 2)
                    for average, current in pairs:
                        average.lerp_(current, min(1.0, _AVERAGE_EVERY / horizon))
        return torch.stack(losses)

    def _outputs(self, net: Any) -> torch.Tensor:
        with seeded(0, self.batches.device):
            return infer(net, self.batches, self.task.validation, self.members, self.half)

    def epoch(self) -> tuple[list[int], str | None]:
        """Train and validate once. Returns the rows of members that are done, and any failure."""
        record, losses = self.record, self.steps()
        target = self.targets[self.task.validation]
        checked = self.task.objective.validation_loss(self._outputs(self.average), target).mean(1)
        broken = (~torch.cat([losses, checked[None]]).isfinite()).nonzero().tolist()
        failure = None
        if broken:
            step, row = broken[0]
            failure = (
                f"The loss of member {self.members[row]} turned NaN or infinite at step "
                f"{record['epoch'] * len(losses) + min(step + 1, len(losses))}. Lower "
                "--learning-rate, or look for extreme inputs. Members that had finished are kept."
            )
        record["epoch"] += 1
        if self.scaler.is_enabled():
            record["scale"] = self.scaler.get_scale()
        current = stacked(self.net, self.average.state_dict())
        for row, loss in enumerate(checked.tolist()):
            if loss < record["best_loss"][row]:
                record["best_loss"][row], record["best_epoch"][row] = loss, record["epoch"]
                for name, tensor in current.items():
                    self.best[name][row] = tensor[row]
        waited = record["epoch"] - np.array(record["best_epoch"])
        done = np.flatnonzero(
            (waited >= self.settings.patience) | (record["epoch"] >= self.settings.epochs)
        )
        return [row for row in done.tolist() if row not in {r for _, r in broken}], failure

    def finish(self, row: int) -> Member:
        member, state = (
            self.members[row],
            {name: t[row].cpu().clone() for name, t in self.best.items()},
        )
        temperature = 1.0
        if self.settings.calibrate and self.settings.method != "panel":
            net = self.task.blueprint.restore({member: state}, self.batches.device)
            with seeded(0, self.batches.device):
                out = (
                    infer(net, self.batches, self.task.validation, [member], self.half)[0]
                    .cpu()
                    .numpy()
                )
            temperature = self.task.objective.temperature(
                out, self.task.targets[self.task.validation]
            )
        return Member(
            member,
            state,
            temperature,
            self.record["best_epoch"][row],
            self.record["best_loss"][row],
        )


def new_record(members: list[int]) -> dict[str, Any]:
    return {
        "members": members,
        "epoch": 0,
        "best_loss": [float("inf")] * len(members),
        "best_epoch": [0] * len(members),
    }


def train(
    task: Task,
    batches: Batches,
    members: list[int],
    checkpoint: Path | None,
    tick: Callable[[int], None],
) -> Iterator[Member]:
    """Yield each member as it stops. A checkpoint that exists is resumed."""
    state: State = {}
    record = new_record(members)
    if checkpoint and checkpoint.exists():
        state, record = read_state(checkpoint)
    elif checkpoint:
        # Rounding depends on who shares a stack, so a restart has to know that from the start.
        write_state(checkpoint, state, record)
    due = time.monotonic() + CHECKPOINT_SECONDS
    while record["members"]:
        try:
            done: list[int] = []
            run, failure = Run(task, batches, record, state), None
            while not done and not failure:
                if checkpoint and (started := time.monotonic()) >= due:
                    write_state(checkpoint, run.snapshot(), record)
                    due = time.monotonic() + CHECKPOINT_SECONDS * max(
                        1, 2 * (time.monotonic() - started)
                    )
                done, failure = run.epoch()
                tick(record["epoch"])
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            size = task.blueprint.settings.batch_size
            raise TrainingError(
                f"{batches.device} ran out of memory on batches of {size}. Lower --batch-size or "
                "--image-size, or free the device."
            ) from error
        yield from map(run.finish, done)
        if failure:
            raise TrainingError(failure)
        left = [row for row in range(len(run.members)) if row not in done]
        state = run.snapshot(left)
        record = {
            k: [v[row] for row in left] if isinstance(v, list) else v for k, v in record.items()
        }
    if checkpoint:
        checkpoint.unlink(missing_ok=True)

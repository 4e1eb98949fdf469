"""`Trainer`: a stack of small members, or a single large one, in mid-training."""

import copy

import numpy as np
import torch

from ensunc.hints import Rows
from ensunc.models.batches import Batches
from ensunc.models.infer import infer
from ensunc.models.networks import BatchedMLP
from ensunc.models.probe import behaviour
from ensunc.models.seeds import seeded
from ensunc.models.store import Member
from ensunc.models.tensors import State
from ensunc.training.bootstrap import FIRST_STEPS
from ensunc.training.head_steps import HeadSteps, can_compile
from ensunc.training.steps import EpochPlan, Steps, TorchSteps
from ensunc.training.task import Progress, Task


def section(state: State, name: str) -> State:
    return {key.partition("/")[2]: t for key, t in state.items() if key.startswith(f"{name}/")}


class Trainer:
    """`snapshot` and the constructor round-trip it exactly. A row is a member's place in it."""

    def __init__(self, task: Task, batches: Batches, progress: Progress, state: State) -> None:
        self.task, self.batches, self.progress = task, batches, progress
        self.settings, self.members, device = task.spec.settings, progress.members, batches.device
        self.net = task.spec.build(self.members, device)
        if isinstance(self.net, BatchedMLP) and self.net.scaled:
            for row, member in enumerate(self.members):
                batch, _ = next(batches.each(task.train[None], 1, [member]))
                (x,) = batch.values()
                self.net.standardise(row, x[0])
        self.average = copy.deepcopy(self.net).eval().requires_grad_(False)
        initial = self.net.stacked(self.net.state_dict())
        self.best = {name: tensor.clone() for name, tensor in initial.items()}
        self.stepper = self._stepper()
        if state:
            self._restore(state)

    def _stepper(self) -> Steps:
        task, batches, net, average = self.task, self.batches, self.net, self.average
        if batches.device.type == "cpu" and can_compile(task):
            assert isinstance(net, BatchedMLP) and isinstance(average, BatchedMLP)
            return HeadSteps(task, batches, self.progress, net, average)
        return TorchSteps(task, batches, self.progress, net, average)

    def snapshot(self, rows: Rows = slice(None)) -> State:
        """The state of the members at `rows`, every tensor but the step counts led by `member`."""
        state: State = {}
        moments: State = {}
        for index, of_parameter in self.stepper.moments().items():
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
        for name, tensor in section(state, "optimizer").items():
            index, key = name.split("/")
            moment = {key: tensor} if key == "step" else self.net.unstacked({key: tensor})
            moments.setdefault(int(index), {}).update(moment)
        self.stepper.restore(moments)

    def steps(self) -> torch.Tensor:
        """One epoch's losses (step, member)."""
        return self.stepper.take(EpochPlan.of(self.task, self.progress))

    def epoch(self) -> tuple[list[int], str | None]:
        """Train and validate once. Returns the rows of members that are done, and any failure."""
        progress, losses = self.progress, self.steps().numpy(force=True)
        validated = self.stepper.validate().numpy(force=True)
        broken = np.argwhere(~np.isfinite(np.vstack([losses, validated]))).tolist()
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
        self._keep_the_best(validated.tolist())
        both = np.stack([losses.mean(0), validated], axis=1).tolist()
        for history, of_epoch in zip(progress.history, both, strict=True):
            history.append(of_epoch)
        failed = {row for _, row in broken}
        done = [row for row in range(len(self.members)) if self._stops(row) and row not in failed]
        return done, failure

    def _keep_the_best(self, losses: list[float]) -> None:
        progress = self.progress
        too_early = (
            self.task.is_guarded and progress.epoch * self.task.steps_an_epoch <= FIRST_STEPS
        )
        rows = [
            row for row, loss in enumerate(losses) if too_early or loss < progress.best_loss[row]
        ]
        for row in rows:
            progress.best_loss[row], progress.best_epoch[row] = losses[row], progress.epoch
        if rows:
            self.stepper.keep(self.best, rows)

    def _stops(self, row: int) -> bool:
        assert self.settings.patience and self.settings.epochs
        waited = self.progress.epoch - self.progress.best_epoch[row]
        return waited >= self.settings.patience or self.progress.epoch >= self.settings.epochs

    def finish(self, row: int) -> Member:
        task, member, device = self.task, self.members[row], self.batches.device
        state = {name: tensor[row].cpu().clone() for name, tensor in self.best.items()}
        temperature = 1.0
        if self.settings.calibrate:
            net = task.spec.restore({member: state}, device)
            with seeded(0, device):
                outputs = infer(
                    net, self.batches, task.validation, [member], task.spec.half(device)
                )
            out = outputs[0].cpu().numpy()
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

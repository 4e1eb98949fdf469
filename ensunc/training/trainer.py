"""The state of members in training, and one epoch of training, validation and early stopping."""

import copy

import numpy as np
import torch

from ensunc.hints import Rows
from ensunc.models.batches import Batches
from ensunc.models.infer import infer
from ensunc.models.networks import BatchedMLP
from ensunc.models.probe import probe_network
from ensunc.models.seeds import seeded
from ensunc.models.store import Member
from ensunc.models.tensors import State
from ensunc.training.head_steps import HeadSteps, can_compile
from ensunc.training.optimizers import ScheduledOptimizer
from ensunc.training.steps import EpochPlan, Steps, TorchSteps
from ensunc.training.task import Progress, Task

_WHOLE_OPTIMIZER = "whole optimizer"


def state_section(state: State, name: str) -> State:
    return {key.partition("/")[2]: t for key, t in state.items() if key.startswith(f"{name}/")}


class Trainer:
    """Trains one stack: several small heads as one network, or a single large member.

    A row is a member's position in the stack. Passing a `snapshot` to the constructor restores the
    trainer exactly.
    """

    def __init__(self, task: Task, batches: Batches, progress: Progress, state: State) -> None:
        self.task, self.batches, self.progress = task, batches, progress
        self.settings, self.members = task.spec.settings, progress.members
        self.net = task.spec.build(self.members, batches.device)
        if isinstance(self.net, BatchedMLP) and self.net.scaled:
            for row, member in enumerate(self.members):
                batch, _ = next(batches.iterate(task.train[None], 1, [member]))
                (x,) = batch.values()
                self.net.standardise(row, x[0])
        self.average = copy.deepcopy(self.net).eval().requires_grad_(False)
        initial = self.net.stacked(self.net.state_dict())
        self.best = {name: tensor.clone() for name, tensor in initial.items()}
        self.stepper = self._choose_stepper()
        if state:
            self._restore(state)

    def _choose_stepper(self) -> Steps:
        task, batches, net, average = self.task, self.batches, self.net, self.average
        if batches.device.type == "cpu" and can_compile(task):
            assert isinstance(net, BatchedMLP) and isinstance(average, BatchedMLP)
            return HeadSteps(task, batches, self.progress, net, average)
        return TorchSteps(task, batches, self.progress, net, average)

    @property
    def _users_optimizer(self) -> ScheduledOptimizer | None:
        if self.task.code.controls_steps and isinstance(self.stepper, TorchSteps):
            return self.stepper.scheduled
        return None

    def snapshot(self, rows: Rows = slice(None)) -> State:
        """The state of the members at `rows`. Except in step counts, `member` is the first axis."""
        sections = {
            "net": self.net.stacked(self.net.state_dict()),
            "average": self.net.stacked(self.average.state_dict()),
            "best": self.best,
        }
        state: State = {}
        if self._users_optimizer:  # Its stack is one member, and its state may be of any shape.
            whole = self._users_optimizer.whole_state()
            state = {f"{_WHOLE_OPTIMIZER}/{name}": tensor for name, tensor in whole.items()}
        else:
            moments: State = {}
            for index, parameter_state in self.stepper.optimizer_state().items():
                for key, tensor in parameter_state.items():
                    if key == "step":
                        state[f"optimizer/{index}/step"] = tensor
                    else:
                        moments[f"{index}/{key}"] = tensor
            sections["optimizer"] = self.net.stacked(moments)
        for part, tensors in sections.items():
            state |= {f"{part}/{name}": tensor[rows] for name, tensor in tensors.items()}
        return state

    def _restore(self, state: State) -> None:
        self.net.load_state_dict(self.net.unstacked(state_section(state, "net")))
        self.average.load_state_dict(self.net.unstacked(state_section(state, "average")))
        self.best = {
            name: t.to(self.batches.device) for name, t in state_section(state, "best").items()
        }
        if self._users_optimizer:
            self._users_optimizer.load_whole_state(state_section(state, _WHOLE_OPTIMIZER))
            return
        moments: dict[int, State] = {}
        for name, tensor in state_section(state, "optimizer").items():
            index, key = name.split("/")
            moment = {key: tensor} if key == "step" else self.net.unstacked({key: tensor})
            moments.setdefault(int(index), {}).update(moment)
        self.stepper.load_optimizer_state(moments)

    def steps(self) -> torch.Tensor:
        """Take one epoch's steps, and return the training losses (step, member)."""
        return self.stepper.train_epoch(EpochPlan.of(self.task, self.progress))

    def epoch(self) -> tuple[list[int], str | None]:
        """Train and validate once. Returns the rows of members that are done, and any failure."""
        progress = self.progress
        losses = self.steps().numpy(force=True)
        validation_losses = self.stepper.validate().numpy(force=True)
        failure: str | None = None
        failed: set[int] = set()
        if not (np.isfinite(losses).all() and np.isfinite(validation_losses).all()):
            failure, failed = self._describe_failure(losses, validation_losses)
        progress.epoch += 1
        self._update_best(validation_losses.tolist())
        by_member = zip(losses.mean(0).tolist(), validation_losses.tolist(), strict=True)
        for history, epoch_losses in zip(progress.history, by_member, strict=True):
            history.append(list(epoch_losses))
        stopping = [row for row in range(len(self.members)) if self._should_stop(row)]
        return [row for row in stopping if row not in failed], failure

    def _describe_failure(
        self, losses: np.ndarray, validation_losses: np.ndarray
    ) -> tuple[str, set[int]]:
        """Return a message, and the rows of the members whose loss is not finite."""
        not_finite = np.argwhere(~np.isfinite(np.vstack([losses, validation_losses]))).tolist()
        step, row = not_finite[0]
        message = (
            f"The loss of member {self.members[row]} turned NaN or infinite at step "
            f"{self.progress.epoch * len(losses) + min(step + 1, len(losses))}. Lower "
            "`learning_rate`, or look for extreme inputs, also from any augment function. "
            "Members that had finished are kept."
        )
        return message, {row for _, row in not_finite}

    def _update_best(self, losses: list[float]) -> None:
        progress = self.progress
        rows = [
            row
            for row, loss in enumerate(losses)
            if self._is_too_early(progress.epoch) or loss < progress.best_loss[row]
        ]
        for row in rows:
            progress.best_loss[row], progress.best_epoch[row] = losses[row], progress.epoch
        is_last = progress.epoch == self.settings.epochs
        will_be_replaced = self._is_too_early(progress.epoch + 1) and not is_last
        if rows and not will_be_replaced:
            self.stepper.copy_average(self.best, rows)

    def _is_too_early(self, epoch: int) -> bool:
        """Before early stopping begins, the latest epoch always counts as the best."""
        return epoch * self.task.steps_per_epoch <= self.task.fewest_steps

    def _should_stop(self, row: int) -> bool:
        assert self.settings.patience and self.settings.epochs
        waited = self.progress.epoch - self.progress.best_epoch[row]
        return waited >= self.settings.patience or self.progress.epoch >= self.settings.epochs

    def finish(self, row: int) -> Member:
        """The member at `row`, with the weights of its best epoch."""
        member = self.members[row]
        state = {name: tensor[row].cpu().clone() for name, tensor in self.best.items()}
        return Member(
            index=member,
            state=state,
            temperature=self._fit_temperature(member, state) if self.settings.calibrate else 1.0,
            epochs=self.progress.best_epoch[row],
            loss=self.progress.best_loss[row],
            probe_outputs=probe_network(self.task.spec, state),
            history=self.progress.history[row],
        )

    def _fit_temperature(self, member: int, state: State) -> float:
        task, device = self.task, self.batches.device
        rows = task.validation
        net = task.spec.restore({member: state}, device)
        with seeded(0, device):
            outputs = infer(net, self.batches, rows, [member], task.spec.half(device))
        temperature = task.objective.temperature(
            outputs[0].cpu().numpy(), task.targets[rows], task.weights(member)[rows]
        )
        return temperature ** task.temperature_shrinkage()

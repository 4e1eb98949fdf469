"""The training loop: run epochs until each member stops, and save checkpoints between them."""

import time
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from ensunc import compat
from ensunc.errors import InputError
from ensunc.hints import Callback
from ensunc.models.batches import Batches
from ensunc.models.device import is_out_of_memory
from ensunc.models.probe import ProbeOutputs, has_changed, probe_network
from ensunc.models.spec import NetworkSpec
from ensunc.models.store import Member
from ensunc.models.tensors import State, read_state, write_state
from ensunc.training.history import epoch_records
from ensunc.training.task import Progress, Task
from ensunc.training.trainer import Trainer, state_section

CHECKPOINT_SECONDS = 10.0


class TrainingError(InputError):
    """Training could not go on. Members that had finished are kept."""


def require_unchanged(
    spec: NetworkSpec, state: State, stored: ProbeOutputs | None, folder: Path
) -> None:
    if has_changed(spec, state, stored, training=True):
        raise InputError(
            f"{folder} holds weights of a network that computed something else: its code has "
            "changed. Restore the code, use another folder, or delete this one to start again."
        )


def _best_weights_of_first(snapshot: State) -> State:
    return {name: tensor[0].cpu() for name, tensor in state_section(snapshot, "best").items()}


class Checkpoint:
    """The file from which a stack of members can resume. Without a path, nothing is saved."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.due = time.monotonic() + CHECKPOINT_SECONDS

    def resume(self, members: list[int], spec: NetworkSpec) -> tuple[State, Progress]:
        if self.path and self.path.exists():
            state, progress = read_state(self.path)
            stored = progress.pop("behaviour", None)
            require_unchanged(spec, _best_weights_of_first(state), stored, self.path.parent)
            return state, Progress(**compat.upgrade_checkpoint(progress))
        start = Progress.start(members)
        if self.path:
            # Rounding depends on which members share a stack, so record them before training.
            write_state(self.path, {}, asdict(start))
        return {}, start

    def save_if_due(self, trainer: Trainer) -> None:
        started = time.monotonic()
        if self.path and started >= self.due:
            state = trainer.snapshot()
            metadata = {
                "behaviour": probe_network(trainer.task.spec, _best_weights_of_first(state))
            }
            write_state(self.path, state, asdict(trainer.progress) | metadata)
            # Slow disks get fewer checkpoints, so that saving takes a small share of the time.
            took = time.monotonic() - started
            self.due = time.monotonic() + CHECKPOINT_SECONDS * max(1, 2 * took)

    def remove(self) -> None:
        if self.path:
            self.path.unlink(missing_ok=True)


def train(
    task: Task, batches: Batches, members: list[int], checkpoint: Checkpoint, callback: Callback
) -> Iterator[Member]:
    """Yield each member as it stops. A checkpoint that exists is resumed."""
    state, progress = checkpoint.resume(members, task.spec)
    while progress.members:
        done: list[int] = []
        failure = None
        try:
            trainer = Trainer(task, batches, progress, state)
            while not done and not failure:
                checkpoint.save_if_due(trainer)
                done, failure = trainer.epoch()
                for member, losses in zip(progress.members, progress.history, strict=True):
                    (latest,) = epoch_records(
                        task.spec.settings.name, member, losses, len(losses) - 1
                    )
                    callback(latest)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            raise TrainingError(
                f"{batches.device} ran out of memory on batches of "
                f"{task.spec.settings.batch_size}. Lower `batch_size` or `image_size`, or free "
                "the device."
            ) from error
        yield from map(trainer.finish, done)
        if failure:
            raise TrainingError(failure)
        remaining = [row for row in range(len(progress.members)) if row not in done]
        if not remaining:
            break
        state, progress = trainer.snapshot(remaining), progress.select(remaining)
    checkpoint.remove()

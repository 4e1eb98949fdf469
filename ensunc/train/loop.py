"""The one training loop: epochs until each member stops, with checkpoints between them."""

import time
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path

from ensunc.errors import InputError
from ensunc.models.batches import Batches
from ensunc.models.device import is_out_of_memory
from ensunc.models.store import Member
from ensunc.models.tensors import State, read_state, write_state
from ensunc.train.trainer import Progress, Task, Trainer

CHECKPOINT_SECONDS = 10.0
# Called with the number of epochs that are done.
Tick = Callable[[int], object]


class TrainingError(InputError):
    """Training could not go on. Members that had finished are kept."""


class Checkpoint:
    """A stack's file. Without a path, nothing is kept."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.due = time.monotonic() + CHECKPOINT_SECONDS

    def resume(self, members: list[int]) -> tuple[State, Progress]:
        if self.path and self.path.exists():
            state, progress = read_state(self.path)
            return state, Progress(**progress)
        start = Progress.start(members)
        if self.path:
            # Rounding depends on who shares a stack, so a restart has to know that from the start.
            write_state(self.path, {}, asdict(start))
        return {}, start

    def save_if_due(self, trainer: Trainer) -> None:
        started = time.monotonic()
        if self.path and started >= self.due:
            write_state(self.path, trainer.snapshot(), asdict(trainer.progress))
            took = time.monotonic() - started
            self.due = time.monotonic() + CHECKPOINT_SECONDS * max(1, 2 * took)

    def remove(self) -> None:
        if self.path:
            self.path.unlink(missing_ok=True)


def train(
    task: Task, batches: Batches, members: list[int], checkpoint: Checkpoint, tick: Tick
) -> Iterator[Member]:
    """Yield each member as it stops. A checkpoint that exists is resumed."""
    state, progress = checkpoint.resume(members)
    while progress.members:
        done: list[int] = []
        failure = None
        try:
            trainer = Trainer(task, batches, progress, state)
            while not done and not failure:
                checkpoint.save_if_due(trainer)
                done, failure = trainer.epoch()
                tick(progress.epoch)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            raise TrainingError(
                f"{batches.device} ran out of memory on batches of "
                f"{task.spec.settings.batch_size}. Lower --batch-size or --image-size, or free "
                "the device."
            ) from error
        yield from map(trainer.finish, done)
        if failure:
            raise TrainingError(failure)
        left = [row for row in range(len(progress.members)) if row not in done]
        state, progress = trainer.snapshot(left), progress.take(left)
    checkpoint.remove()

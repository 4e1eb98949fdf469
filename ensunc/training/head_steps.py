"""Run the compiled training steps for small heads on the CPU, with members split over threads."""

import math
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cached_property
from itertools import pairwise

import numpy as np
import torch
from threadpoolctl import ThreadpoolController

from ensunc import compat
from ensunc.measures.threads import threads
from ensunc.models.batches import Batches
from ensunc.models.networks import DAMPING, BatchedMLP
from ensunc.models.tensors import State
from ensunc.training.optimizers import weights_and_biases
from ensunc.training.steps import EpochPlan, Steps
from ensunc.training.task import Progress, Task

# The most multiplications in a batch's forward pass. Above this, torch's dispatch costs little,
# and torch can use several threads for one member.
_MAX_MULTIPLICATIONS = 1 << 24
# Training cases times parameters, from which more threads save more time than they cost.
_MIN_WORK_FOR_THREADS = 1 << 21
# The positions along the second axis of the kernel's state.
_PARAMETERS, _AVERAGE = 0, 3
_MOMENTS = {"exp_avg": 1, "exp_avg_sq": 2}

# The settings that the compiled steps follow, or that act before or after the steps. If any other
# setting is changed, torch trains the members, so that a new setting cannot be silently ignored.
_SUPPORTED_SETTINGS = {
    *("method", "variant", "members", "seed", "diversity", "min_raters", "scaling", "calibrate"),
    *("measure", "threshold", "raters", "components", "target", "regression", "second_head"),
    *("network", "weights", "finetune", "image_size", "precision", "reads"),
    *("hidden", "shortcut", "mixture_gain", "answers", "tolerance"),
    *("epochs", "patience", "batch_size", "learning_rate", "weight_decay", "schedule"),
}


def can_compile(task: Task) -> bool:
    """Whether `HeadSteps` can train these members on a CPU. If not, `TorchSteps` does."""
    settings = task.spec.settings
    if not settings.is_head or task.objective.compiled_loss is None:
        return False
    if task.code.controls_steps:
        return False
    if compat.trains_as_in_format_1(settings) or 0 in task.spec.gains:  # It divides by the gains.
        return False
    if settings.augment != "none" or settings.changed().keys() - _SUPPORTED_SETTINGS - {"augment"}:
        return False
    multiplications = sum(a * b for a, b in pairwise(task.spec.widths)) * (settings.batch_size or 1)
    return multiplications <= _MAX_MULTIPLICATIONS


class _OneBlasThread:
    """Limit BLAS to one thread, since members already train in threads of their own.

    The limit applies to the whole process, so it lasts until the last user has left the context.
    """

    def __init__(self) -> None:
        self.users = 0
        self._lock = threading.Lock()
        self._limit = ExitStack()

    @cached_property
    def _libraries(self) -> ThreadpoolController:
        import scipy.linalg.cython_blas  # noqa: F401  Loads the BLAS that numba calls.

        return ThreadpoolController().select(user_api="blas")

    def __enter__(self) -> None:
        with self._lock:
            if not self.users:
                self._limit.enter_context(self._libraries.limit(limits=1))
            self.users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self.users -= 1
            if not self.users:
                self._limit.close()


ONE_BLAS_THREAD = _OneBlasThread()


def _batch_edges(cases: int, batches: int) -> np.ndarray:
    """The boundaries of the batches that `np.array_split` would make."""
    size, larger = divmod(cases, batches)
    indices = np.arange(batches + 1)
    return indices * size + np.minimum(indices, larger)


def _head_inputs(batches: Batches, members: list[int], net: BatchedMLP) -> np.ndarray:
    """Inputs (member or 1, case, feature). Only heads that read a parent have one per member."""
    if not net.scaled:
        return batches.features(members[0]).contiguous().numpy()[None]
    x = torch.stack([batches.features(member) for member in members])
    return ((x - net.centre) / net.scale).contiguous().numpy()


class HeadSteps(Steps):
    """Compiled steps. The networks' parameters become views of `state` (member, 4, parameter)."""

    def __init__(
        self, task: Task, batches: Batches, progress: Progress, net: BatchedMLP, average: BatchedMLP
    ) -> None:
        from ensunc.training import compiled

        self.task, self.progress, self.kernels = task, progress, compiled
        weights, biases = weights_and_biases(net)
        self.shapes = [p.shape for p in (*weights, *biases)]
        self.sizes = [shape[1:].numel() for shape in self.shapes]
        n_parameters = sum(self.sizes)
        self.state = torch.zeros(len(progress.members), 4, n_parameters)
        self._share_memory(net, _PARAMETERS)
        self._share_memory(average, _AVERAGE)
        offsets = np.cumsum([0, *self.sizes[:-1]])
        compiled_loss = task.objective.compiled_loss
        assert compiled_loss is not None
        self.head = compiled.Head(
            widths=np.array(task.spec.widths),
            shortcut=net.shortcut is not None,
            weights=offsets[len(weights) - len(biases) : len(weights)],
            biases=offsets[len(weights) :],
            gain=net.gain.numpy(),
            damping=DAMPING,
            components=compiled_loss.components,
            spacing=compiled_loss.spacing,
        )
        self.cases = compiled.Cases(
            _head_inputs(batches, progress.members, net),
            np.ascontiguousarray(task.targets, np.float32),
            np.array([task.weights(member) for member in progress.members], np.float32),
        )
        batch_size = math.ceil(len(task.train) / task.steps_per_epoch)
        validation_batches = math.ceil(len(task.validation) / batch_size)
        validation_edges = _batch_edges(len(task.validation), validation_batches)
        self.validation_sizes = np.diff(validation_edges)
        self.validation_losses = np.empty(0)
        # Each member's rows for an epoch: the shuffled training cases, then the validation ones.
        self.order = np.tile(np.append(task.train, task.validation), (len(progress.members), 1))
        train_edges = _batch_edges(len(task.train), task.steps_per_epoch)
        self.edges = np.append(train_edges, len(task.train) + validation_edges[1:])
        self.averages = {name: values.numpy() for name, values in average.state_dict().items()}
        self.threads = threads() if len(task.train) * n_parameters >= _MIN_WORK_FOR_THREADS else 1
        self.scratch = [
            compiled.allocate_scratch(self.head, task.targets.shape[1], n_parameters, batch_size)
            for _ in progress.members[: self.threads]
        ]
        self.pool = ThreadPoolExecutor(len(self.scratch))

    def _share_memory(self, net: BatchedMLP, slot: int) -> None:
        shortcut = [] if net.shortcut is None else [net.shortcut]
        parameters = [*shortcut, *net.weights, *net.biases]
        for parameter, view in zip(parameters, self._views(slot), strict=True):
            parameter.data = view.copy_(parameter.data)

    def _views(self, slot: int) -> list[torch.Tensor]:
        pieces = self.state[:, slot].split(self.sizes, dim=1)
        return [piece.view(shape) for piece, shape in zip(pieces, self.shapes, strict=True)]

    @property
    def _steps_taken(self) -> int:
        return self.progress.epoch * self.task.steps_per_epoch

    def train_epoch(self, plan: EpochPlan) -> torch.Tensor:
        """The same call of the kernel also computes the losses that `validate` returns."""
        task = self.task
        n_steps, n_members = len(plan.rate_factors), len(plan.order)
        self.order[:, : len(task.train)] = plan.order
        schedule = self.kernels.Schedule(
            order=self.order,
            edges=self.edges,
            rates=np.multiply(plan.rate_factors, task.spec.settings.learning_rate or 0.0),
            ema_weights=np.array(plan.ema_weights),
            decay=float(task.spec.settings.weight_decay or 0),
            steps_taken=self._steps_taken,
        )
        state = self.state.numpy()
        losses = np.empty((n_members, len(schedule.edges) - 1), np.float32)
        # Other ensembles of a study may be using some of the cores.
        n_threads = min(n_members, max(1, self.threads // max(1, ONE_BLAS_THREAD.users)))

        def run(thread: int) -> None:
            rows = np.arange(thread, n_members, n_threads)
            scratch = self.scratch[thread]
            self.kernels.run(self.head, state, self.cases, scratch, schedule, rows, losses)

        others = self.pool.map(run, range(1, n_threads))
        run(0)
        list(others)
        batch_totals = losses[:, n_steps:] * self.validation_sizes
        self.validation_losses = batch_totals.sum(1) / len(task.validation)
        return torch.from_numpy(losses[:, :n_steps].T)

    def validate(self) -> torch.Tensor:
        return torch.from_numpy(self.validation_losses.astype(np.float32))

    def copy_average(self, best: State, rows: list[int]) -> None:
        for name, average in self.averages.items():
            best[name].numpy()[rows] = average[rows]

    def optimizer_state(self) -> dict[int, State]:
        step = torch.tensor(float(self._steps_taken))
        state = {index: {"step": step} for index in range(len(self.shapes))}
        for name, slot in _MOMENTS.items():
            for index, view in enumerate(self._views(slot)):
                state[index][name] = view
        return state

    def load_optimizer_state(self, moments: dict[int, State]) -> None:
        for name, slot in _MOMENTS.items():
            views = self._views(slot)
            for index, stored in moments.items():
                views[index].copy_(stored[name])

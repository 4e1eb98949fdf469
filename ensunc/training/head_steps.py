"""An epoch's steps for small heads on the CPU: compiled, a member at a time in each thread."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cached_property, lru_cache
from itertools import pairwise

import numpy as np
import torch
from threadpoolctl import ThreadpoolController

from ensunc.measures.split import threads
from ensunc.models.batches import Batches
from ensunc.models.networks import DAMPING, BatchedMLP
from ensunc.models.tensors import State
from ensunc.training.steps import EpochPlan, Steps, decayed_first
from ensunc.training.task import Progress, Task

# Multiplications in a batch's forward pass. Past this, dispatch costs torch little, and it can
# share one member among many threads.
_MOST_WORK = 1 << 24
_WORTH_A_THREAD = 1 << 21
_MOMENTS = ("exp_avg", "exp_avg_sq")


def can_compile(task: Task) -> bool:
    """The first release's settings keep torch's rounding, so that its runs resume as they did."""
    settings = task.spec.settings
    if not settings.is_head or task.objective.closed_form is None or settings.is_first_release:
        return False
    plain = settings.optimizer == "adam" and settings.augment == "none"
    work = sum(a * b for a, b in pairwise(task.spec.widths)) * (settings.batch_size or 1)
    return plain and task.class_weights is None and work <= _MOST_WORK


class _OneBlasThread:
    """Threads take whole members. The limit is the process's, and holds while any is `inside`."""

    def __init__(self) -> None:
        self._lock, self.inside, self._limit = threading.Lock(), 0, ExitStack()

    @cached_property
    def _libraries(self) -> ThreadpoolController:
        import scipy.linalg.cython_blas  # noqa: F401  numba's products call this one.

        return ThreadpoolController().select(user_api="blas")

    def __enter__(self) -> None:
        with self._lock:
            if not self.inside:
                self._limit.enter_context(self._libraries.limit(limits=1))
            self.inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self.inside -= 1
            if not self.inside:
                self._limit.close()


ONE_BLAS_THREAD = _OneBlasThread()


@lru_cache(64)
def _edges(cases: int, batches: int) -> np.ndarray:
    """As `np.array_split` cuts."""
    size, larger = divmod(cases, batches)
    places = np.arange(batches + 1)
    return places * size + np.minimum(places, larger)


def _inputs(batches: Batches, members: list[int], net: BatchedMLP) -> np.ndarray:
    """Heads that scale their input read another ensemble, each its own member. Others share one."""
    if not net.scaled:
        return batches.whole(members[0]).contiguous().numpy()[None]
    x = torch.stack([batches.whole(member) for member in members])
    return ((x - net.centre) / net.scale).contiguous().numpy()


class HeadSteps(Steps):
    """The networks' parameters become views of the kernel's `state` (member, 4, number)."""

    def __init__(
        self, task: Task, batches: Batches, progress: Progress, net: BatchedMLP, average: BatchedMLP
    ) -> None:
        from ensunc.training import compiled

        self.task, self.progress, self.kernels = task, progress, compiled
        weights, biases = decayed_first(net)
        self.shapes = [p.shape for p in (*weights, *biases)]
        self.sizes = [shape[1:].numel() for shape in self.shapes]
        self.state = torch.zeros(len(progress.members), 4, sum(self.sizes))
        shortcuts = [[] if each.shortcut is None else [each.shortcut] for each in (net, average)]
        for part, each, shortcut in zip((0, 3), (net, average), shortcuts, strict=True):
            parameters = [*shortcut, *each.weights, *each.biases]
            for parameter, view in zip(parameters, self._views(part), strict=True):
                parameter.data = view.copy_(parameter.data)
        starts, form = np.cumsum([0, *self.sizes[:-1]]), task.objective.closed_form
        assert form is not None
        self.head = compiled.Head(
            widths=np.array(task.spec.widths),
            shortcut=net.shortcut is not None,
            weights=starts[len(weights) - len(biases) : len(weights)],
            biases=starts[len(weights) :],
            gain=net.gain.numpy(),
            damping=DAMPING,
            components=form.components,
            spacing=form.spacing,
        )
        self.cases = compiled.Cases(
            _inputs(batches, progress.members, net),
            np.ascontiguousarray(task.targets, np.float32),
            np.array([task.weights(member) for member in progress.members], np.float32),
        )
        batch = -(-len(task.train) // task.steps_an_epoch)
        self.validation_edges = _edges(len(task.validation), -(-len(task.validation) // batch))
        self.validated = np.empty(0)
        self.averages = {name: values.numpy() for name, values in average.state_dict().items()}
        worth_threads = len(task.train) * sum(self.sizes) >= _WORTH_A_THREAD
        self.threads = threads() if worth_threads else 1
        sizes = task.targets.shape[1], sum(self.sizes), batch
        self.rooms = [compiled.scratch(self.head, *sizes) for _ in progress.members[: self.threads]]
        self.pool = ThreadPoolExecutor(len(self.rooms))

    def _views(self, part: int) -> list[torch.Tensor]:
        pieces = self.state[:, part].split(self.sizes, dim=1)
        return [piece.view(shape) for piece, shape in zip(pieces, self.shapes, strict=True)]

    @property
    def _steps_before(self) -> int:
        return self.progress.epoch * self.task.steps_an_epoch

    def take(self, plan: EpochPlan) -> torch.Tensor:
        """It validates too, while the kernel has the weights at hand."""
        task, count, members = self.task, len(plan.rates), len(plan.order)
        order = np.hstack([plan.order, np.tile(task.validation, (members, 1))])
        edges = np.append(
            _edges(len(task.train), count), len(task.train) + self.validation_edges[1:]
        )
        rates, decay = np.array(plan.rates, float), float(task.spec.settings.weight_decay or 0)
        steps = self.kernels.Schedule(
            order, edges, rates, np.array(plan.blends), decay, self._steps_before
        )
        state, losses = self.state.numpy(), np.empty((members, len(edges) - 1), np.float32)
        # Other ensembles of a study may be using some of the cores.
        shares = min(members, max(1, self.threads // max(1, ONE_BLAS_THREAD.inside)))

        def run(share: int) -> None:
            rows = np.arange(share, members, shares)
            self.kernels.run(self.head, state, self.cases, self.rooms[share], steps, rows, losses)

        others = self.pool.map(run, range(1, shares))
        run(0)
        list(others)
        self.validated = (losses[:, count:] * np.diff(self.validation_edges)).sum(1) / len(
            task.validation
        )
        return torch.from_numpy(losses[:, :count].T)

    def validate(self) -> torch.Tensor:
        return torch.from_numpy(self.validated.astype(np.float32))

    def keep(self, best: State, rows: list[int]) -> None:
        for name, average in self.averages.items():
            best[name].numpy()[rows] = average[rows]

    def moments(self) -> dict[int, State]:
        step = {"step": torch.tensor(float(self._steps_before))}
        pairs = zip(self._views(1), self._views(2), strict=True)
        return {i: step | dict(zip(_MOMENTS, pair, strict=True)) for i, pair in enumerate(pairs)}

    def restore(self, moments: dict[int, State]) -> None:
        for part, name in enumerate(_MOMENTS, 1):
            views = self._views(part)
            for index, stored in moments.items():
                views[index].copy_(stored[name])

"""Distribute the training of members over processes, GPUs or a Dask cluster."""

import os
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import torch

from ensunc.errors import require_at_least
from ensunc.hints import Callback, Device
from ensunc.models.backbone import Backbone
from ensunc.models.batches import SharedBatches
from ensunc.models.device import choose_device, describe_device, is_automatic
from ensunc.models.encoder import EncodedInputs
from ensunc.models.store import Member, MemberStore
from ensunc.storage.files import digest
from ensunc.training.cluster import Cluster, resolve_sent
from ensunc.training.gpus import GpuProcesses
from ensunc.training.head_steps import ONE_BLAS_THREAD, can_compile
from ensunc.training.history import epoch_records
from ensunc.training.loop import Checkpoint, TrainingError, train
from ensunc.training.task import Task

# A stack is a list of members that train as one network, with the path of their checkpoint.
Stacks = list[tuple[list[int], Path | None]]
# Each worker's stacks, and its device.
Assignments = list[tuple[Stacks, Device | None]]
Outcome = tuple[list[Member], TrainingError | None]


@dataclass(frozen=True)
class Job:
    task: Task
    inputs: EncodedInputs
    store: MemberStore | None

    def with_source(self, source: Backbone) -> "Job":
        return replace(self, task=replace(self.task, spec=replace(self.task.spec, source=source)))


def _train(job: Job, stacks: Stacks, device: Device | None, callback: Callback) -> Iterator[Member]:
    batches = job.inputs.batches(choose_device(device), reread=True)
    if job.task.code.loader is not None and isinstance(batches, SharedBatches):
        batches.use_loader(job.task.code.loader)
    # A cluster's worker may not see the folder. Its members then come back without checkpoints.
    store = job.store if job.store and job.store.folder.is_dir() else None
    with ONE_BLAS_THREAD if can_compile(job.task) else nullcontext():
        for members, path in stacks:
            checkpoint = Checkpoint(path if store else None)
            for member in train(job.task, batches, members, checkpoint, callback):
                if store:
                    store.put(member)
                yield member


def _train_in_worker(
    job: Job, stacks: Stacks, device: Device | None, parent: int | None
) -> Outcome:
    if parent is not None and parent != os.getpid():
        threading.Thread(target=_exit_with_parent, args=(parent,), daemon=True).start()
    job = replace(job, inputs=job.inputs.through(resolve_sent))
    if isinstance(source := resolve_sent(job.task.spec.source), Backbone):
        job = job.with_source(source)
    finished: list[Member] = []
    try:
        finished.extend(_train(job, stacks, device, lambda epoch: None))
    except TrainingError as error:
        return finished, error
    return finished, None


def _exit_with_parent(parent: int) -> None:
    """A killed study must not leave workers that hold the GPU and write into its folder."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


class Workers:
    """Where members train, and whether progress is shown. Closing it frees the workers."""

    def __init__(
        self,
        device: Device | None = None,
        jobs: int | None = None,
        scheduler: str | None = None,
        progress: bool = False,
    ) -> None:
        if jobs is not None and jobs != -1:
            require_at_least("jobs", jobs, 1)
        self.device, self.jobs, self.scheduler, self.progress = device, jobs, scheduler, progress
        self._cluster: Cluster | None = None
        self._gpus = GpuProcesses()

    def close(self) -> None:
        if self._cluster:
            self._cluster.close()
        self._cluster = None
        self._gpus.close()

    def without_progress(self) -> "Workers":
        return Workers(self.device, self.jobs, self.scheduler)

    @property
    def is_one_process(self) -> bool:
        return not self.scheduler and len(self.devices()) == 1

    def local_device(self) -> torch.device:
        """The device for work other than training. A cluster's GPUs need not be on this machine."""
        return choose_device(None if self.scheduler else self.device)

    def devices(self) -> list[Device | None]:
        """The device of each process on this machine."""
        any_gpu = self.device in (None, "auto", "cuda") and self.local_device().type == "cuda"
        gpus = torch.cuda.device_count() if any_gpu else 0
        count = self.jobs or max(1, gpus)
        if count == -1:
            count = joblib.cpu_count()
        return [f"cuda:{i % gpus}" if gpus > 1 else self.device for i in range(count)]

    def describe(self, small_heads: bool = False) -> str:
        if self.scheduler:
            return f"Device: {self.device or 'auto'} on each worker of the Dask cluster."
        devices = list(dict.fromkeys(self.devices()))
        # Choosing a GPU runs a test on it, which would leave this process holding memory on each.
        chosen = [self.local_device()]
        if len(devices) > 1:
            chosen = [torch.device(str(device)) for device in devices]
        names = [describe_device(device) for device in chosen]
        line = f"Device: {', '.join(names)}."
        if small_heads and is_automatic(self.device) and self.local_device().type != "cpu":
            line += " Small heads train on the CPU, unless you choose another device."
        return line

    def run(self, job: Job, wanted: Sequence[int], callback: Callback) -> Iterator[Member]:
        # Small heads train faster in compiled code on the CPU than on a GPU, which would idle.
        on_cpu = is_automatic(self.device) and can_compile(job.task)
        if self.scheduler:
            cluster = self._cluster = self._cluster or Cluster(self.scheduler)
            stacks = _plan_stacks(job, wanted, cluster.workers())
            device = "cpu" if on_cpu else self.device
            assignments: Assignments = [([stack], device) for stack in stacks]
            outcomes = _run_with_joblib("dask", _send_to_cluster(job, cluster), assignments, None)
            yield from _report_epochs(outcomes, job, callback)
            return
        devices = Workers("cpu", self.jobs).devices() if on_cpu else self.devices()
        stacks = _plan_stacks(job, wanted, len(devices))
        if min(len(devices), len(stacks)) == 1:
            yield from _train(job, stacks, devices[0], callback)
            return
        assignments = [(stacks[i :: len(devices)], d) for i, d in enumerate(devices[: len(stacks)])]
        if len(set(devices)) > 1:
            work = partial(_train_in_worker, job, device="cuda", parent=os.getpid())
            outcomes = self._gpus.map(work, [stacks for stacks, _ in assignments], len(devices))
        else:
            outcomes = _run_with_joblib("loky", job, assignments, os.getpid())
        yield from _report_epochs(outcomes, job, callback)


def _send_to_cluster(job: Job, cluster: Cluster) -> Job:
    job = replace(job, inputs=job.inputs.through(lambda x: cluster.send(x, x.digest())))
    if isinstance(source := job.task.spec.source, Backbone):
        return job.with_source(cluster.send(source, digest(source.identity)))
    return job


def _run_with_joblib(
    backend: str, job: Job, assignments: Assignments, parent: int | None
) -> Iterator[Outcome]:
    calls = [joblib.delayed(_train_in_worker)(job, *share, parent) for share in assignments]
    with joblib.parallel_config(backend):
        pool = joblib.Parallel(max(2, len(calls)), batch_size=1, return_as="generator_unordered")
        yield from pool(calls)


def _report_epochs(outcomes: Iterable[Outcome], job: Job, callback: Callback) -> Iterator[Member]:
    """Yield the members. The callback runs in this process, so only once a member has finished."""
    failures = []
    for members, failure in outcomes:
        for member in members:
            for epoch in epoch_records(job.task.spec.settings.name, member.index, member.history):
                callback(epoch)
            yield member
        if failure:
            failures.append(failure)
    if failures:
        raise failures[0]


def _plan_stacks(job: Job, wanted: Sequence[int], workers: int) -> Stacks:
    """Keep the stacks that an interrupted run left, and put the other members in new ones."""
    store = job.store
    remaining = set(wanted)
    stacks: Stacks = []
    if store:
        for path, members in store.checkpoints().items():
            all_wanted = all(member in remaining or store.has(member) for member in members)
            if all_wanted and remaining & set(members) and job.inputs.serves(members):
                stacks.append((members, path))
                remaining -= set(members)
    unassigned = np.array(sorted(remaining), dtype=int)
    for share in np.array_split(unassigned, max(1, workers - len(stacks))):
        for members in job.task.stacks(share.tolist()):
            checkpoint = store.checkpoint(members) if store else None
            if checkpoint:  # One that was not resumed above is of no use to these members.
                checkpoint.unlink(missing_ok=True)
            stacks.append((members, checkpoint))
    return stacks

"""Spreading members over processes, GPUs or a Dask cluster, through joblib."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import torch

from ensunc.errors import InputError, at_least
from ensunc.inputs.encoding import Encoder
from ensunc.train.backbone import Backbone
from ensunc.train.batches import Batches
from ensunc.train.device import choose_device
from ensunc.train.loop import Member, Task, TrainingError, train
from ensunc.train.shelf import Shelf

Stacks = list[tuple[list[int], Path | None]]


@dataclass(frozen=True)
class Job:
    """A task with its inputs. They are encoded where they are used, so all folds share them."""

    task: Task
    data: Any
    encoder: Encoder | None
    size: int | None
    shelf: Shelf | None


@dataclass(frozen=True)
class Sent:
    """Stands for something that every Dask worker already holds."""

    name: str

    def get(self) -> Any:
        from distributed import get_worker

        plugin: Any = get_worker().plugins[self.name]
        return plugin.value


def _train(job: Job, stacks: Stacks, device: Any, tick: Callable[[int], None]) -> Iterator[Member]:
    data, task = job.data.get() if isinstance(job.data, Sent) else job.data, job.task
    if isinstance(task.blueprint.source, Sent):
        task = replace(task, blueprint=replace(task.blueprint, source=task.blueprint.source.get()))
    batches = Batches(
        job.encoder(data) if job.encoder else data, choose_device(device), job.size, reread=True
    )
    # A cluster's worker may not see the folder. Its members then come back without checkpoints.
    shelf = job.shelf if job.shelf and job.shelf.folder.is_dir() else None
    for members, checkpoint in stacks:
        for member in train(task, batches, members, checkpoint if shelf else None, tick):
            if shelf:
                shelf.put(member)
            yield member


def _remote(
    job: Job, stacks: Stacks, device: Any, parent: int | None
) -> tuple[list[Member], TrainingError | None]:
    if parent is not None and parent != os.getpid():
        threading.Thread(target=_die_with, args=(parent,), daemon=True).start()
    finished: list[Member] = []
    try:
        finished.extend(_train(job, stacks, device, lambda epoch: None))
    except TrainingError as error:
        return finished, error
    return finished, None


def _die_with(parent: int) -> None:
    """A killed study must not leave workers that hold the GPU and write into its folder."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


class Workers:
    """Where members run. Close it to take its data off the cluster."""

    def __init__(
        self, device: Any = None, jobs: int | None = None, scheduler: str | None = None
    ) -> None:
        if jobs is not None and jobs != -1:
            at_least("jobs", jobs, 1)
        self.device, self.jobs, self.scheduler = device, jobs, scheduler
        self._client: Any = None
        self._sent: dict[str, Sent] = {}
        self._open = ExitStack()

    def close(self) -> None:
        self._open.close()
        self._client, self._sent = None, {}

    def local_device(self) -> torch.device:
        """For the work that is not training. A cluster's GPUs need not be on this machine."""
        return choose_device(None if self.scheduler else self.device)

    def devices(self) -> list[Any]:
        """One entry for each process to use."""
        if self.scheduler:
            return [self.device] * max(1, len(self._connect().nthreads()))
        gpus = torch.cuda.device_count() if self.device in (None, "auto", "cuda") else 0
        count = joblib.cpu_count() if self.jobs == -1 else self.jobs or max(1, gpus)
        return [f"cuda:{i % gpus}" if gpus > 1 else self.device for i in range(count)]

    def _connect(self) -> Any:
        if self._client is None:
            try:
                from distributed import Client
            except ImportError as error:
                raise InputError(
                    "--scheduler needs Dask. Install ensunc with the extra [cluster]."
                ) from error
            try:
                self._client = self._open.enter_context(Client(self.scheduler, timeout=20))
            except (OSError, ValueError) as error:
                raise InputError(
                    f"No Dask scheduler answers at {self.scheduler}. Check the address."
                ) from error
        return self._client

    def _send(self, value: Any, key: str) -> Any:
        """As a plugin, which unlike scattered data reaches workers that join later and survives
        deaths.
        """
        if key not in self._sent:
            from distributed import WorkerPlugin

            class Held(WorkerPlugin):
                value: Any

            client, held = self._connect(), Held()
            held.value, name = value, f"ensunc-{key}-{client.id[-12:]}"
            client.register_plugin(held, name=name)
            self._open.callback(client.unregister_worker_plugin, name)
            self._sent[key] = Sent(name)
        return self._sent[key]

    def run(
        self, job: Job, key: str, wanted: Sequence[int], tick: Callable[[int], None]
    ) -> Iterator[Member]:
        """Train the wanted members. `key` is the fingerprint of the job's inputs."""
        devices = self.devices()
        stacks = _plan(job, wanted, len(devices))
        if not self.scheduler and min(len(devices), len(stacks)) == 1:
            yield from _train(job, stacks, devices[0], tick)
            return
        if self.scheduler:
            blueprint = job.task.blueprint
            if isinstance(source := blueprint.source, Backbone):
                blueprint = replace(
                    blueprint,
                    source=self._send(
                        source, f"{source.about['weights']}-{source.architecture}-{source.size}"
                    ),
                )
            job = replace(
                job, data=self._send(job.data, key), task=replace(job.task, blueprint=blueprint)
            )
            calls = [joblib.delayed(_remote)(job, [stack], self.device, None) for stack in stacks]
        else:
            shares = [(stacks[i :: len(devices)], device) for i, device in enumerate(devices)]
            calls = [
                joblib.delayed(_remote)(job, own, device, os.getpid())
                for own, device in shares
                if own
            ]
        failures = []
        with joblib.parallel_config("dask" if self.scheduler else "loky"):
            for members, failure in joblib.Parallel(
                max(2, len(calls)), batch_size=1, return_as="generator_unordered"
            )(calls):
                yield from members
                failures += [failure] if failure else []
        if failures:
            raise failures[0]


def _plan(job: Job, wanted: Sequence[int], workers: int) -> Stacks:
    """Stacks that a stopped run left, as they were, and the other members in new ones."""
    shelf, left = job.shelf, set(wanted)
    stacks: Stacks = []
    for path, members in (shelf.checkpoints() if shelf else {}).items():
        mine = all(member in left or (shelf and shelf.has(member)) for member in members)
        if (
            mine
            and left & set(members)
            and (not isinstance(job.data, dict) or set(members) <= set(job.data))
        ):
            stacks.append((members, path))
            left -= set(members)
    for share in np.array_split(np.array(sorted(left), dtype=int), max(1, workers - len(stacks))):
        for members in job.task.blueprint.stacks(share.tolist()):
            checkpoint = shelf.checkpoint(members) if shelf else None
            if checkpoint:  # One that was not resumed above is of no use to these members.
                checkpoint.unlink(missing_ok=True)
            stacks.append((members, checkpoint))
    return stacks

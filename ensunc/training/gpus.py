"""Worker processes that each see exactly one GPU for as long as they live."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import as_completed
from typing import TypeVar

import torch
from joblib.externals.loky import ProcessPoolExecutor

from ensunc.measures.threads import threads

_VISIBLE = "CUDA_VISIBLE_DEVICES"
_Share = TypeVar("_Share")
_Result = TypeVar("_Result")


class GpuProcesses:
    """Replaces a pool, in which each process would keep memory on every GPU that it had used."""

    def __init__(self) -> None:
        self._processes: list[ProcessPoolExecutor] = []

    def map(
        self, work: Callable[[_Share], _Result], shares: Sequence[_Share], jobs: int
    ) -> Iterator[_Result]:
        """Yield results as they finish. Share i goes to process i; GPUs are assigned in turn."""
        count = torch.cuda.device_count()
        # A scheduler such as Slurm names this job's GPUs, which need not begin at 0.
        visible = os.environ.get(_VISIBLE)
        names = visible.split(",") if visible else range(count)
        for index in range(len(self._processes), len(shares)):
            env = {_VISIBLE: str(names[index % count]).strip()}
            env["OMP_NUM_THREADS"] = str(max(1, threads() // jobs))
            self._processes.append(ProcessPoolExecutor(1, env=env))
        futures = [self._processes[index].submit(work, share) for index, share in enumerate(shares)]
        return (future.result() for future in as_completed(futures))

    def close(self) -> None:
        while self._processes:
            self._processes.pop().shutdown(kill_workers=True)

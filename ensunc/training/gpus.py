"""Processes that each see one GPU, and no other, for as long as they live."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import as_completed
from typing import TypeVar

import torch
from joblib.externals.loky import ProcessPoolExecutor

from ensunc.measures.split import threads

_VISIBLE = "CUDA_VISIBLE_DEVICES"
_Share = TypeVar("_Share")
_Result = TypeVar("_Result")


class GpuProcesses:
    """A pool would hand any process any GPU, and each would keep memory on all that it touched."""

    def __init__(self) -> None:
        self._processes: list[ProcessPoolExecutor] = []

    def map(
        self, work: Callable[[_Share], _Result], shares: Sequence[_Share], jobs: int
    ) -> Iterator[_Result]:
        """Results as they come. Share i always goes to process i, and GPUs are dealt in turn."""
        count = torch.cuda.device_count()
        # A scheduler such as Slurm names this job's GPUs, which need not begin at 0.
        names = (
            os.environ.get(_VISIBLE, "").split(",") if os.environ.get(_VISIBLE) else range(count)
        )
        for place in range(len(self._processes), len(shares)):
            env = {_VISIBLE: str(names[place % count]).strip()}
            env["OMP_NUM_THREADS"] = str(max(1, threads() // jobs))
            self._processes.append(ProcessPoolExecutor(1, env=env))
        futures = [self._processes[place].submit(work, share) for place, share in enumerate(shares)]
        return (future.result() for future in as_completed(futures))

    def close(self) -> None:
        while self._processes:
            self._processes.pop().shutdown(kill_workers=True)

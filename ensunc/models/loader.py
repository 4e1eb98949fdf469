"""Read a user's Dataset through a DataLoader, so that its items are prepared in other processes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from ensunc.errors import InputError
from ensunc.models.tensors import Batch

# The rows of one batch, and the seed of their random transforms.
_Request = tuple[np.ndarray, int]


class _SeededBatches(Dataset[Batch]):
    """Each batch has its own seed, so the result is the same with any number of workers."""

    def __init__(self, read: Callable[[np.ndarray], Batch]) -> None:
        self.read = read

    def __getitem__(self, request: _Request) -> Batch:
        rows, seed = request
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return self.read(rows)


class BatchLoader:
    """One DataLoader serves every epoch, so that `persistent_workers` can keep its processes."""

    def __init__(self, read: Callable[[np.ndarray], Batch], options: Mapping[str, Any]) -> None:
        self._requests: list[_Request] = []
        # Without a generator of its own, the loader would draw from the one that dropout uses.
        self._generator = torch.Generator()
        try:
            self._loader = DataLoader(
                _SeededBatches(read),
                batch_size=None,
                sampler=self._requests,
                generator=self._generator,
                **options,
            )
        except (TypeError, ValueError) as error:
            raise InputError(f"Correct `loader`, which a DataLoader refuses: {error}") from None

    def __call__(self, row_blocks: Sequence[np.ndarray]) -> Iterator[Batch]:
        epoch_seed = torch.initial_seed()
        seeds = np.random.SeedSequence(epoch_seed).generate_state(len(row_blocks)).tolist()
        self._requests[:] = zip(row_blocks, seeds, strict=True)
        self._generator.manual_seed(epoch_seed)
        return iter(self._loader)

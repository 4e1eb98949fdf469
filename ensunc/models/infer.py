"""Run a network over many cases, in batches that fit in memory."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch

from ensunc.errors import InputError
from ensunc.models.batches import Batches
from ensunc.models.device import autocast, is_out_of_memory
from ensunc.models.tensors import Batch


def infer(
    net: Callable[[Batch], torch.Tensor],
    batches: Batches,
    rows: np.ndarray,
    members: Sequence[int],
    half: torch.dtype | None = None,
    summarise: Callable[[torch.Tensor, Batch, torch.Tensor], torch.Tensor] | None = None,
) -> torch.Tensor:
    """Return outputs (member, case, ...) on the device, halving the batch if memory runs out.

    `summarise` gets each batch's outputs, the batch and its rows, and returns what is to be kept.
    """

    def run(batch: Batch, batch_rows: torch.Tensor) -> torch.Tensor:
        with autocast(batches.device, half):
            out = net(batch).float()
        return summarise(out, batch, batch_rows) if summarise else out

    batch_size = _initial_batch_size(batches)
    while True:
        n_batches = math.ceil(len(rows) / batch_size)
        try:
            with torch.no_grad():
                batched = batches.iterate(rows[None], n_batches, members)
                return torch.cat([run(*each) for each in batched], dim=1)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            if batch_size == 1:
                raise InputError(
                    f"One case does not fit on {batches.device}. Lower `image_size`, or use "
                    "`device='cpu'`."
                ) from error
            batch_size //= 2


def _initial_batch_size(batches: Batches) -> int:
    if batches.is_ragged:
        return 1
    return cases_per_batch(sum(map(math.prod, batches.shapes().values())), batches.device)


def cases_per_batch(values_per_case: int, device: torch.device) -> int:
    values_per_batch = 2**24 if device.type == "cuda" else 2**20
    return int(np.clip(values_per_batch // values_per_case, 1, 4096))

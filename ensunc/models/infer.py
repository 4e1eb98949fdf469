"""Running a network over many cases."""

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
) -> torch.Tensor:
    """Outputs (member, case, ...) on the device. Out of memory halves the batch and tries again."""
    values = 1 << (23 if batches.device.type == "cuda" else 20)
    per_case = sum(np.prod(shape) for shape in batches.shapes().values())
    size = 1 if batches.is_ragged else int(np.clip(values // per_case, 1, 4096))
    while True:
        try:
            with torch.no_grad(), autocast(batches.device, half):
                every = batches.each(rows[None], -(-len(rows) // size), members)
                return torch.cat([net(batch).float() for batch, _ in every], dim=1)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            if size == 1:
                raise InputError(
                    f"One case does not fit on {batches.device}. Lower --image-size, or use "
                    "--device cpu."
                ) from error
            size //= 2

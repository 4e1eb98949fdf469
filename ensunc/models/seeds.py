"""Seeds for members, and a context in which torch is seeded."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache

import numpy as np
import torch

# Threads share torch's random state, and a Dask worker may run members in several.
_RANDOM_STATE_LOCK = threading.RLock()


@lru_cache(1 << 14)
def member_seed(seed: int, member: int, *stream: int) -> int:
    """Derive a seed from the member's index, so that it is the same wherever the member runs."""
    return int(np.random.SeedSequence(seed, spawn_key=(member, *stream)).generate_state(1)[0])


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch inside the context, and restore the user's random state afterwards."""
    gpus = [device] if device.type == "cuda" else []
    with _RANDOM_STATE_LOCK, torch.random.fork_rng(devices=gpus), ExitStack() as restore:
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        elif device.type == "mps":
            restore.callback(torch.mps.set_rng_state, torch.mps.get_rng_state())
            torch.mps.manual_seed(seed)
        yield

"""Random states that depend on a member's index alone."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache

import numpy as np
import torch

# Threads share torch's random state, and a Dask worker may run members in several.
_RANDOM_STATE = threading.RLock()


@lru_cache(1 << 14)
def member_seed(seed: int, member: int, *more: int) -> int:
    """A function of the member's index alone, so it is the same wherever the member runs."""
    return int(np.random.SeedSequence(seed, spawn_key=(member, *more)).generate_state(1)[0])


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch for a while, and give the user's own random state back afterwards."""
    gpus = [device] if device.type == "cuda" else []
    with _RANDOM_STATE, torch.random.fork_rng(devices=gpus), ExitStack() as restore:
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        elif device.type == "mps":
            restore.callback(torch.mps.set_rng_state, torch.mps.get_rng_state())
            torch.mps.manual_seed(seed)
        yield

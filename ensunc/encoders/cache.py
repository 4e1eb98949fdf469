"""A cache of costly arrays, so that a second ensemble on the same cases need not compute them."""

import threading
from collections.abc import Callable

import numpy as np

_MOST_BYTES = 1 << 32
# From the least to the most recently used.
_cache: dict[str, np.ndarray] = {}
_lock = threading.Lock()


def recall(key: str) -> np.ndarray | None:
    with _lock:
        if key in _cache:
            _cache[key] = _cache.pop(key)
        return _cache.get(key)


def remember(key: str, values: np.ndarray) -> np.ndarray:
    with _lock:
        _cache[key] = values
        while sum(cached.nbytes for cached in _cache.values()) > _MOST_BYTES:
            del _cache[next(iter(_cache))]
    return values


def compute_once(key: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
    """Return the result of an earlier call with this key, if the cache still holds it."""
    values = recall(key)
    return remember(key, compute()) if values is None else values

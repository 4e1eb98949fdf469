"""A cache of costly arrays, so that a second ensemble on the same cases need not compute them."""

from collections.abc import Callable

import numpy as np

_MOST_BYTES = 1 << 30
# From the least to the most recently used.
_cache: dict[str, np.ndarray] = {}


def compute_once(key: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
    """Return the result of an earlier call with this key, if the cache still holds it."""
    values = _cache.pop(key) if key in _cache else compute()
    _cache[key] = values
    while sum(cached.nbytes for cached in _cache.values()) > _MOST_BYTES:
        del _cache[next(iter(_cache))]
    return values

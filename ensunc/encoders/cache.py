"""Costly arrays, remembered so that a second ensemble on the same cases does not compute them."""

from collections.abc import Callable

import numpy as np

_REMEMBERED_BYTES = 1 << 30
_remembered: dict[str, np.ndarray] = {}


def remembered(key: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
    """The result of an earlier call with this key, if it is among the latest GiB of them."""
    values = _remembered[key] = _remembered.pop(key) if key in _remembered else compute()
    while sum(kept.nbytes for kept in _remembered.values()) > _REMEMBERED_BYTES:
        del _remembered[next(iter(_remembered))]
    return values

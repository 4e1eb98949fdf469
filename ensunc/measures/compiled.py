"""One-pass entropy kernels for large float32 arrays, laid out (member, case * class).

Each fills total, aleatoric and epistemic for the cases from `start` on, and returns False if a
value is not a probability. Sums over members have the type of the array `sums`.
"""

import os
import tempfile
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import platformdirs
from numpy import float32, int32, uint64

FEW = 16
config: Any = numba.config
_BLOCK = 2048
# Not fastmath=True, which assumes that there is no NaN and so deletes the checks for it.
_FLAGS = {"contract", "reassoc", "nsz", "arcp"}
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "fastmath": _FLAGS,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}


def _cache_folder() -> str | None:
    """The user's. Files beside the source would outlive an uninstall, and hide the next install."""
    folder = config.CACHE_DIR or str(platformdirs.user_cache_path("ensunc") / "numba")
    try:
        os.makedirs(folder, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:  # As in a read-only container.
        return None
    return folder


def jit(function: Callable[..., Any]) -> Callable[..., Any]:
    folder, setting = _cache_folder(), config.CACHE_DIR
    config.CACHE_DIR = folder or setting  # Read when a function is decorated.
    try:
        return numba.njit(cache=folder is not None, **_OPTIONS)(function)
    finally:
        config.CACHE_DIR = setting


def inner(function: Callable[..., Any]) -> Callable[..., Any]:
    """For what only compiled code calls, and makes no array. It compiles in half the time."""
    options: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True, "_nrt": False}
    return numba.njit(**options)(function)


@jit
def _plogp(p: Any) -> Any:
    """p log2 p, by a polynomial on the mantissa in [0.707, 1.414). Exact at 0 and 1."""
    bits = float32(p).view(int32)
    exponent = int32(int32(bits - int32(0x3F3504F3)) >> int32(23))
    x = int32(bits - int32(exponent << int32(23))).view(float32) - float32(1)
    y = float32(0.165176996) * x + float32(-0.270929629)
    y = y * x + float32(0.298261073)
    y = y * x + float32(-0.359203663)
    y = y * x + float32(0.480402304)
    y = y * x + float32(-0.721368399)
    y = y * x + float32(1.442701012)
    return p * (y * x + float32(exponent))


@jit
def _store(total: Any, aleatoric: Any, epistemic: Any, case: Any, whole: Any, part: Any) -> None:
    whole = max(whole, 0.0)
    part = min(max(part, 0.0), whole)
    total[case], aleatoric[case], epistemic[case] = whole, part, whole - part


@jit
def _rows_sum_to_one(row: Any, classes: int, starts: Any, sums: Any) -> bool:
    # Summing from every offset is redundant, but unlike short rows it fills the vector units.
    n = uint64(len(row) - classes + 1)
    for j in range(n):
        sums[j] = row[j]
    for c in range(1, classes - 2, 3):
        shift = uint64(c)
        for j in range(n):
            sums[j] += row[j + shift] + row[j + shift + uint64(1)] + row[j + shift + uint64(2)]
    for c in range(classes - (classes - 1) % 3, classes):
        shift = uint64(c)
        for j in range(n):
            sums[j] += row[j + shift]
    off = False
    for j in range(n):
        off |= not (abs(sums[j] - float32(1)) * starts[j] <= float32(1e-6))
    return not off


@jit
def _renormalise(row: Any, classes: int, tolerance: float, out: Any) -> bool:
    for first in range(0, len(row), classes):
        weight = 0.0
        for c in range(classes):
            weight += row[first + c]
        if not abs(weight - 1) <= tolerance:
            return False
        for c in range(classes):
            out[first + c] = row[first + c] / weight
    return True


@jit
def _add(row: Any, mean: Any, plogp: Any) -> bool:
    negative = False
    for j in range(len(row)):
        value = row[j]
        negative |= value < 0
        mean[j] += value
        plogp[j] += _plogp(value)
    return negative


@jit
def few_classes(
    p: Any,
    classes: int,
    start: int,
    tolerance: float,
    sums: Any,
    total: Any,
    aleatoric: Any,
    epistemic: Any,
) -> bool:
    members, step = len(p), _BLOCK // classes // 64 * 64
    mean, plogp = np.empty(_BLOCK, sums.dtype), np.empty(_BLOCK, sums.dtype)
    spare, starts = np.empty(_BLOCK, float32), np.zeros(_BLOCK, float32)
    starts[::classes] = 1
    share, first, rounded = sums.dtype.type(1 / members), 0, False
    while first < len(total):
        cases = min(step, len(total) - first)
        n, offset = cases * classes, (start + first) * classes
        for j in range(n):
            mean[j] = plogp[j] = 0
        again = False
        for member in range(members):
            row = p[member, offset : offset + n]
            if rounded:
                if not _renormalise(row, classes, tolerance, spare) or _add(spare[:n], mean, plogp):
                    return False
            # The logarithms come first, so that they are taken while memory is being fetched.
            elif _add(row, mean, plogp) or not _rows_sum_to_one(row, classes, starts, spare):
                again = rounded = True
                break
        if again:
            continue
        for j in range(n):
            mean[j] = _plogp(float32(mean[j] * share))
        for case in range(uint64(cases)):
            whole = part = 0.0
            for j in range(case * uint64(classes), (case + uint64(1)) * uint64(classes)):
                whole -= mean[j]
                part -= plogp[j]
            _store(total, aleatoric, epistemic, uint64(first) + case, whole, part * share)
        first += cases
    return True


@jit
def _sum_and_entropy(row: Any) -> tuple[float, float]:
    """The sum of p, NaN if one is negative, and of p log2 p."""
    weight = plogp = 0.0
    negative = False
    for first in range(0, len(row), _BLOCK):
        piece, piece_weight, piece_plogp = row[first : first + _BLOCK], float32(0), float32(0)
        for j in range(len(piece)):
            value: Any = float32(piece[j])
            negative |= value < 0
            piece_weight += value
            piece_plogp += _plogp(value)
        weight, plogp = weight + float(piece_weight), plogp + float(piece_plogp)
    return np.nan if negative else weight, plogp


@jit
def many_classes(
    p: Any,
    classes: int,
    start: int,
    tolerance: float,
    sums: Any,
    total: Any,
    aleatoric: Any,
    epistemic: Any,
) -> bool:
    members, mean = len(p), np.empty(classes, sums.dtype)
    for case in range(len(total)):
        offset, part = (start + case) * classes, 0.0
        for j in range(classes):
            mean[j] = 0
        for member in range(members):
            row = p[member, offset : offset + classes]
            weight, plogp = _sum_and_entropy(row)
            if not abs(weight - 1) <= tolerance:
                return False
            part += np.log2(weight) - plogp / weight
            share = sums.dtype.type(1 / (weight * members))
            for j in range(classes):
                mean[j] += row[j] * share
        weight, plogp = _sum_and_entropy(mean)
        _store(total, aleatoric, epistemic, case, np.log2(weight) - plogp / weight, part / members)
    return True

"""Compiled kernels that decompose the entropy of large float32 arrays in one pass.

The input is laid out (member, case * class). `few_classes` and `many_classes` fill `total`,
`aleatoric` and `epistemic` for the cases from `start` on, and return False if a value is not a
probability. They sum over members in the dtype of the array `sums`.
"""

import os
import tempfile
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import platformdirs
from numpy import float32, int32, ndarray, uint64

FEW_CLASSES = 16
_config: Any = numba.config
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
    """The user's cache. Files beside the source would outlive an uninstall, and go stale."""
    folder = _config.CACHE_DIR or str(platformdirs.user_cache_path("ensunc") / "numba")
    try:
        os.makedirs(folder, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:  # As in a read-only container.
        return None
    return folder


def jit(function: Callable[..., Any]) -> Callable[..., Any]:
    folder = _cache_folder()
    setting = _config.CACHE_DIR
    _config.CACHE_DIR = folder or setting  # Read when a function is decorated.
    try:
        return numba.njit(cache=folder is not None, **_OPTIONS)(function)
    finally:
        _config.CACHE_DIR = setting


def inner(function: Callable[..., Any]) -> Callable[..., Any]:
    """A quicker `jit`, for functions that only compiled code calls and that allocate no array."""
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
def _store(
    total: ndarray,
    aleatoric: ndarray,
    epistemic: ndarray,
    case: int | uint64,
    case_total: float,
    case_aleatoric: float,
) -> None:
    case_total = max(case_total, 0.0)
    case_aleatoric = min(max(case_aleatoric, 0.0), case_total)
    total[case] = case_total
    aleatoric[case] = case_aleatoric
    epistemic[case] = case_total - case_aleatoric


@jit
def _rows_sum_to_one(row: ndarray, classes: int, starts: ndarray, sums: ndarray) -> bool:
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
    is_wrong = False
    for j in range(n):
        is_wrong |= not (abs(sums[j] - float32(1)) * starts[j] <= float32(1e-6))
    return not is_wrong


@jit
def _renormalise(row: ndarray, classes: int, tolerance: float, out: ndarray) -> bool:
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
def _accumulate(row: ndarray, mean: ndarray, plogp: ndarray) -> bool:
    """Add the row and its p log2 p to the sums, and return whether any value is negative."""
    negative = False
    for j in range(len(row)):
        value = row[j]
        negative |= value < 0
        mean[j] += value
        plogp[j] += _plogp(value)
    return negative


@jit
def few_classes(
    p: ndarray,
    classes: int,
    start: int,
    tolerance: float,
    sums: ndarray,
    total: ndarray,
    aleatoric: ndarray,
    epistemic: ndarray,
) -> bool:
    members = len(p)
    step = _BLOCK // classes // 64 * 64
    mean, plogp = np.empty(_BLOCK, sums.dtype), np.empty(_BLOCK, sums.dtype)
    work, starts = np.empty(_BLOCK, float32), np.zeros(_BLOCK, float32)
    starts[::classes] = 1
    share = sums.dtype.type(1 / members)
    first = 0
    renormalising = False  # Switched on by the first row that does not sum to 1.
    while first < len(total):
        cases = min(step, len(total) - first)
        n, offset = cases * classes, (start + first) * classes
        for j in range(n):
            mean[j] = plogp[j] = 0
        retry = False
        for member in range(members):
            row = p[member, offset : offset + n]
            if renormalising:
                is_valid = _renormalise(row, classes, tolerance, work)
                if not is_valid or _accumulate(work[:n], mean, plogp):
                    return False
            # The logarithms come first, so that they are taken while memory is being fetched.
            elif _accumulate(row, mean, plogp) or not _rows_sum_to_one(row, classes, starts, work):
                retry = renormalising = True
                break
        if retry:
            continue
        for j in range(n):
            mean[j] = _plogp(float32(mean[j] * share))
        for case in range(uint64(cases)):
            case_total = case_aleatoric = 0.0
            for j in range(case * uint64(classes), (case + uint64(1)) * uint64(classes)):
                case_total -= mean[j]
                case_aleatoric -= plogp[j]
            case_aleatoric *= share
            _store(total, aleatoric, epistemic, uint64(first) + case, case_total, case_aleatoric)
        first += cases
    return True


@jit
def _sum_and_entropy(row: ndarray) -> tuple[float, float]:
    """The sum of p, which is NaN if any p is negative, and the sum of p log2 p."""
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
    p: ndarray,
    classes: int,
    start: int,
    tolerance: float,
    sums: ndarray,
    total: ndarray,
    aleatoric: ndarray,
    epistemic: ndarray,
) -> bool:
    members = len(p)
    mean = np.empty(classes, sums.dtype)
    for case in range(len(total)):
        offset = (start + case) * classes
        case_aleatoric = 0.0
        for j in range(classes):
            mean[j] = 0
        for member in range(members):
            row = p[member, offset : offset + classes]
            weight, plogp = _sum_and_entropy(row)
            if not abs(weight - 1) <= tolerance:
                return False
            case_aleatoric += np.log2(weight) - plogp / weight
            share = sums.dtype.type(1 / (weight * members))
            for j in range(classes):
                mean[j] += row[j] * share
        weight, plogp = _sum_and_entropy(mean)
        case_total = np.log2(weight) - plogp / weight
        _store(total, aleatoric, epistemic, case, case_total, case_aleatoric / members)
    return True

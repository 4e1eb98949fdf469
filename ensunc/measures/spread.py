"""The three measures of a distribution's spread, and when one counts as high."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, TypeVar, get_args

import numpy as np

from ensunc.errors import InputError, require_one_of
from ensunc.hints import Distance, Measure

if TYPE_CHECKING:
    from torch import Tensor

_Values = TypeVar("_Values", np.ndarray, "Tensor")
THRESHOLDS = {"disagree": 0.3, "variance": 2 / 9, "entropy": 0.7}
MEASURES = get_args(Measure)
DISTANCES = get_args(Distance)
_ROUNDING = 1e-9
_CELLS = 1 << 19


def threshold_for(measure: str, threshold: float | None) -> float:
    require_one_of("measure", measure, MEASURES)
    if threshold is None:
        return THRESHOLDS[measure]
    if not 0 <= threshold < np.inf:
        raise InputError(f"`threshold` is {threshold}. Use a number of at least 0.")
    return float(threshold)


def need_order(values: np.ndarray | None, what: str) -> np.ndarray:
    if values is None:
        raise InputError(
            f"{what} needs ordered grades, and these have no order. List them from lowest to "
            "highest in `classes`, and give `ordered=True`."
        )
    return np.asarray(values, dtype=float)


def spread(p: np.ndarray, measure: str, values: np.ndarray | None = None) -> np.ndarray:
    """The measure of the distributions along the last axis, in float64."""
    require_one_of("measure", measure, MEASURES)
    p = np.asarray(p, dtype=float)
    if measure == "disagree":
        return np.einsum("...c,...c->...", p, 1 - p)
    if measure == "entropy":
        return 0.0 - np.einsum("...c,...c->...", p, np.log2(np.maximum(p, 1e-300)))
    values = need_order(values, "variance")
    # Centred, because the mean of squares loses its digits when grades are large numbers.
    return np.einsum("...c,...c->...", p, (values - (p @ values)[..., None]) ** 2)


def largest(measure: str, grades: int, values: np.ndarray | None = None) -> float:
    if measure == "variance":
        return float(np.ptp(need_order(values, "variance")) ** 2 / 4)
    return float(spread(np.full(grades, 1 / grades), measure))


def can_be_high(
    panel_size: int, grades: int, measure: str, threshold: float, values: np.ndarray | None
) -> bool:
    """Whether the most divided votes that a panel can give are above the threshold."""
    used = np.arange(grades)
    if measure == "variance":
        values = need_order(values, "variance")
        used = np.array([values.argmin(), values.argmax()])
    votes = np.bincount(np.resize(used, panel_size), minlength=grades)
    return bool(is_high(spread(votes / panel_size, measure, values), threshold))


def vote_spread(votes: np.ndarray, measure: str, values: np.ndarray | None = None) -> np.ndarray:
    """The measure of each histogram of votes; NaN with fewer than two raters."""
    if votes.ndim == 2 and len(votes) > 1 and votes.size > _CELLS:  # Shares take 8 bytes a cell.
        case_blocks = blocks(len(votes), votes.shape[1])
        return np.concatenate([vote_spread(votes[block], measure, values) for block in case_blocks])
    panel_size = votes.sum(-1)
    measured = spread(votes / np.maximum(panel_size, 1)[..., None], measure, values)
    return np.where(panel_size > 1, measured, np.nan)


def unbiased_spread(votes: np.ndarray, measure: str, values: np.ndarray | None) -> np.ndarray:
    """`vote_spread` times n / (n - 1); for `disagree`, the share of pairs that differ."""
    panel_size = votes.sum(-1)
    return vote_spread(votes, measure, values) * panel_size / np.maximum(panel_size - 1, 1)


def pair_share(votes: np.ndarray) -> np.ndarray:
    return np.minimum(unbiased_spread(votes, "disagree", None), 1).round(12)


def is_high(measured: _Values, threshold: float) -> _Values:
    return measured > threshold + _ROUNDING * max(1, threshold)


def distance(
    votes: np.ndarray, reference: np.ndarray, kind: str, values: np.ndarray | None
) -> np.ndarray:
    """Wasserstein distance from each histogram to a point mass at the grade index `reference`."""
    require_one_of("distance", kind, DISTANCES)
    p = votes / votes.sum(-1, keepdims=True)
    if kind == "binary":
        distances = 1 - p[np.arange(len(p)), reference]
    else:
        values = need_order(values, f"The {kind} distance")
        gap = np.abs(values - values[reference, None])
        distances = (p * gap).sum(-1) if kind == "absolute" else np.sqrt((p * gap**2).sum(-1))
    return distances.round(12)  # Equal distances must tie when they are ranked.


def blocks(cases: int, cells_per_case: int, cells: int = _CELLS) -> Iterator[slice]:
    """Slices of cases small enough for their temporary arrays to stay in the cache."""
    step = max(1, cells // max(1, cells_per_case))
    return (slice(start, min(start + step, cases)) for start in range(0, cases, step))

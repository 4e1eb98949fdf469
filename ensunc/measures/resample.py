"""Bootstrap intervals that resample whole groups, such as patients."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ensunc.measures.spread import blocks

LEVEL = 0.95
# How many standard errors an interval at that level reaches to each side.
Z = 1.959964
RESAMPLES = 1000
_DRAWS_AT_ONCE = 1 << 14


class Estimate(NamedTuple):
    """A statistic of the data, with the ends of its interval."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


@dataclass(frozen=True)
class Draws:
    """A statistic (..., resample). Resample 0 is the data itself."""

    values: np.ndarray
    groups: int

    def estimate(self, transform: Callable[[np.ndarray], np.ndarray] = np.asarray) -> Estimate:
        """Estimate the statistic, or a function of it such as a paired difference."""
        values = transform(self.values)
        value, (low, high) = values[..., 0], interval(values[..., 1:], self.groups)
        # Resampling biases some statistics so much that their percentiles miss the estimate.
        return Estimate(value, np.minimum(low, value), np.maximum(high, value))


def bootstrap(
    statistic: Callable[[np.ndarray], np.ndarray],
    groups: int,
    resamples: int,
    seed: int,
    block: int,
) -> Draws:
    """`statistic` takes `block` resamples' counts (resample, group) and gives (..., resample)."""
    counts = group_counts(groups, resamples, seed, max(1, block))
    return Draws(np.concatenate([statistic(drawn) for drawn in counts], axis=-1), groups)


def mean_draws(
    values: np.ndarray,
    group: np.ndarray,
    groups: int,
    weights: np.ndarray | None = None,
    resamples: int = RESAMPLES,
    seed: int = 0,
) -> Draws:
    """Bootstrap the mean of each row of `values` (row, case). `group` numbers each case's group."""
    weights = np.ones(len(group)) if weights is None else weights
    sums = np.array([np.bincount(group, row * weights, groups) for row in values])
    sizes = np.bincount(group, weights, groups)

    def means(counts: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return sums @ counts.T / (counts @ sizes)

    return bootstrap(means, groups, resamples, seed, 2_000_000 // groups)


def wilson_interval(share: np.ndarray, count: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return Wilson's score interval for a share of `count` independent cases."""
    with np.errstate(invalid="ignore", divide="ignore"):
        prior = Z**2 / count
        margin = np.sqrt(prior * share * (1 - share) + prior**2 / 4)
        centre = share + prior / 2
        return (centre - margin) / (1 + prior), (centre + margin) / (1 + prior)


def group_counts(groups: int, resamples: int, seed: int, block: int) -> Iterator[np.ndarray]:
    """How often each group is drawn, as blocks (resample, group). The first row is the data."""
    rng = np.random.default_rng(seed)
    for start in range(0, resamples + 1, block):
        counts = np.ones((min(block, resamples + 1 - start), groups), dtype=np.uint8)
        resampled = counts[1:] if start == 0 else counts
        for rows in blocks(len(resampled), groups, _DRAWS_AT_ONCE):
            drawn = rng.integers(groups, size=resampled[rows].shape)
            drawn += groups * np.arange(len(drawn))[:, None]  # Each row gets bins of its own.
            resampled[rows] = np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape)
        yield counts


def interval(draws: np.ndarray, groups: int) -> np.ndarray:
    """Low and high ends over the last axis, leaving out resamples that lost a class.

    Plain percentiles are too narrow with few groups, so the tails are widened by Student's t
    (Hesterberg's expanded percentile interval).
    """
    from scipy.special import ndtr, stdtrit

    ends = np.full((2, *draws.shape[:-1]), np.nan)
    defined = np.isfinite(draws).any(-1)
    if groups < 2 or not defined.any():
        return ends
    tail = ndtr(np.sqrt(groups / (groups - 1)) * stdtrit(groups - 1, (1 - LEVEL) / 2))
    # nanquantile is far slower, so it is used only when needed.
    quantile = np.nanquantile if np.isnan(draws[defined]).any() else np.quantile
    ends[:, defined] = quantile(draws[defined], [tail, 1 - tail], axis=-1)
    return ends


def calibration_interval(gaps: np.ndarray, groups: int) -> tuple[float, float]:
    """Bound the true calibration error, from the bins' signed gaps (bin, resample).

    Chance adds to every bin's absolute gap, so resampled errors are too high, and never reach 0.
    But the true error differs from the measured one by no more than the gaps' summed distance
    from their true values, which the resamples do show.
    """
    error, deviations = abs(gaps[:, 0]).sum(), gaps[:, 1:] - gaps[:, :1]
    _, most_from_chance = interval(abs(deviations).sum(0), groups)
    _, of_each_bin = interval(deviations, groups)
    _, of_sum = interval(np.sign(gaps[:, 0]) @ deviations, groups)
    margin = np.maximum(np.linalg.norm(of_each_bin), of_sum)
    return np.maximum(error - most_from_chance, 0), np.minimum(error + margin, 1)

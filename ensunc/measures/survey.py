"""Draw a sample with unequal probabilities, and estimate a proportion from it."""

from typing import NamedTuple

import numpy as np

from ensunc.measures.resample import LEVEL


def priority_sample(size: np.ndarray, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Draw `count` items with chances in proportion to `size`, and return their rows and chances.

    This is priority sampling (Duffield, Lund and Thorup, 2007). With the same seed, a larger sample
    begins with the items of a smaller one.
    """
    rank = np.random.default_rng(seed).random(len(size)) / size
    order = np.argsort(rank, kind="stable")
    threshold = rank[order[count]] if count < len(size) else np.inf
    return order[:count], np.minimum(1, threshold * size[order[:count]])


def exact_interval(
    proportion: np.ndarray | float, size: np.ndarray | float, tail: float = (1 - LEVEL) / 2
) -> np.ndarray:
    """Clopper and Pearson's interval, for a number of trials that need not be whole."""
    from scipy.special import betaincinv

    events, others = size * proportion + 1e-9, size * (1 - proportion) + 1e-9
    return np.array(
        [betaincinv(events, others + 1, tail), betaincinv(events + 1, others, 1 - tail)]
    )


class Proportion(NamedTuple):
    """An estimate, and the size of a simple random sample that would be as precise."""

    value: float
    effective_size: float

    @property
    def interval(self) -> np.ndarray:
        """Korn and Graubard's (1998) 95% interval."""
        return exact_interval(self.value, self.effective_size)

    def growth_for(self, half_width: float) -> float:
        """How many times as large the sample must be for an interval of this half-width."""
        factors = 1.02 ** np.arange(1000)
        low, high = exact_interval(self.value, self.effective_size * factors)
        return float(factors[np.argmax(high - low <= 2 * half_width)])


def weighted_proportion(event: np.ndarray, weights: np.ndarray, groups: np.ndarray) -> Proportion:
    """Hájek's estimate, with a variance that lets the items of a group resemble each other."""
    from scipy.special import stdtrit

    value = float(np.average(event, weights=weights))
    _, groups = np.unique(groups, return_inverse=True)
    count = int(groups.max()) + 1
    residuals = np.bincount(groups, weights * (event - value)) / weights.sum()
    variance = residuals @ residuals * count / max(count - 1, 1)
    if variance < 1e-15:  # The items are all alike, so only the weights can show the precision.
        by_group = np.bincount(groups, weights)
        return Proportion(value, by_group.sum() ** 2 / (by_group @ by_group))
    t_of_items, t_of_groups = stdtrit([len(event) - 1, count - 1], (1 + LEVEL) / 2)
    size = value * (1 - value) / variance * (t_of_items / t_of_groups) ** 2
    # Events with large weights are rare in a sample, and one that holds none looks too precise.
    return Proportion(value, min(size, len(event)))

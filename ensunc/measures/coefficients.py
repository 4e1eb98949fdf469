"""Kappa and alpha, as functions of how often each case is counted."""

from collections.abc import Callable

import numpy as np

from ensunc.measures.spread import pair_share

NOMINAL = ("kappa", "alpha")
ORDERED = ("kappa_linear", "kappa_quadratic", "alpha_ordinal", "alpha_interval")


def coefficients(
    votes: np.ndarray, values: np.ndarray | None
) -> Callable[[np.ndarray], np.ndarray]:
    """From weights (resample, case) to (coefficient, resample). Each case has two or more votes.

    Each is 1 - observed / expected distance between two readings. Kappa weighs cases equally.
    Alpha weighs readings equally, and draws its expected pairs without replacement.
    """
    from scipy.sparse import csr_array

    raters, differ = votes.sum(1), pair_share(votes)
    tally, pairs = csr_array(votes).astype(float), raters * (raters - 1.0)

    def squared_within(scores: np.ndarray) -> np.ndarray:
        """The mean squared difference of each case's pairs, for scores (resample, grade)."""
        return 2 * (raters * (scores**2 @ tally.T) - (scores @ tally.T) ** 2) / pairs

    def squared_between(shares: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return 2 * ((shares * scores**2).sum(1) - (shares * scores).sum(1) ** 2)

    if values is not None:
        values = values - values.mean()
        rising, gaps = np.argsort(values), np.abs(values[:, None] - values)
        linear = np.asarray(tally.multiply(tally @ gaps).sum(1)).ravel() / pairs
        squared = squared_within(values[None])[0]

    def of(weights: np.ndarray) -> np.ndarray:
        by_case = weights / weights.sum(1, keepdims=True)
        total = weights @ raters.astype(float)
        by_reading = weights * (raters / total[:, None])
        shares, pooled = (by_case / raters) @ tally, (by_reading / raters) @ tally
        drawn = total / (total - 1)
        observed = [by_case @ differ, by_reading @ differ]
        expected = [1 - (shares**2).sum(1), drawn * (1 - (pooled**2).sum(1))]
        if values is not None:
            ranks = (pooled[:, rising].cumsum(1) - pooled[:, rising] / 2)[:, np.argsort(rising)]
            observed += [
                by_case @ linear,
                by_case @ squared,
                (by_reading * squared_within(ranks)).sum(1),
                by_reading @ squared,
            ]
            expected += [
                (shares @ gaps * shares).sum(1),
                squared_between(shares, values),
                drawn * squared_between(pooled, ranks),
                drawn * squared_between(pooled, values),
            ]
        # A resample that holds a single grade has no coefficient.
        return 1 - np.array(observed) / np.where(
            np.count_nonzero(pooled, axis=1) > 1, expected, np.nan
        )

    return of

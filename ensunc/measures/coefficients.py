"""Agreement coefficients, kappa and alpha, as functions of bootstrap weights on the cases."""

from collections.abc import Callable

import numpy as np

from ensunc.measures.spread import pair_share

NOMINAL = ("kappa", "alpha")
ORDERED = ("kappa_linear", "kappa_quadratic", "alpha_ordinal", "alpha_interval")


def coefficients(
    votes: np.ndarray, values: np.ndarray | None
) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function from weights (resample, case) to values (coefficient, resample).

    Every case must have two or more votes. Each coefficient is 1 - observed / expected distance
    between two readings. Kappa weighs cases equally. Alpha weighs readings equally, and draws its
    expected pairs without replacement.
    """
    from scipy.sparse import csr_array

    panel_size = votes.sum(1)
    differ = pair_share(votes)
    tally = csr_array(votes).astype(float)
    pairs = panel_size * (panel_size - 1.0)

    def squared_within(scores: np.ndarray) -> np.ndarray:
        """The mean squared difference of each case's pairs, for scores (resample, grade)."""
        return 2 * (panel_size * (scores**2 @ tally.T) - (scores @ tally.T) ** 2) / pairs

    def squared_between(shares: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return 2 * ((shares * scores**2).sum(1) - (shares * scores).sum(1) ** 2)

    if values is not None:
        values = values - values.mean()
        order = np.argsort(values)
        gaps = np.abs(values[:, None] - values)
        linear = np.asarray(tally.multiply(tally @ gaps).sum(1)).ravel() / pairs
        squared = squared_within(values[None])[0]

    def compute(weights: np.ndarray) -> np.ndarray:
        by_case = weights / weights.sum(1, keepdims=True)
        total = weights @ panel_size.astype(float)
        by_reading = weights * (panel_size / total[:, None])
        shares, pooled = (by_case / panel_size) @ tally, (by_reading / panel_size) @ tally
        correction = total / (total - 1)
        observed = [by_case @ differ, by_reading @ differ]
        expected = [1 - (shares**2).sum(1), correction * (1 - (pooled**2).sum(1))]
        if values is not None:
            ranks = (pooled[:, order].cumsum(1) - pooled[:, order] / 2)[:, np.argsort(order)]
            observed += [
                by_case @ linear,
                by_case @ squared,
                (by_reading * squared_within(ranks)).sum(1),
                by_reading @ squared,
            ]
            expected += [
                (shares @ gaps * shares).sum(1),
                squared_between(shares, values),
                correction * squared_between(pooled, ranks),
                correction * squared_between(pooled, values),
            ]
        # A resample that holds a single grade has no coefficient.
        is_defined = np.count_nonzero(pooled, axis=1) > 1
        return 1 - np.array(observed) / np.where(is_defined, expected, np.nan)

    return compute

"""The intraclass correlation and the limits of agreement, with intervals by group."""

import numpy as np
import pandas as pd

from ensunc.measures.resample import Draws, Z, bootstrap

NAMES = ("icc", "within_sd", "bias", "lower_limit", "upper_limit")


def agreement_draws(readings: pd.DataFrame, resamples: int, seed: int) -> Draws:
    """Bootstrap the statistics in `NAMES`.

    `readings` has a `case`, a `group`, a `rater` and a `value`, with the first three numbered from
    0, and -1 for a rater without a name. Each case has two or more different raters.

    ICC(2,1) is 1 - within / total. `within` is half the mean squared difference between two raters
    of one case, and `total` is that between two readings of different cases by different raters.
    In a complete table, this equals the ANOVA formula of Shrout and Fleiss (1979). Unlike that, it
    needs no complete table.
    """
    from scipy.sparse import csr_array

    case, group, rater = (readings[name].to_numpy() for name in ("case", "group", "rater"))
    values = readings["value"].to_numpy() - readings["value"].median()
    groups, is_named = int(group.max()) + 1, rater >= 0
    size = np.bincount(case)[case]
    weight = 1 / size  # Each case counts the same.
    squares = (values - np.bincount(case, weight * values)[case]) ** 2
    powers = [weight * values**power for power in range(3)]
    columns = [*powers, squares / (size - 1), weight * squares, weight**2 * is_named]
    sums = np.array([np.bincount(group, column, groups) for column in columns])
    cells, shape = (rater[is_named], group[is_named]), (int(rater.max()) + 1, groups)
    by_rater = [csr_array((column[is_named], cells), shape) for column in powers]

    is_pair = is_named.all() and rater.max() == 1
    differences = np.bincount(case, np.where(rater == 0, values, -values))[case]
    difference_sums = np.bincount(group, weight * differences, groups)

    def statistics(counts: np.ndarray) -> np.ndarray:
        counts = counts.T.astype(float)
        cases, first, second, variances, of_same_case, of_same_reading = sums @ counts
        own_cases, own_first, own_second = (matrix @ counts for matrix in by_rater)
        # Take all pairs of readings, and remove those that share a case or a rater.
        of_same_rater = (own_cases * own_second - own_first**2).sum(0)
        pairs = cases**2 - cases - (own_cases**2).sum(0) + of_same_reading
        within = variances / cases
        bias, variance = np.zeros(len(cases)), 2 * within
        with np.errstate(invalid="ignore", divide="ignore"):
            total = (cases * second - first**2 - of_same_case - of_same_rater) / pairs
            icc = np.where(total > 1e-12 * second / cases, 1 - within / total, np.nan)
            if is_pair:
                bias = difference_sums @ counts / cases
                variance = np.maximum(variance - bias**2, 0) * cases / (cases - 1)
        margin = Z * np.sqrt(variance)
        return np.array([icc, np.sqrt(within), bias, bias - margin, bias + margin])

    return bootstrap(statistics, groups, resamples, seed, 2_000_000 // max(shape))

"""Widen intervals by how much an estimate varies between repeats of a whole study."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from ensunc.measures.resample import LEVEL

# For each estimate: the prefix of the names of its interval's ends, and its possible range.
_ESTIMATES = {
    "auc": ("", (0, 1)),
    "value": ("", (0, np.inf)),
    "caught": ("", (0, 1)),
    "average_precision": ("average_precision_", (0, 1)),
    "spearman": ("spearman_", (-1, 1)),
    "expected_ratio": ("expected_ratio_", (0, np.inf)),
    "difference": ("difference_", (-1, 1)),
}


def widened(table: xr.Dataset, repeats: Sequence[xr.Dataset]) -> xr.Dataset:
    """Keep the first run's estimates, and add the variance between all runs to their intervals.

    A few runs estimate that variance poorly, so the intervals use Student's t with the
    Welch-Satterthwaite degrees of freedom.
    """
    from scipy.special import ndtri, stdtrit

    if not repeats:
        return table
    table = table.copy()
    quantile = (1 + LEVEL) / 2
    for name, (prefix, bounds) in _ESTIMATES.items():
        if name not in table:
            continue
        value = table[name]
        runs = np.stack([value, *(repeat[name].reindex_like(value) for repeat in repeats)])
        count = np.isfinite(runs).sum(0)
        between_df = np.maximum(count - 1, 1)
        mean = np.nansum(runs, 0) / np.maximum(count, 1)
        between_variance = np.nansum((runs - mean) ** 2, 0) / between_df
        for end, sign in ((f"{prefix}low", -1), (f"{prefix}high", 1)):
            variance = ((table[end] - value).values / ndtri(quantile)) ** 2 + between_variance
            df = between_df * (variance / np.maximum(between_variance, 1e-30)) ** 2
            margin = stdtrit(np.clip(df, 1, 1e6), quantile) * np.sqrt(variance)
            table[end] = (value + sign * margin).clip(*bounds)
    return table.assign_attrs(repeats=1 + len(repeats))

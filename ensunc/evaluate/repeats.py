"""Intervals widened by how much a figure moves between repeats of a whole study."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from ensunc.measures.resample import LEVEL

# A figure, and the ends of its interval.
_FIGURES = (
    ("auc", "low", "high"),
    ("value", "low", "high"),
    ("caught", "low", "high"),
    ("average_precision", "average_precision_low", "average_precision_high"),
    ("difference", "difference_low", "difference_high"),
)


def widened(table: xr.Dataset, repeats: Sequence[xr.Dataset]) -> xr.Dataset:
    """The first run's figures, with the variance between all runs added to their intervals.

    Few runs give a poor estimate of it, which Student's t allows for (Welch and Satterthwaite).
    """
    from scipy.special import ndtri, stdtrit

    if not repeats:
        return table
    table, level = table.copy(), (1 + LEVEL) / 2
    for name, low, high in (figure for figure in _FIGURES if figure[0] in table):
        value = table[name]
        runs = np.stack([value, *(repeat[name].reindex_like(value) for repeat in repeats)])
        count = np.isfinite(runs).sum(0)
        freedom = np.maximum(count - 1, 1)
        mean = np.nansum(runs, 0) / np.maximum(count, 1)
        between = np.nansum((runs - mean) ** 2, 0) / freedom
        lowest = -1 if name == "difference" else 0
        highest = np.inf if name == "value" else 1
        for end, sign in ((low, -1), (high, 1)):
            variance = ((table[end] - value).values / ndtri(level)) ** 2 + between
            pooled = freedom * (variance / np.maximum(between, 1e-30)) ** 2
            reach = stdtrit(np.clip(pooled, 1, 1e6), level) * np.sqrt(variance)
            table[end] = (value + sign * reach).clip(lowest, highest)
    return table.assign_attrs(repeats=1 + len(repeats))

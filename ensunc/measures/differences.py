"""Differences between continuous readings, which come as (case, slot) with NaN in unused slots."""

from typing import NamedTuple

import numpy as np

# By default, this share of the pairs of readings lies within the tolerance.
WITHIN_TOLERANCE = 0.75


class Moments(NamedTuple):
    """Each case's number of readings, their mean, and their summed squared deviations from it."""

    readings: np.ndarray
    mean: np.ndarray
    squares: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> "Moments":
        readings = (~np.isnan(values)).sum(1)
        mean = np.nansum(values, axis=1) / np.where(readings > 0, readings, np.nan)
        return cls(readings, mean, np.nansum((values - mean[:, None]) ** 2, axis=1))

    @property
    def variance(self) -> np.ndarray:
        """The unbiased variance of each case's readings, or NaN without two."""
        return self.squares / np.where(self.readings > 1, self.readings - 1, np.nan)


def case_medians(values: np.ndarray) -> np.ndarray:
    return np.ma.median(np.ma.masked_invalid(values), axis=1).filled(np.nan)


def cases_that_vary(values: np.ndarray) -> np.ndarray:
    return np.fmax.reduce(values, axis=1) > np.fmin.reduce(values, axis=1)


def exceeds(first: np.ndarray, second: np.ndarray, tolerance: float) -> np.ndarray:
    """A difference that equals the tolerance is within it, though 0.8 - 0.3 rounds to above 0.5."""
    rounding = 1e-9 * tolerance + 1e-12 * np.maximum(abs(first), abs(second))
    return abs(first - second) > tolerance + rounding


def share_differing(values: np.ndarray, tolerance: float) -> np.ndarray:
    """For each reading, the share of its case's other readings that are beyond the tolerance."""
    is_read = ~np.isnan(values)
    others = is_read.sum(1) - 1
    shares = np.full(values.shape, np.nan)
    for slot in range(values.shape[1]):
        rows = is_read[:, slot] & (others > 0)
        differing = exceeds(values[rows, slot, None], values[rows], tolerance).sum(1)
        shares[rows, slot] = differing / others[rows]
    return shares


def share_of_pairs(values: np.ndarray, tolerance: float) -> np.ndarray:
    """The share of each case's pairs of readings that are beyond the tolerance, or NaN for none."""
    return Moments.of(share_differing(values, tolerance)).mean


def all_pairs(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """List every pair of readings of the same case: its case, and its two values."""
    cases, earlier, later = [], [], []
    for slot in range(values.shape[1]):
        rows = np.flatnonzero(~np.isnan(values[:, slot]))
        row, other = np.nonzero(~np.isnan(values[rows, :slot]))
        cases.append(rows[row])
        earlier.append(values[rows[row], other])
        later.append(values[rows[row], slot])
    return np.concatenate(cases), np.concatenate(earlier), np.concatenate(later)


def default_tolerance(values: np.ndarray) -> float | None:
    """The upper quartile of the differences between two readings. Each case counts the same."""
    case, earlier, later = all_pairs(values)
    if not len(case):
        return None
    differences = abs(earlier - later)
    order = np.argsort(differences)
    cumulative = np.cumsum(1 / np.bincount(case)[case[order]])
    quartile = np.searchsorted(cumulative, (WITHIN_TOLERANCE - 1e-9) * cumulative[-1])
    return float(f"{differences[order[quartile]]:.10g}")


def resolution_of(values: np.ndarray) -> float:
    """The step to which nearly all the readings were rounded, such as 1 for counts, or else 0."""
    readings = np.sort(values[~np.isnan(values)])
    distinct = np.unique(readings)
    if len(distinct) < 3:
        return float(np.ptp(distinct))
    step = np.quantile(np.diff(distinct), 0.25, method="lower")
    steps = (readings - readings[len(readings) // 2]) / step
    return float(step) if np.mean(abs(steps - steps.round()) < 1e-3) > 0.95 else 0.0


def chance_beyond(
    mean: np.ndarray, variance: np.ndarray, tolerance: float, resolution: float
) -> np.ndarray:
    """The chance that a normal difference lies beyond the tolerance, on either side.

    Readings that are rounded to a `resolution` get a continuity correction: two counts that differ
    by more than 3 differ by at least 4, so the limit is 3.5.
    """
    from scipy.special import ndtr

    if resolution:
        tolerance = (np.floor(tolerance / resolution + 1e-6) + 0.5) * resolution
    deviation = np.sqrt(variance)
    return ndtr((mean - tolerance) / deviation) + ndtr((-mean - tolerance) / deviation)

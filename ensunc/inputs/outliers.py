"""Find values that lie far from the rest of their feature, such as the code -999 for "missing"."""

import numpy as np

# An outlier is further from the other values than this many times their whole range.
OUTLIER_MARGIN = 5
# Far values are outliers if they are at most this share of the cases.
_MAX_OUTLIER_SHARE = 0.01
# A feature with fewer distinct values is discrete, so a far cluster is probably one more level.
_MIN_CONTINUOUS_LEVELS = 20
# The usual codes for a missing value, such as 99, 998 and -9999.
_MISSING_CODES = [nines - step for nines in (99, 999, 9999, 99999, 999999) for step in (0, 1, 2)]
NEGATIVE_CODES = [-code for code in _MISSING_CODES]


def range_without_outliers(values: np.ndarray) -> tuple[float, float]:
    """The lowest and highest of one feature's values, ignoring blanks and outliers."""
    ordered = np.sort(_drop_missing_codes(values[~np.isnan(values)]))
    distinct = np.unique(ordered)
    if not len(distinct):
        return np.nan, np.nan
    if len(distinct) < 3:
        return distinct[0], distinct[-1]
    first, last = _grow_cluster(distinct, *_find_densest_half(ordered, distinct))
    low, high = distinct[first], distinct[last]
    is_continuous = last - first >= _MIN_CONTINUOUS_LEVELS
    if not _are_outliers(low - ordered[ordered < low], len(ordered), is_continuous):
        low = distinct[0]
    if not _are_outliers(ordered[ordered > high] - high, len(ordered), is_continuous):
        high = distinct[-1]
    # Keeping the values on one side widens the range, which may take in those on the other side.
    margin = OUTLIER_MARGIN * (high - low)
    within = distinct[(distinct >= low - margin) & (distinct <= high + margin)]
    return within[0], within[-1]


def _drop_missing_codes(values: np.ndarray) -> np.ndarray:
    """Drop the usual codes, however common, if they are far off or are the only negative values."""
    is_code = np.isin(np.abs(values), _MISSING_CODES)
    rest = values[~is_code]
    if not len(rest) or not np.ptp(rest):
        return values
    margin = OUTLIER_MARGIN * np.ptp(rest)
    lowest = rest.min() - margin
    if rest.min() >= 0:
        lowest = max(lowest, 0)
    is_far = (values < lowest) | (values > rest.max() + margin)
    return values[~(is_code & is_far)]


def _find_densest_half(ordered: np.ndarray, distinct: np.ndarray) -> tuple[int, int]:
    """Find the shortest interval with half the values, as two different indices of `distinct`."""
    half = len(ordered) // 2
    start = (ordered[half:] - ordered[: len(ordered) - half]).argmin()
    first, last = np.searchsorted(distinct, ordered[[start, start + half]]).tolist()
    if first < last:
        return first, last
    # Half of the values are equal, so the interval is extended to their nearest neighbour.
    gaps = np.diff(distinct, prepend=-np.inf, append=np.inf)
    return (first - 1, last) if gaps[first] < gaps[first + 1] else (first, last + 1)


def _grow_cluster(distinct: np.ndarray, first: int, last: int) -> tuple[int, int]:
    """Extend an interval of indices until it meets gaps of `OUTLIER_MARGIN` times its range."""
    gaps = np.diff(distinct)
    while True:
        wide_gaps = np.flatnonzero(gaps > OUTLIER_MARGIN * (distinct[last] - distinct[first]))
        new_first = wide_gaps[wide_gaps < first].max(initial=-1) + 1
        new_last = wide_gaps[wide_gaps >= last].min(initial=len(gaps))
        if (new_first, new_last) == (first, last):
            return first, last
        first, last = new_first, new_last


def _are_outliers(distances: np.ndarray, cases: int, is_continuous: bool) -> bool:
    """Far values are outliers if they are rare, or a few repeated ones in a continuous feature."""
    if len(distances) <= max(1, _MAX_OUTLIER_SHARE * cases):
        return True
    return is_continuous and len(np.unique(distances)) <= 3

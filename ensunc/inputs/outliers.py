"""Values that lie far from the rest of their feature, such as the code -999 for "missing"."""

import numpy as np

# A stray is further from the other values than this many times their whole range.
GAP = 5
_RARE = 0.01
# With fewer distinct values, a far cluster is more likely one more level than a code.
_CONTINUOUS = 20
_CODES = [nines - step for nines in (99, 999, 9999, 99999, 999999) for step in (0, 1, 2)]
NEGATIVE_CODES = [-code for code in _CODES]


def range_without_outliers(values: np.ndarray) -> tuple[float, float]:
    """The lowest and highest of one feature's values that belong together."""
    ordered = np.sort(_without_codes(values[~np.isnan(values)]))
    distinct = np.unique(ordered)
    if len(distinct) < 3:
        return (distinct[0], distinct[-1]) if len(distinct) else (np.nan, np.nan)
    first, last = _connected(distinct, *_densest_half(ordered, distinct))
    low, high = distinct[first], distinct[last]
    if not _are_strays(low - ordered[ordered < low], len(ordered), last - first):
        low = distinct[0]
    if not _are_strays(ordered[ordered > high] - high, len(ordered), last - first):
        high = distinct[-1]
    reach = GAP * (high - low)  # A side that was kept may have brought the other within reach.
    within = distinct[(distinct >= low - reach) & (distinct <= high + reach)]
    return within[0], within[-1]


def _without_codes(values: np.ndarray) -> np.ndarray:
    """Without the usual codes, however common, where they are far or alone in being negative."""
    coded = np.isin(np.abs(values), _CODES)
    rest = values[~coded]
    if not len(rest) or not np.ptp(rest):
        return values
    reach = GAP * np.ptp(rest)
    lowest = 0 if rest.min() >= 0 else rest.min() - reach
    far = (values < max(lowest, rest.min() - reach)) | (values > rest.max() + reach)
    return values[~(coded & far)]


def _densest_half(ordered: np.ndarray, distinct: np.ndarray) -> tuple[int, int]:
    """Its ends as places among the distinct values. It holds at least two of them."""
    half = len(ordered) // 2
    start = (ordered[half:] - ordered[: len(ordered) - half]).argmin()
    first, last = np.searchsorted(distinct, ordered[[start, start + half]]).tolist()
    if first < last:
        return first, last
    gaps = np.diff(distinct, prepend=-np.inf, append=np.inf)
    return (first - 1, last) if gaps[first] < gaps[first + 1] else (first, last + 1)


def _connected(distinct: np.ndarray, first: int, last: int) -> tuple[int, int]:
    """The run of values that grows from these by steps of at most `GAP` times its own range."""
    gaps = np.diff(distinct)
    while True:
        walls = np.flatnonzero(gaps > GAP * (distinct[last] - distinct[first]))
        below, above = walls[walls < first], walls[walls >= last]
        grown = below[-1] + 1 if len(below) else 0, above[0] if len(above) else len(gaps)
        if grown == (first, last):
            return first, last
        first, last = grown


def _are_strays(distances: np.ndarray, cases: int, steps: int) -> bool:
    """Rare values are, and so are a few repeated ones beside a feature that has many `steps`."""
    if len(distances) <= max(1, _RARE * cases):
        return True
    return steps >= _CONTINUOUS and len(np.unique(distances)) <= 3

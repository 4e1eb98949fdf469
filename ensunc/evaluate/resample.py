"""The bootstrap over whole groups that every interval comes from."""

from collections.abc import Iterator

import numpy as np

LEVEL = 0.95
RESAMPLES = 1000


def group_counts(groups: int, resamples: int, seed: int, block: int) -> Iterator[np.ndarray]:
    """How often each group is drawn, as blocks (resample, group). The first row is the data."""
    rng = np.random.default_rng(seed)
    for start in range(0, resamples + 1, block):
        counts = np.ones((min(block, resamples + 1 - start), groups), dtype=np.uint8)
        for row in range(1 if start == 0 else 0, len(counts)):
            counts[row] = np.bincount(rng.integers(groups, size=groups), minlength=groups)
        yield counts


def interval(draws: np.ndarray, groups: int) -> np.ndarray:
    """Low and high ends over the last axis, leaving out resamples that lost a class.

    Plain percentiles are too narrow with few groups, so the tails are widened by Student's t
    (Hesterberg's expanded percentile interval).
    """
    from scipy.special import ndtr, stdtrit

    usable = (
        draws[..., np.isfinite(draws).reshape(-1, draws.shape[-1]).any(0)] if draws.size else draws
    )
    if groups < 2 or not usable.size:
        return np.full((2, *draws.shape[:-1]), np.nan)
    tail = ndtr(np.sqrt(groups / (groups - 1)) * stdtrit(groups - 1, (1 - LEVEL) / 2))
    found = np.full((2, *draws.shape[:-1]), np.nan)
    defined = np.isfinite(usable).any(-1)
    found[:, defined] = np.nanquantile(usable[defined], [tail, 1 - tail], axis=-1)
    return found

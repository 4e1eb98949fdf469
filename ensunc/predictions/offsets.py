"""The offsets of the raters who measured the training cases, as predictions record them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

# A distribution with more values than this is summarised by this many.
_MOST_LEVELS = 24
# Offsets explain at most this share of a case's variance between raters. Where raters agree better
# than their offsets would allow, as on a count of 0, the offsets are taken to be smaller.
MOST_EXPLAINED = 0.9


@dataclass(frozen=True)
class RaterOffsets:
    """Each rater's `offset` and `share` of the readings. A reading's mean offset is 0."""

    rater: list[str]
    offset: list[float]
    share: list[float]

    @property
    def variance(self) -> float:
        return float(np.square(self.offset) @ self.share)

    @property
    def excess_in_pairs(self) -> float:
        """Two raters of a small pool differ by this share more than independent draws do."""
        same_rater = float(np.square(self.share).sum())
        return same_rater / (1 - same_rater)

    def split(self, between: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For cases with this variance between raters, give the offsets' factor, and the rest."""
        explained = np.minimum(self.variance, MOST_EXPLAINED * between)
        return np.sqrt(explained / (self.variance or 1)), between - explained

    def of(self, raters: np.ndarray) -> np.ndarray:
        """Look up an array of names. An unknown rater gets NaN."""
        known = pd.Series(self.offset, self.rater, dtype=float)
        return known.reindex(raters.ravel()).to_numpy().reshape(raters.shape)

    def between_two(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the possible gaps between two different raters' offsets, and their chances."""
        first, second = np.triu_indices(len(self.rater), 1)
        offset, share = np.array(self.offset), np.array(self.share)
        return _summarise(abs(offset[first] - offset[second]), share[first] * share[second])

    @cached_property
    def _of_anyone(self) -> tuple[np.ndarray, np.ndarray]:
        return _summarise(np.array(self.offset), np.array(self.share))

    def of_next(self, earlier: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the next rater's possible offsets, and their chances (case, offset).

        In a small pool, the next one is none of the `earlier` raters (case, slot), if any is left.
        """
        offsets, shares = self._of_anyone
        if not 0 < len(self.rater) <= _MOST_LEVELS:
            return offsets, shares[None]
        is_free = np.column_stack([(earlier != name).all(1) for name in self.rater])
        chances = shares * (is_free | ~is_free.any(1, keepdims=True))
        return offsets, chances / chances.sum(1, keepdims=True)


def _summarise(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if not len(values):
        return np.zeros(1), np.ones(1)
    weights = weights / weights.sum()
    if len(values) <= _MOST_LEVELS:
        return values, weights
    order = np.argsort(values)
    middles = (np.arange(_MOST_LEVELS) + 0.5) / _MOST_LEVELS
    quantiles = values[order][np.searchsorted(np.cumsum(weights[order]), middles)]
    return quantiles, np.full(_MOST_LEVELS, 1 / _MOST_LEVELS)


NO_OFFSETS = RaterOffsets([], [], [])

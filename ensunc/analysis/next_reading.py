"""The chance that the next rater differs, for raters drawn from a mixture of multinomials.

`side` gives each grade a number, which is the same for grades that count as agreeing. With a
cut-off, it is the side of the cut-off that the grade lies on.
"""

from dataclasses import dataclass

import numpy as np

from ensunc.measures.mixture import mean_spread, next_grade
from ensunc.measures.spread import blocks


@dataclass(frozen=True)
class Mixture:
    """Holds `weight` (case, component) and `p` (case, component, grade)."""

    weight: np.ndarray
    p: np.ndarray

    def two_differ(self, side: np.ndarray) -> np.ndarray:
        return mean_spread(self.weight, _sum_by_side(self.p, side), "disagree", None)

    def next_differs(self, case: np.ndarray, votes: np.ndarray, side: np.ndarray) -> np.ndarray:
        """The chance that the next reading of these cases differs from most of these votes."""
        next_side = _sum_by_side(next_grade(self.weight[case], self.p[case], votes), side)
        tally = _sum_by_side(votes, side)
        # A tie goes to the side that the model expects.
        majority = np.where(tally == tally.max(1, keepdims=True), next_side, -1).argmax(1)
        next_side[np.arange(len(majority)), majority] = 0
        return next_side.sum(1)

    def blocks(self, items: int) -> list[slice]:
        """Split this many items into slices small enough for one call of `next_differs`."""
        return list(blocks(items, self.p.shape[1] * self.p.shape[2]))


def _sum_by_side(p: np.ndarray, side: np.ndarray) -> np.ndarray:
    all_distinct = np.array_equal(side, np.arange(len(side)))
    return p if all_distinct else p @ np.eye(side.max() + 1)[side]

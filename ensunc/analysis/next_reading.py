"""The chance that the next rater differs, for raters drawn from a mixture of multinomials.

`side` numbers the grades so that those which count as agreeing share a number.
"""

from dataclasses import dataclass

import numpy as np

from ensunc.measures.mixture import mean_spread, next_grade
from ensunc.measures.spread import blocks


@dataclass(frozen=True)
class Mixture:
    """`weight` (case, component) and `p` (case, component, grade)."""

    weight: np.ndarray
    p: np.ndarray

    def two_differ(self, side: np.ndarray) -> np.ndarray:
        return mean_spread(self.weight, _by_side(self.p, side), "disagree", None)

    def next_differs(self, case: np.ndarray, votes: np.ndarray, side: np.ndarray) -> np.ndarray:
        """For these cases after these votes, the chance of another side than the leading one."""
        following = _by_side(next_grade(self.weight[case], self.p[case], votes), side)
        tally = _by_side(votes, side)
        # Of tied leading grades, the one that the model expects.
        lead = np.where(tally == tally.max(1, keepdims=True), following, -1).argmax(1)
        following[np.arange(len(lead)), lead] = 0
        return following.sum(1)

    def blocks(self, items: int) -> list[slice]:
        """Slices of items few enough for `next_differs` to take at once."""
        return list(blocks(items, self.p.shape[1] * self.p.shape[2]))


def _by_side(p: np.ndarray, side: np.ndarray) -> np.ndarray:
    each_its_own = np.array_equal(side, np.arange(len(side)))
    return p if each_its_own else p @ np.eye(side.max() + 1)[side]

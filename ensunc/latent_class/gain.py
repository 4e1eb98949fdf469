"""How much further readings are expected to improve each case's label."""

from functools import cache
from itertools import product
from math import factorial, prod

import numpy as np

from ensunc.measures.spread import blocks

LOOKAHEAD = 5
# Only a case's likeliest grades can become its label. Readings of all others count as one outcome.
CONTENDERS = 4
# Cases that no such number of readings could overturn are ranked by their doubt.
_DOUBT = 1e-6


@cache
def _tallies(outcomes: int) -> tuple[np.ndarray, np.ndarray]:
    """Every tally of up to `LOOKAHEAD` readings, and its orderings (tally, number of readings)."""
    every = [t for t in product(range(LOOKAHEAD + 1), repeat=outcomes) if 0 < sum(t) <= LOOKAHEAD]
    orderings = np.zeros((len(every), LOOKAHEAD))
    for row, tally in enumerate(every):
        orderings[row, sum(tally) - 1] = factorial(sum(tally)) / prod(map(factorial, tally))
    return np.array(every, dtype=float), orderings


def label_gain(posterior: np.ndarray, confusion: np.ndarray) -> np.ndarray:
    """The rise in the chance of a right label for each reading, at the best number of readings.

    With m more readings that chance is the sum over their tallies of the largest joint probability
    of a true grade and the tally. The rise over m is Frazier and Powell's KG(*).
    """
    top = np.argsort(-posterior, axis=1, kind="stable")[:, :CONTENDERS]
    belief = np.take_along_axis(posterior, top, 1)
    # Cases with the same contenders share their tallies' likelihoods.
    kinds, kind = np.unique(top, axis=0, return_inverse=True)
    says = confusion[kinds[:, :, None], kinds[:, None, :]]
    if len(confusion) > CONTENDERS:
        says = np.concatenate([says, 1 - says.sum(2, keepdims=True)], axis=2)
    logs, gain = np.log(np.maximum(says, 1e-300)), np.empty(len(posterior))
    tallies, orderings = _tallies(says.shape[2])
    for rows in blocks(len(posterior), CONTENDERS * len(tallies)):
        present, place = np.unique(kind.ravel()[rows], return_inverse=True)
        joint = np.exp(logs[present] @ tallies.T)[place] * belief[rows, :, None]
        rise = (joint.max(1) - joint[:, 0]) @ orderings
        gain[rows] = (rise / np.arange(1, LOOKAHEAD + 1)).max(1)
    return gain + _DOUBT * (1 - belief[:, 0])

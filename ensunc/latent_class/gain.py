"""How much further readings are expected to improve each case's label."""

from functools import cache
from itertools import product
from math import factorial, prod

import numpy as np

from ensunc.measures.spread import blocks

LOOKAHEAD = 5
# Only a case's likeliest grades can become its label. Readings of all others count as one outcome.
_TOP_GRADES = 4
# Cases that so few readings could not overturn are ranked by the chance that their label is wrong.
_TIE_BREAK = 1e-6


@cache
def _tallies(outcomes: int) -> tuple[np.ndarray, np.ndarray]:
    """Every tally of up to `LOOKAHEAD` readings, and its orderings (tally, number of readings)."""
    tallies = [t for t in product(range(LOOKAHEAD + 1), repeat=outcomes) if 0 < sum(t) <= LOOKAHEAD]
    orderings = np.zeros((len(tallies), LOOKAHEAD))
    for row, tally in enumerate(tallies):
        orderings[row, sum(tally) - 1] = factorial(sum(tally)) / prod(map(factorial, tally))
    return np.array(tallies, dtype=float), orderings


def label_gain(posterior: np.ndarray, confusion: np.ndarray) -> np.ndarray:
    """The rise per reading in the chance of a right label, at the best number of readings.

    With m more readings that chance is the sum over their tallies of the largest joint probability
    of a true grade and the tally. The rise over m is Frazier and Powell's KG(*).
    """
    top = np.argsort(-posterior, axis=1, kind="stable")[:, :_TOP_GRADES]
    top_posterior = np.take_along_axis(posterior, top, 1)
    # Cases with the same top grades share their tallies' likelihoods.
    top_sets, set_index = np.unique(top, axis=0, return_inverse=True)
    likelihood = confusion[top_sets[:, :, None], top_sets[:, None, :]]
    if len(confusion) > _TOP_GRADES:
        likelihood = np.concatenate([likelihood, 1 - likelihood.sum(2, keepdims=True)], axis=2)
    logs = np.log(np.maximum(likelihood, 1e-300))
    gain = np.empty(len(posterior))
    tallies, orderings = _tallies(likelihood.shape[2])
    for rows in blocks(len(posterior), _TOP_GRADES * len(tallies)):
        present, index = np.unique(set_index.ravel()[rows], return_inverse=True)
        joint = np.exp(logs[present] @ tallies.T)[index] * top_posterior[rows, :, None]
        rise = (joint.max(1) - joint[:, 0]) @ orderings
        gain[rows] = (rise / np.arange(1, LOOKAHEAD + 1)).max(1)
    return gain + _TIE_BREAK * (1 - top_posterior[:, 0])

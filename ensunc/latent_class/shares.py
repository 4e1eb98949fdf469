"""Hold each true grade to its share of the readings, where a free fit would inflate a rarer one.

If grades are thresholds on a continuum, such as a finding's severity, latent classes fit best when
they divide up the commonest grade, as in "plainly absent" and "anything else". That makes the
finding far more common than any rater calls it. So can chance, if few cases were read again.
"""

import numpy as np

from ensunc.latent_class.prior import softmax_by_case
from ensunc.latent_class.readings import Readings

# A grade is inflated if its true share is this many times its share of the readings.
_INFLATION = 1.05
_MAX_NEWTON_STEPS = 30


def reading_shares(readings: Readings) -> np.ndarray:
    """Each grade's share of the readings, with each case weighing the same."""
    weights = readings.count / readings.per_case[readings.case]
    return np.bincount(readings.grade, weights, readings.grades) / weights.sum()


def inflates_rarer_grades(readings: Readings, posterior: np.ndarray) -> bool:
    """Whether, of ordered grades, a rarer one is commoner as a truth than as a reading."""
    if readings.values is None and readings.grades != 2:
        return False
    true_shares, shares = posterior[readings.per_case > 0].mean(0), reading_shares(readings)
    is_inflated = true_shares > _INFLATION * shares + 1e-3
    return bool(is_inflated[shares < 1 / readings.grades].any())


def has_lost_a_grade(pooled: np.ndarray) -> bool:
    """Whether, of several grades, one stands for cases that are mostly given another."""
    return len(pooled) > 2 and bool((pooled.argmax(1) != np.arange(len(pooled))).any())


def shift_to_shares(logs: np.ndarray, shares: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Find the shift of log probabilities (case, grade) that gives these mean probabilities."""
    shift = start
    for _ in range(_MAX_NEWTON_STEPS):
        p = softmax_by_case(logs + shift)
        mean = p.mean(0)
        if np.abs(shares - mean).max() < 1e-5:
            break
        hessian = np.diag(mean + 1e-6) - p.T @ p / len(p)
        step = np.linalg.solve(hessian, shares - mean)
        shift = shift + step / max(1, np.abs(step).max())
    return shift

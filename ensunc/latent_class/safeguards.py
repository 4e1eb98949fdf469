"""Adjust a fitted posterior, so that it overturns readings only as far as the data allow."""

import numpy as np

from ensunc.latent_class.prior import normalised, softmax_by_case
from ensunc.latent_class.readings import Readings

# An arbiter is a rater with this share of their readings on cases where the others are tied.
_ARBITER_SHARE, _FEWEST_ARBITRATIONS = 0.9, 5
# With n checked cases, overturning a majority takes log odds of this over the root of n.
_CAUTION = 6.0
# The weight of readings whose errors the model shares.
_DISCOUNT = 0.5
# A panel has this many readings, and a rarer grade has under this share of another's readings.
_PANEL, _RARER = 3, 0.8


def discount_readings(
    posterior: np.ndarray, log_prior: np.ndarray, readings: Readings
) -> np.ndarray:
    """Count readings for less beside a prediction, which has already seen what misled them."""
    logs = log_prior + _DISCOUNT * (np.log(posterior + 1e-300) - log_prior)
    return np.where(readings.has_prediction[:, None], softmax_by_case(logs), posterior)


def arbitrated(readings: Readings) -> np.ndarray:
    """Which cases were decided by a rater who sees only ties, and so seems worse than they are."""
    votes = readings.votes[readings.case, readings.grade]
    has_three = readings.per_case[readings.case] == 3
    breaks_a_tie = has_three & (votes < 3) & readings.leading[readings.case, readings.grade]
    ties, total = readings.by_rater(breaks_a_tie), readings.by_rater(np.ones(len(votes)))
    is_arbiter = (ties > _ARBITER_SHARE * total) & (ties >= _FEWEST_ARBITRATIONS)
    return np.bincount(readings.case, is_arbiter[readings.rater], readings.cases) > 0


def trust_in_fit(readings: Readings, shared_errors: bool) -> np.ndarray:
    """How far each grade (case, grade) may overturn a majority, from 0 (not at all) to 1.

    Cases that mislead several raters look like a rarer grade that the other raters missed. So if
    raters share errors, a panel's majority never gives way to a rarer grade.
    """
    trust = np.exp(-_CAUTION / np.sqrt(readings.checked.sum()))
    totals = readings.votes.sum(0)
    is_rarer = totals < _RARER * (readings.leading * totals).max(1, keepdims=True)
    stands = shared_errors & is_rarer & (readings.per_case >= _PANEL)[:, None]
    return np.where(stands | arbitrated(readings)[:, None], 0, trust)


def defer_to_readings(
    posterior: np.ndarray, readings: Readings, trust: np.ndarray | float
) -> np.ndarray:
    """Let a grade overturn the leading ones only if its odds against them exceed 1 / `trust`.

    Odds between 1 and that are set just below 1, in the same order. So the reading stands, and its
    label is as doubtful as any can be. With a `trust` of 0, a leading grade is always the label.
    """
    is_leading = readings.leading | readings.is_adjudicated[:, None]
    posterior = posterior + 1e-300
    best = np.where(is_leading, posterior, 0).max(1, keepdims=True)
    just_below = best * (1 - 1e-3 / (1 + np.log1p(posterior / best)))
    held_back = np.maximum(np.minimum(posterior, just_below), trust * posterior)
    return normalised(np.where(is_leading, posterior, held_back))

"""How well the data show the raters' accuracy, and so how far a fit may overturn their readings."""

from enum import Enum

import numpy as np

from ensunc.latent_class.prior import normalised, softmax_by_case
from ensunc.latent_class.readings import Readings

FEWEST_CHECKED = 30
# The critical value of the score tests, in standard errors.
_CRITICAL_Z = 2.5
# In a very large table, the fit's own small biases would be significant.
_LEAST_CORRELATION = 0.03
_MOST_TESTED_CASES, _MOST_TESTED_CELLS = 20_000, 20_000_000
# An arbiter is a rater with this share of their readings on cases where the others are tied.
_ARBITER_SHARE, _FEWEST_ARBITRATIONS = 0.9, 5
# With n checked cases, overturning a majority takes log odds of this over the root of n.
_CAUTION = 6.0
# The weight of readings whose errors the model shares.
_DISCOUNT = 0.5
# A panel has this many readings, and a rarer grade has under this share of another's readings.
_PANEL, _RARER = 3, 0.8


class Unlearnable(Enum):
    """Why the raters' accuracy cannot be estimated."""

    TOO_FEW_CASES = "too few cases"
    CHANCE_AGREEMENT = "chance agreement"


def why_unlearnable(readings: Readings, fewest: int) -> Unlearnable | None:
    if readings.checked.sum() < fewest:
        return Unlearnable.TOO_FEW_CASES
    return None if _agree_beyond_chance(readings) else Unlearnable.CHANCE_AGREEMENT


def _agree_beyond_chance(readings: Readings) -> bool:
    """Whether readings agree with other raters, the adjudicator or the model beyond chance.

    Each agreement counts by the inverse of its grade's share. Then the tests hold however the cases
    were chosen for a further reading.
    """
    votes = readings.votes
    shares = votes.sum(0) / votes.sum()
    surprise = readings.count / shares[readings.grade]
    others = readings.per_case[readings.case] - readings.per_case_and_rater
    agreeing = votes[readings.case, readings.grade] - readings.count
    scores = [surprise * agreeing - readings.count * others]
    for grades in (readings.probability, readings.known_grades):
        expected = (grades @ (shares > 0))[readings.case] * readings.count
        scores.append(np.nan_to_num(surprise * grades[readings.case, readings.grade] - expected))
    return any(_z_score(np.bincount(readings.case, each)) > _CRITICAL_Z for each in scores)


def raters_share_errors(readings: Readings, posterior: np.ndarray, confusion: np.ndarray) -> bool:
    """Test whether, given the true grade, readings of a case agree more than independent ones."""
    most_cases = min(_MOST_TESTED_CASES, _MOST_TESTED_CELLS // readings.grades**2)
    every = 1 + readings.checked.sum() // max(most_cases, 1)
    is_tested = readings.checked & (readings.checked.cumsum() % every == 0)
    tested = readings.of_cases(is_tested)
    by_rater = tested.case_matrix(tested.count, tested.rater, tested.raters)
    # A reading's residual is its grade as a unit vector, minus its rater's row for the true grade.
    # The products of a case's residuals add up to the square of their sum, less their own squares.
    products = np.empty((tested.cases, tested.grades))
    weight = np.where(tested.rater < len(tested.names), tested.count, 1)
    for truth, rows in enumerate(confusion.transpose(1, 0, 2)):
        squares = 1 - 2 * rows[tested.rater, tested.grade] + (rows**2).sum(1)[tested.rater]
        of_sum = ((tested.votes - by_rater @ rows) ** 2).sum(1)
        products[:, truth] = of_sum - tested.of_case @ (weight * squares)
    return _is_correlation((posterior[is_tested] * products).sum(1))


def model_shares_errors(readings: Readings, posterior: np.ndarray, pooled: np.ndarray) -> bool:
    """Test whether, given the true grade, raters more often give the grades that the model expects.

    They do if both are misled by the same cases, or if the grades are thresholds on a continuum.
    """
    cases = readings.has_prediction & (readings.per_case > 0)
    logs, votes = np.log(readings.probability[cases] + 1e-6), readings.votes[cases]
    panel_size, posterior = readings.per_case[cases, None], posterior[cases]
    weights = posterior * panel_size
    mean_logs = weights.T @ logs / (weights.sum(0)[:, None] + 1e-9)  # (truth, grade)
    # These are sums (case, truth) of the centred logs, over the votes and over those expected.
    observed = (logs * votes).sum(1, keepdims=True) - votes @ mean_logs.T
    expected = panel_size * (logs @ pooled.T - (mean_logs * pooled).sum(1))
    return _is_correlation((posterior * (observed - expected)).sum(1))


def _is_correlation(by_case: np.ndarray) -> bool:
    """Whether the cases' sums of products show a correlation that is significant, and not tiny."""
    return _z_score(by_case) > max(_CRITICAL_Z, _LEAST_CORRELATION * np.sqrt(len(by_case)))


def _z_score(by_case: np.ndarray) -> float:
    """The sum of the cases' scores, in standard errors."""
    return float(by_case.sum() / np.sqrt(by_case @ by_case + 1e-12))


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
    is_arbiter = readings.by_rater(breaks_a_tie) > _ARBITER_SHARE * readings.by_rater(
        np.ones(len(votes))
    )
    is_arbiter &= readings.by_rater(breaks_a_tie) >= _FEWEST_ARBITRATIONS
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

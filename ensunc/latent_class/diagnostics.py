"""Test what the data show: whether accuracy can be estimated, and whether errors are shared."""

from enum import Enum

import numpy as np

from ensunc.latent_class.readings import Readings

# The fewest cases, graded by two people, from which the raters' accuracy is estimated.
FEWEST_CHECKED = 30
# The critical value of the score tests, in standard errors.
_CRITICAL_Z = 2.5
# In a very large table, the fit's own small biases would be significant.
_LEAST_CORRELATION = 0.03
# A larger table is tested on a sample of its cases.
_MOST_TESTED_CASES, _MOST_TESTED_CELLS = 20_000, 20_000_000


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
    agreeing = votes[readings.case, readings.grade] - readings.count_by_one_person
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
    for truth, rows in enumerate(confusion.transpose(1, 0, 2)):
        squares = 1 - 2 * rows[tested.rater, tested.grade] + (rows**2).sum(1)[tested.rater]
        of_sum = ((tested.votes - by_rater @ rows) ** 2).sum(1)
        products[:, truth] = of_sum - tested.of_case @ (tested.count_by_one_person * squares)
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

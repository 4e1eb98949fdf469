"""The likelihood of readings when raters can make the same mistake on a case.

Besides its true grade, each case has a latent shared grade. A reading copies that grade with the
chance `shared_error`, and otherwise follows its rater's confusion matrix.
"""

from typing import NamedTuple

import numpy as np

from ensunc.latent_class.readings import Readings

# The weight of a model's prediction, where there is one, in the prior on the shared grade.
_PREDICTION_WEIGHT = 0.7


class Evidence(NamedTuple):
    """`logs` (case, truth) is the log likelihood of a case's readings.

    `independent` (entry, truth) is the chance that a reading came from its rater's confusion matrix
    and was not a copy of the shared grade. Without shared errors, it is None.
    """

    logs: np.ndarray
    independent: np.ndarray | None

    def contributions(self, readings: Readings, posterior: np.ndarray) -> np.ndarray:
        """What each reading (entry, truth) adds to its rater's expected counts."""
        weights = np.ascontiguousarray(posterior).take(readings.case, axis=0)
        return weights if self.independent is None else weights * self.independent

    def expected_counts(self, readings: Readings, posterior: np.ndarray) -> np.ndarray:
        """The sums of `contributions`, as (rater * grades + grade, truth)."""
        if self.independent is None:
            return readings.counts_by_rater_grade.T @ posterior
        return readings.sum_by_rater_grade @ self.contributions(readings, posterior)


def compute_evidence(
    readings: Readings, confusion: np.ndarray, pooled: np.ndarray, shared_error: float
) -> Evidence:
    if shared_error:
        by_rater_grade = confusion.transpose(0, 2, 1).reshape(-1, readings.grades)
        likelihood = by_rater_grade.take(readings.rater * readings.grades + readings.grade, 0)
        return combine_readings(readings, likelihood, pooled, shared_error)
    logs = np.log(confusion).transpose(0, 2, 1).reshape(-1, readings.grades)
    return Evidence(readings.counts_by_rater_grade @ logs, None)


def combine_readings(
    readings: Readings, likelihood: np.ndarray, pooled: np.ndarray, shared_error: float
) -> Evidence:
    """Combine each reading's `likelihood` (entry, truth) under its rater's confusion matrix.

    The prior on the shared grade mixes the prediction and the pooled matrix. Only a shared grade
    that some rater gave changes the likelihood, so the sum over shared grades is short.
    """
    logs = readings.of_case @ np.log(likelihood)
    logs += np.log1p(-shared_error) * readings.per_case[:, None]
    if not shared_error:
        return Evidence(logs, None)
    cells = readings.cells
    chance = pooled.T[cells.grade]
    predicted = readings.probability[cells.case, cells.grade, None]
    chance = chance + _PREDICTION_WEIGHT * np.nan_to_num(predicted - chance)
    odds = shared_error / ((1 - shared_error) * likelihood)
    log_ratio = cells.sum_by_cell @ np.log1p(odds)
    top = np.maximum.reduceat(log_ratio, cells.starts)
    joint = chance * np.exp(log_ratio - top[cells.case_index])
    not_given = np.maximum(1 - np.add.reduceat(chance, cells.starts), 0)
    total = np.add.reduceat(joint, cells.starts) + not_given * np.exp(-top) + 1e-300
    logs[cells.case[cells.starts]] += top + np.log(total)
    is_shared_grade = joint / total[cells.case_index]
    return Evidence(logs, 1 - is_shared_grade[cells.entry_cell] * odds / (1 + odds))

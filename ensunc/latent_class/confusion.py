"""Estimate raters' confusion matrices (rater, truth, grade), shrunk toward the pooled one."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ensunc.latent_class.diagnostics import FEWEST_CHECKED
from ensunc.latent_class.prior import normalised
from ensunc.latent_class.readings import Readings
from ensunc.latent_class.rereads import count_pairs
from ensunc.measures.spread import blocks

# The strength of each prior is given in pseudo-counts.
# Accuracy has this prior mean, with the weight of this many readings.
ASSUMED_ACCURACY, _ACCURACY_PSEUDOCOUNT = 0.8, 10
# Each row of the pooled matrix is shrunk toward `default_confusion`.
_POOLED_PSEUDOCOUNT = 100.0
# Each cell of a rater's matrix is shrunk toward the pooled matrix, scaled to their error rate.
_CELL_PSEUDOCOUNT = 6.0
# A rater's error rate is shrunk toward the pooled rate, with the weight of this many errors.
ERROR_PSEUDOCOUNT = 4.0


def default_confusion(accuracy: float, grades: int, values: np.ndarray | None) -> np.ndarray:
    """Errors are spread evenly or, among ordered grades, fall to a third with each step."""
    if grades == 1:
        return np.ones((1, 1))
    rank = np.zeros(grades) if values is None else np.argsort(np.argsort(values))
    errors = 3.0 ** -np.minimum(np.abs(rank[:, None] - rank), 12) * (1 - np.eye(grades))
    return accuracy * np.eye(grades) + (1 - accuracy) * normalised(errors)


def assumed_accuracy(readings: Readings) -> float:
    """Return 80%, or less if readings of one case, even by one rater, agree too seldom for that."""
    pairs = count_pairs(readings, readings.case, readings.cases)
    if np.count_nonzero(pairs.total) < FEWEST_CHECKED:
        return ASSUMED_ACCURACY
    # Two readings of accuracy a agree with the chance a^2 + (1 - a)^2 / (grades - 1).
    chance, agreement = 1 / readings.grades, pairs.agreeing.sum() / pairs.total.sum()
    accuracy = chance + np.sqrt(max(agreement - chance, 0) * (1 - chance))
    return float(min(max(accuracy, chance + 0.02), ASSUMED_ACCURACY))


def pooled_confusion(counts: np.ndarray, values: np.ndarray | None) -> np.ndarray:
    """Estimate the pooled matrix from the expected counts (truth, grade) of all raters."""
    correct = np.trace(counts) + _ACCURACY_PSEUDOCOUNT * ASSUMED_ACCURACY
    accuracy = correct / (counts.sum() + _ACCURACY_PSEUDOCOUNT)
    prior = default_confusion(accuracy, len(counts), values)
    return normalised(counts + _POOLED_PSEUDOCOUNT * prior)


@dataclass(frozen=True)
class ConfusionMatrices:
    """`counts` (rater, truth, grade) are expected counts. They are 0 for unnamed raters."""

    counts: np.ndarray
    pooled: np.ndarray
    confounded_readings: np.ndarray

    @classmethod
    def estimate(cls, readings: Readings, sums: np.ndarray) -> "ConfusionMatrices":
        """`sums` is (rater * grades + grade, truth). A rater who shared no case is left pooled."""
        size = readings.grades
        counts = sums.reshape(-1, size, size).transpose(0, 2, 1)
        counts = counts * readings.compared[:, None, None]
        pooled = pooled_confusion(counts.sum(0), readings.values)
        counts[-1] = 0
        return cls(counts, pooled, readings.confounded_readings)

    @cached_property
    def _prior_weight(self) -> np.ndarray:
        """For each rater, the pseudo-count of the prior on each row of their matrix."""
        return _CELL_PSEUDOCOUNT * len(self.pooled) + self.confounded_readings / len(self.pooled)

    @cached_property
    def _row_counts(self) -> np.ndarray:
        return self.counts.sum(2)

    @cached_property
    def _pooled_errors(self) -> np.ndarray:
        return 1 - np.diag(self.pooled)

    @cached_property
    def _errors(self) -> tuple[np.ndarray, np.ndarray]:
        """Each rater's number of errors, and the number that the pooled matrix expects."""
        observed = self._row_counts.sum(1) - np.einsum("rtt->r", self.counts)
        return observed, self._row_counts @ self._pooled_errors

    @cached_property
    def _pooled_error_rate(self) -> float:
        rate = np.average(self._pooled_errors, weights=self._row_counts.sum(0) + 1)
        return max(float(rate), 1e-9)

    def _odds_ratio(
        self, errors: np.ndarray, expected: np.ndarray, confounded: np.ndarray
    ) -> np.ndarray:
        """A rater's odds of an error over the pooled odds. Confounded readings add shrinkage."""
        pooled_rate = self._pooled_error_rate
        prior = ERROR_PSEUDOCOUNT + pooled_rate * confounded
        rate = np.minimum(pooled_rate * (errors + prior) / (expected + prior), 0.95)
        return rate * (1 - pooled_rate) / (pooled_rate * (1 - rate))

    @cached_property
    def confusion(self) -> np.ndarray:
        """Shrunk in two steps: a few readings show how often a rater errs, but not in what way."""
        odds = self._odds_ratio(*self._errors, self.confounded_readings)[:, None, None]
        diagonal = np.eye(len(self.pooled), dtype=bool)
        prior = normalised(self.pooled * np.where(diagonal, 1, odds))
        return normalised(self.counts + self._prior_weight[:, None, None] * prior)

    def leave_one_out(self, readings: Readings, contributions: np.ndarray) -> np.ndarray:
        """Each reading's likelihood (entry, truth), with its own contribution to `counts` removed.

        Otherwise a rater with few readings would seem accurate because of those very readings.
        For speed, the arrays in the loop are (truth, entry).
        """
        likelihood = np.empty(contributions.shape)
        errors, expected = self._errors
        grades = readings.grades
        counts = self.counts.transpose(1, 0, 2).reshape(grades, -1)
        row_totals = self._row_counts.T + self._prior_weight
        has_counts = self._row_counts.sum(1) > 0
        for rows in blocks(len(likelihood), grades, 1 << 15):
            rater, grade = readings.rater[rows], readings.grade[rows]
            weight = has_counts[rater] * readings.count[rows]
            removed = np.ascontiguousarray(contributions[rows].T) * weight
            diagonal = (grade, np.arange(len(grade)))
            odds = self._odds_ratio(
                errors[rater] - removed.sum(0) + removed[diagonal],
                expected[rater] - self._pooled_errors @ removed,
                self.confounded_readings[rater],
            )
            prior = self.pooled.take(grade, 1) * (odds * self._prior_weight[rater])
            prior /= 1 + (odds - 1) * self._pooled_errors[:, None]
            prior[diagonal] /= odds
            remaining = np.maximum(counts.take(rater * grades + grade, 1) - removed, 0)
            likelihood[rows] = ((remaining + prior) / (row_totals.take(rater, 1) - removed)).T
        return likelihood

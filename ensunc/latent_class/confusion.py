"""Raters' confusion matrices (rater, truth, grade), each shrunk toward the pooled one."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ensunc.latent_class.prior import normalised
from ensunc.latent_class.readings import Readings
from ensunc.measures.spread import blocks

ASSUMED_ACCURACY, _ASSUMED_READINGS = 0.8, 10
# What a level starts from counts as this many readings of each true grade: for the pooled matrix,
# and for each cell of a rater's. A rater's rate of errors starts from the pooled one, as if by so
# many.
POOLED_READINGS = 100.0
READINGS_A_GRADE = 6.0
RATER_ERRORS = 4.0


def plain_confusion(accuracy: float, grades: int, values: np.ndarray | None) -> np.ndarray:
    """Errors are spread evenly or, among ordered grades, fall to a third with each step."""
    if grades == 1:
        return np.ones((1, 1))
    rank = np.zeros(grades) if values is None else np.argsort(np.argsort(values))
    errors = 3.0 ** -np.minimum(np.abs(rank[:, None] - rank), 12) * (1 - np.eye(grades))
    return accuracy * np.eye(grades) + (1 - accuracy) * normalised(errors)


def assumed_accuracy(readings: Readings) -> float:
    """A model and the raters share the blame for their differences equally."""
    voted = readings.has_opinion[readings.case]
    if readings.grades == 1 or not voted.any():
        return ASSUMED_ACCURACY
    same = readings.opinion.argmax(1)[readings.case[voted]] == readings.grade[voted]
    chance = 1 / readings.grades
    usual = ASSUMED_ACCURACY**2 + (1 - ASSUMED_ACCURACY) ** 2 / (readings.grades - 1)
    count = readings.count[voted]
    agreed = (count @ same + _ASSUMED_READINGS * usual) / (count.sum() + _ASSUMED_READINGS)
    # Two readers of accuracy a agree with the chance a^2 + (1 - a)^2 / (grades - 1).
    accuracy = chance + np.sqrt(max(agreed - chance, 0) * (1 - chance))
    return float(max(accuracy, (1 + chance) / 2))


def pooled_confusion(counts: np.ndarray, values: np.ndarray | None) -> np.ndarray:
    """From everyone's expected counts (truth, grade)."""
    accuracy = (np.trace(counts) + _ASSUMED_READINGS * ASSUMED_ACCURACY) / (
        counts.sum() + _ASSUMED_READINGS
    )
    return normalised(counts + POOLED_READINGS * plain_confusion(accuracy, len(counts), values))


@dataclass(frozen=True)
class ConfusionMatrices:
    """`counts` (rater, truth, grade) are expected ones, and 0 for a rater without own habits."""

    counts: np.ndarray
    pooled: np.ndarray
    leeway: np.ndarray

    @classmethod
    def learnt(cls, readings: Readings, sums: np.ndarray) -> "ConfusionMatrices":
        """From sums (rater and grade, truth). Who never shared a case gets the pooled habits."""
        size = readings.grades
        counts = sums.reshape(-1, size, size).transpose(0, 2, 1)
        counts = counts * readings.compared[:, None, None]
        pooled = pooled_confusion(counts.sum(0), readings.values)
        counts[-1] = 0
        return cls(counts, pooled, readings.leeway)

    @cached_property
    def _weight(self) -> np.ndarray:
        """For each rater, that of what a row of their matrix starts from."""
        return READINGS_A_GRADE * len(self.pooled) + self.leeway / len(self.pooled)

    @cached_property
    def _seen(self) -> np.ndarray:
        return self.counts.sum(2)

    @cached_property
    def _missed(self) -> np.ndarray:
        return 1 - np.diag(self.pooled)

    @cached_property
    def _errors(self) -> tuple[np.ndarray, np.ndarray]:
        """Each rater's, and those of the pooled rater on the same cases."""
        return self._seen.sum(1) - np.einsum("rtt->r", self.counts), self._seen @ self._missed

    @cached_property
    def _usual_rate(self) -> float:
        return max(float(np.average(self._missed, weights=self._seen.sum(0) + 1)), 1e-9)

    def _odds(self, errors: np.ndarray, expected: np.ndarray, leeway: np.ndarray) -> np.ndarray:
        """Of an error, over the pooled odds. Where there is leeway, raters share the blame."""
        usual = self._usual_rate
        prior = RATER_ERRORS + usual * leeway
        rate = np.minimum(usual * (errors + prior) / (expected + prior), 0.95)
        return rate * (1 - usual) / (usual * (1 - rate))

    @cached_property
    def confusion(self) -> np.ndarray:
        """A few readings show how often a rater errs, and it takes many to show how."""
        odds, right = (
            self._odds(*self._errors, self.leeway)[:, None, None],
            np.eye(len(self.pooled), dtype=bool),
        )
        start = normalised(self.pooled * np.where(right, 1, odds))
        return normalised(self.counts + self._weight[:, None, None] * start)

    def held_out(self, readings: Readings, counted: np.ndarray) -> np.ndarray:
        """Each reading's chance (entry, truth) by habits without what it `counted` toward them.

        Otherwise the readings of a rater who has few would vouch for themselves. The arrays within
        are (truth, entry).
        """
        says, (errors, expected), grades = np.empty(counted.shape), self._errors, readings.grades
        counts, seen = (
            self.counts.transpose(1, 0, 2).reshape(grades, -1),
            self._seen.T + self._weight,
        )
        has_own = self._seen.sum(1) > 0
        for rows in blocks(len(says), grades, 1 << 15):
            rater, grade = readings.rater[rows], readings.grade[rows]
            own, right = (
                np.ascontiguousarray(counted[rows].T) * has_own[rater],
                (grade, np.arange(len(grade))),
            )
            odds = self._odds(
                errors[rater] - own.sum(0) + own[right],
                expected[rater] - self._missed @ own,
                self.leeway[rater],
            )
            start = (
                self.pooled.take(grade, 1)
                * (odds * self._weight[rater])
                / (1 + (odds - 1) * self._missed[:, None])
            )
            start[right] /= odds
            said = np.maximum(counts.take(rater * grades + grade, 1) - own, 0) + start
            says[rows] = (said / (seen.take(rater, 1) - own)).T
        return says

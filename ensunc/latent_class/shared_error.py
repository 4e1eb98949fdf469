"""Errors that a case's raters share. Each case has a decoy grade, which any reading may follow."""

from typing import NamedTuple

import numpy as np

from ensunc.latent_class.readings import Readings

# The share of decoys that follow a model's prediction, where there is one.
_AS_PREDICTED = 0.7


class Evidence(NamedTuple):
    """`logs` (case, truth) is the log likelihood of a case's readings.

    `own` (entry, truth) is the chance that a reading came from its rater's habits, not the decoy.
    Without a lure it is None.
    """

    logs: np.ndarray
    own: np.ndarray | None

    def counted(self, readings: Readings, posterior: np.ndarray) -> np.ndarray:
        """What each reading (entry, truth) adds to its rater's habits."""
        of_case = np.ascontiguousarray(posterior).take(readings.case, axis=0)
        return of_case if self.own is None else of_case * self.own

    def by_habit(self, readings: Readings, posterior: np.ndarray) -> np.ndarray:
        """The sums of `counted` (rater and grade, truth)."""
        if self.own is None:
            return readings.tally.T @ posterior
        return readings.of_habit @ self.counted(readings, posterior)


def evidence_of(
    readings: Readings, confusion: np.ndarray, pooled: np.ndarray, lure: float
) -> Evidence:
    if lure:
        says = confusion.transpose(0, 2, 1).reshape(-1, readings.grades)
        return weigh(
            readings, says.take(readings.rater * readings.grades + readings.grade, 0), pooled, lure
        )
    logs = np.log(confusion).transpose(0, 2, 1).reshape(-1, readings.grades)
    return Evidence(readings.tally @ logs, None)


def weigh(readings: Readings, says: np.ndarray, pooled: np.ndarray, lure: float) -> Evidence:
    """`says` (entry, truth) is a reading's chance by its rater's habits, `lure` by a decoy.

    The decoy is drawn like a reading: as the model predicts, or by the pooled habits. Only one
    that someone gave as their grade changes the likelihood, so the sum over decoys is short.
    """
    logs = readings.of_case @ np.log(says) + np.log1p(-lure) * readings.per_case[:, None]
    if not lure:
        return Evidence(logs, None)
    cells = readings.cells
    chance, predicted = pooled.T[cells.grade], readings.opinion[cells.case, cells.grade, None]
    chance = chance + _AS_PREDICTED * np.nan_to_num(predicted - chance)
    odds = lure / ((1 - lure) * says)
    boost = cells.of_cell @ np.log1p(odds)
    top = np.maximum.reduceat(boost, cells.starts)
    followed = chance * np.exp(boost - top[cells.place])
    unseen = np.maximum(1 - np.add.reduceat(chance, cells.starts), 0)
    total = np.add.reduceat(followed, cells.starts) + unseen * np.exp(-top) + 1e-300
    logs[cells.case[cells.starts]] += top + np.log(total)
    is_decoy = followed / total[cells.place]
    return Evidence(logs, 1 - is_decoy[cells.of_entry] * odds / (1 + odds))

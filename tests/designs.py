"""Random designs of a reading study, and simulated tables from them whose true grades are known."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri, softmax

import ensunc

CHOICES = {
    "cases": [200, 600, 2000],
    "grades": [2, 2, 2, 3, 4, 6],
    "prevalence": [0.02, 0.1, 0.3, 0.5],
    "protocol": ["fixed", "fixed", "some", "few", "rereads", "tie-break", "recall"],
    "readings": [1, 2, 3, 4, 5],
    "raters": [None, None, 5, 12, 60],
    "accuracy": [0.7, 0.85, 0.95],
    "errors": ["equal", "unequal", "biased", "misses", "shared", "threshold"],
    "signal": [None, 0, 0.75, 1.5, 3],
    "calibration": ["right", "sharp", "flat", "shifted"],
}


@dataclass(frozen=True)
class Design:
    """`prevalence` is the share of cases above the lowest grade.

    Without a number of `raters`, the same person gives every first reading, and so on.
    `signal` is the model's strength: None for no model, 0 for a useless one, and 0.75, 1.5 and 3
    for AUCs of about 0.7, 0.86 and 0.98.
    """

    cases: int = 2000
    grades: int = 2
    prevalence: float = 0.3
    protocol: str = "fixed"
    readings: int = 3
    raters: int | None = 5
    accuracy: float = 0.85
    errors: str = "equal"
    signal: float | None = None
    calibration: str = "right"

    @classmethod
    def random(cls, seed):
        rng = np.random.default_rng([seed, 1])
        return cls(**{name: each[rng.integers(len(each))] for name, each in CHOICES.items()})

    @property
    def shares(self):
        higher = 0.6 ** np.arange(self.grades - 1)
        return np.append(1 - self.prevalence, self.prevalence * higher / higher.sum())

    def draw(self, seed):
        rng = np.random.default_rng(seed)
        severity = rng.normal(size=self.cases)
        cuts = ndtri(self.shares.cumsum()[:-1])
        truth = np.digitize(severity, cuts)
        rater = np.tile(np.arange(5), (self.cases, 1))
        if self.raters:
            rater = rng.random((self.cases, self.raters)).argsort(1)[:, :5]
        if self.protocol == "rereads":
            rater[:, 1::2] = rater[:, 0:4:2]
        grade = self._read(severity, cuts, rater, rng)
        if self.protocol == "rereads":  # Half of the time, a rater repeats any mistake.
            repeats = rng.random((self.cases, 2)) < 0.5
            grade[:, 1::2] = np.where(repeats, grade[:, 0:4:2], grade[:, 1::2])
        case, turn = np.nonzero(np.arange(5) < self._readings_of(grade, rng)[:, None])
        table = pd.DataFrame(
            {"case": case, "rater": rater[case, turn], "grade": grade[case, turn], "turn": turn}
        )
        return Drawn(self, table, truth, self._predict(severity, cuts, rng))

    def _read(self, severity, cuts, rater, rng):
        """The grades (case, turn) that these raters would give."""
        truth, size, raters = np.digitize(severity, cuts), self.grades, self.raters or 5
        if self.errors == "threshold":
            lean = 0.15 * rng.normal(size=raters)
            noise = 3.5 * (1 - self.accuracy) * rng.normal(size=rater.shape)
            return np.digitize(severity[:, None] + lean[rater] + noise, cuts)
        error_rate = np.full((raters, size), 1 - self.accuracy)
        if self.errors == "unequal":
            error_rate *= rng.uniform(0.3, 1.5, (raters, 1))
        if self.errors == "biased":
            error_rate *= rng.uniform(0.2, 1.5, (raters, size))
        if self.errors == "misses":
            error_rate *= np.where(np.arange(size) == 0, 0.15, 1.5)
        is_wrong = rng.random(rater.shape) < error_rate[rater, truth[:, None]]
        grade = (truth[:, None] + is_wrong * rng.integers(1, size, rater.shape)) % size
        if self.errors == "shared":
            misleads = rng.random(self.cases) < 1.5 * (1 - self.accuracy)
            shared = (truth + misleads * rng.integers(1, size, self.cases)) % size
            grade = np.where(rng.random(rater.shape) < 0.4, shared[:, None], grade)
        return grade

    def _readings_of(self, grade, rng):
        more = max(self.readings, 2)
        return {
            "fixed": np.full(self.cases, self.readings),
            "some": np.where(rng.random(self.cases) < 0.25, more, 1),
            "few": np.where(np.arange(self.cases) < 8 * more, more, 1),
            "rereads": np.where(rng.random(self.cases) < 0.4, more, 1),
            "tie-break": np.where(grade[:, 0] == grade[:, 1], 2, 3),
            "recall": np.where(grade[:, 0] > 0, more, 1),
        }[self.protocol]

    def _predict(self, severity, cuts, rng):
        if self.signal is None:
            return None
        if self.errors == "threshold":
            spread = 1 / np.hypot(1, 0.6 * self.signal)
            seen = 0.6 * self.signal * severity + rng.normal(size=self.cases)
            below = ndtr((cuts - (0.6 * self.signal * spread**2 * seen)[:, None]) / spread)
            logits = np.log(np.diff(below, prepend=0, append=1) + 1e-6)
        else:
            strength = self.signal / np.sqrt(2)
            is_true = np.eye(self.grades)[np.digitize(severity, cuts)]
            seen = strength * is_true + rng.normal(size=is_true.shape)
            logits = strength * seen + np.log(self.shares)
        if self.signal == 0:
            logits = logits + rng.normal(size=logits.shape)
        logits = logits * {"sharp": 3, "flat": 0.3}.get(self.calibration, 1)
        logits[:, 1:] += 2 * (self.calibration == "shifted")
        return softmax(logits, axis=1)


@dataclass(frozen=True)
class Drawn:
    design: Design
    table: pd.DataFrame
    truth: np.ndarray
    predicted: np.ndarray | None

    def grades(self, reference=False, order=None):
        table = self.table if order else self.table.drop(columns="turn")
        if reference:
            table = table.assign(adjudicated=self.truth[table["case"]])
        return ensunc.read_grades(table, classes=list(range(self.design.grades)), order=order)

    @property
    def ds(self):
        if self.predicted is None:
            return None
        cases, classes = map(range, self.predicted.shape)
        return ensunc.from_arrays(self.predicted[None], cases=cases, classes=classes)

    @property
    def leading(self):
        votes = np.zeros((self.design.cases, self.design.grades))
        np.add.at(votes, (self.table["case"], self.table["grade"]), 1)
        return votes == votes.max(1, keepdims=True)

    @property
    def majority_errors(self):
        """Each case's chance of a wrong majority, if ties are broken at random."""
        return 1 - self.leading[np.arange(self.design.cases), self.truth] / self.leading.sum(1)

    def excess_over_majority(self, labels, with_ties=False):
        """How many more labels are wrong, in standard errors of the majority's own error rate."""
        counted = with_ties | (self.leading.sum(1) == 1)
        ours, majority = self.errors(labels)[counted], self.majority_errors[counted]
        return (ours.sum() - majority.sum()) / np.sqrt(len(majority) * majority.var() + 1)

    def errors(self, labels):
        return (np.asarray(labels).astype(int) != self.truth).astype(float)

"""Each case's true grade and its raters' habits, by expectation-maximisation."""

from dataclasses import dataclass, replace

import numpy as np

from ensunc.truth.decoys import Evidence, evidence_of, weigh
from ensunc.truth.habits import Habits, assumed_accuracy, plain_confusion
from ensunc.truth.prior import Link, Prior, from_logs
from ensunc.truth.readings import Readings

FEWEST_READ_TWICE = 10
_MOST_STEPS, _TRIAL_STEPS = 200, 12
# Of the mean change in a case's posterior.
_TOLERANCE = 1e-4
_HELD_OUT_STEPS = 2
# Past a half, a decoy would be the true grade by another name.
_FIRST_LURE, _MOST_LURE = 0.25, 0.4
# Decoys are kept if they raise the log likelihood this much, in a trial on at most so many cases.
_LURE_GAIN, _TRIAL_CASES = 4.0, 20_000


@dataclass(frozen=True)
class Truth:
    """`lure` is the chance that a reading follows its case's decoy. The `rival` fit lost."""

    posterior: np.ndarray
    log_prior: np.ndarray
    habits: Habits
    link: Link
    lure: float
    likelihood: float
    assumed: bool = False
    rival: "Truth | None" = None

    def confusion(self, raters: np.ndarray | int = -1) -> np.ndarray:
        """With decoys, which on average are like pooled readings. By default the pooled matrix."""
        return (1 - self.lure) * self.habits.confusion[raters] + self.lure * self.habits.pooled


def fit_truth(readings: Readings, start: Truth | None = None) -> Truth:
    """A `start` is the result for much the same readings."""
    if np.count_nonzero(readings.per_case > 1) < FEWEST_READ_TWICE:
        return replace(_fit(readings, None, 0, learn=False), assumed=True)
    plain_start = lured_start = None
    if start and start.rival:
        plain_start, lured_start = (start.rival, start) if start.lure else (start, start.rival)
    elif start and not start.assumed:
        plain_start = start
    plain = _fit(readings, plain_start, 0)
    if not _may_have_decoys(readings):
        return plain
    lure = lured_start.lure if lured_start else _FIRST_LURE
    lured = _fit(readings, lured_start or plain, lure, _TRIAL_STEPS)
    if lured.likelihood > plain.likelihood + _LURE_GAIN:
        return replace(refit(readings, lured), rival=plain)
    return replace(plain, rival=lured)


def refit(readings: Readings, start: Truth) -> Truth:
    """With or without decoys, as `start` is."""
    return _fit(readings, start, start.lure)


def _may_have_decoys(readings: Readings) -> bool:
    shared = np.flatnonzero(readings.per_case > 1)
    if len(shared) <= _TRIAL_CASES:
        return True
    tried = np.zeros(readings.cases, dtype=bool)
    tried[np.random.default_rng(0).choice(shared, _TRIAL_CASES, replace=False)] = True
    return bool(fit_truth(readings.of_cases(tried)).lure)


def _fit(
    readings: Readings,
    start: Truth | None,
    lure: float,
    steps: int = _MOST_STEPS,
    learn: bool = True,
) -> Truth:
    prior = Prior(readings, start.link if start else None)
    habits = start.habits if start else _assumed_habits(readings)

    def step() -> tuple[Evidence, np.ndarray]:
        evidence = evidence_of(readings, habits.confusion, habits.pooled, lure)
        return evidence, from_logs(evidence.logs + prior.logs)

    evidence, posterior = step()
    # With assumed habits, the grades' shares could overturn a case's only reading.
    for _ in range(steps if learn or readings.has_opinion.any() else 0):
        prior.learn(posterior, with_shares=learn)
        if learn:
            sums = evidence.by_habit(readings, posterior)
            habits = Habits.learnt(readings, sums)
            if lure:
                lure = float(np.clip(1 - sums.sum() / readings.count.sum(), 1e-3, _MOST_LURE))
        before, (evidence, posterior) = posterior, step()
        if np.abs(posterior - before).sum() < _TOLERANCE * readings.cases:
            break
    # For any grade, a case's likelihood is the joint probability over the posterior.
    best = np.arange(readings.cases), posterior.argmax(1)
    likelihood = np.sum(evidence.logs[best] + prior.logs[best] - np.log(posterior[best]))
    for _ in range(_HELD_OUT_STEPS if learn and len(readings.names) else 0):
        counted = evidence.counted(readings, posterior)
        habits = Habits.learnt(readings, readings.of_habit @ counted)
        evidence = weigh(readings, habits.held_out(readings, counted), habits.pooled, lure)
        posterior = from_logs(evidence.logs + prior.logs)
    return Truth(posterior, prior.logs, habits, prior.link, lure, float(likelihood))


def _assumed_habits(readings: Readings) -> Habits:
    pooled = plain_confusion(assumed_accuracy(readings), readings.grades, readings.values)
    return Habits(np.zeros((readings.raters, *pooled.shape)), pooled)

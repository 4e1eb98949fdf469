"""Each case's true grade and its raters' habits, by expectation-maximisation."""

from dataclasses import dataclass, replace

import numpy as np

from ensunc.latent_class import continuum as degrees
from ensunc.latent_class.confusion import ConfusionMatrices, assumed_accuracy, plain_confusion
from ensunc.latent_class.prior import Link, Prior, from_logs
from ensunc.latent_class.readings import Readings
from ensunc.latent_class.shared_error import Evidence, evidence_of, weigh

FEWEST_READ_TWICE = 10
# A trial of decoys is short, and so is a fit that goes on from one of much the same readings.
_MOST_STEPS, _SHORT_STEPS = 200, 12
# Of the mean change in a case's posterior.
_TOLERANCE = 1e-4
# Raters with fewer readings than this take a second step with each reading held out.
_MANY_READINGS = 50
# Past a half, a decoy would be the true grade by another name.
_FIRST_LURE, _MOST_LURE = 0.25, 0.4
# Decoys are kept if they raise the log likelihood this much.
_LURE_GAIN = 4.0
_MOST_UNSAMPLED, _TRIAL_CASES = 200_000, 5000


@dataclass(frozen=True)
class LatentClassModel:
    """`lure` is the chance that a reading follows its case's decoy.

    `held` says that the grades were held to their shares. `trials` are the fits without and with
    decoys, for a later fit to start from.
    """

    posterior: np.ndarray
    log_prior: np.ndarray
    habits: ConfusionMatrices
    link: Link
    lure: float
    likelihood: float
    held: bool = False
    assumed: bool = False
    trials: tuple["LatentClassModel | None", "LatentClassModel | None"] = (None, None)

    def confusion(self, raters: np.ndarray | int = -1) -> np.ndarray:
        """With decoys, which on average are like pooled readings. By default the pooled matrix."""
        return (1 - self.lure) * self.habits.confusion[raters] + self.lure * self.habits.pooled


def fit_latent_classes(
    readings: Readings, start: LatentClassModel | None = None
) -> LatentClassModel:
    """A `start` is the result for much the same readings."""
    if np.count_nonzero(readings.per_case > 1) < FEWEST_READ_TWICE:
        return replace(_fit(readings, None, 0, learn=False), assumed=True)
    plain_start, lured_start = start.trials if start else (None, None)
    best = plain = _fit(readings, plain_start, 0, _SHORT_STEPS if plain_start else _MOST_STEPS)
    lured = None
    if _may_have_decoys(readings):
        lure = lured_start.lure if lured_start else _FIRST_LURE
        lured = _fit(readings, lured_start or plain, lure, _SHORT_STEPS)
        if lured.likelihood > plain.likelihood + _LURE_GAIN:
            best = lured = lured if lured_start else refit(readings, lured)
    if readings.grades == 2 and _needs_holding(readings, plain, best):
        best = _fit(readings, best, best.lure, held=True)
    return replace(best, trials=(plain, lured))


def _needs_holding(readings: Readings, plain: LatentClassModel, best: LatentClassModel) -> bool:
    if not degrees.is_overcalled(readings, best.posterior):
        return False
    return bool(best.lure) or degrees.is_matter_of_degree(
        readings, plain.posterior, plain.habits.confusion
    )


def refit(readings: Readings, start: LatentClassModel) -> LatentClassModel:
    """The same kind of fit as `start`."""
    return _fit(readings, start, start.lure, held=start.held)


def _may_have_decoys(readings: Readings) -> bool:
    """A large table is first tried on a sample, in which cases with an opinion come first."""
    if readings.count.sum() <= _MOST_UNSAMPLED:
        return True
    luck = np.random.default_rng(0).random(readings.cases)
    telling = luck + readings.has_opinion + 2 * (readings.per_case > 1)
    sample = readings.of_cases(telling >= np.sort(telling)[-_TRIAL_CASES:][0])
    plain = _fit(sample, None, 0)
    return _fit(sample, plain, _FIRST_LURE, _SHORT_STEPS).likelihood > plain.likelihood


def _fit(
    readings: Readings,
    start: LatentClassModel | None,
    lure: float,
    steps: int = _MOST_STEPS,
    learn: bool = True,
    held: bool = False,
) -> LatentClassModel:
    prior = Prior(readings, start.link if start else None)
    habits = start.habits if start else _assumed_habits(readings)

    def log_prior(evidence: Evidence) -> np.ndarray:
        shift = degrees.held_to_share(evidence.logs + prior.logs, readings) if held else 0
        return prior.logs + shift

    def step() -> tuple[Evidence, np.ndarray]:
        evidence = evidence_of(readings, habits.confusion, habits.pooled, lure)
        return evidence, from_logs(evidence.logs + log_prior(evidence))

    evidence, posterior = step()
    # With assumed habits, the grades' shares could overturn a case's only reading.
    for _ in range(steps if learn or readings.has_opinion.any() else 0):
        prior.learn(posterior, with_shares=learn)
        if learn:
            sums = evidence.by_habit(readings, posterior)
            habits = ConfusionMatrices.learnt(readings, sums)
            if lure:
                lure = float(np.clip(1 - sums.sum() / readings.count.sum(), 1e-3, _MOST_LURE))
        before, (evidence, posterior) = posterior, step()
        if np.abs(posterior - before).sum() < _TOLERANCE * readings.cases:
            break
    # For any grade, a case's likelihood is the joint probability over the posterior.
    best = np.arange(readings.cases), posterior.argmax(1)
    likelihood = np.sum(evidence.logs[best] + prior.logs[best] - np.log(posterior[best]))
    sparse = len(readings.case) < _MANY_READINGS * len(readings.names)
    held_out_steps = 2 if sparse else 1
    for _ in range(held_out_steps if learn and len(readings.names) else 0):
        counted = evidence.counted(readings, posterior)
        habits = ConfusionMatrices.learnt(readings, readings.of_habit @ counted)
        evidence = weigh(readings, habits.held_out(readings, counted), habits.pooled, lure)
        posterior = from_logs(evidence.logs + log_prior(evidence))
    return LatentClassModel(
        posterior, log_prior(evidence), habits, prior.link, lure, float(likelihood), held
    )


def _assumed_habits(readings: Readings) -> ConfusionMatrices:
    pooled = plain_confusion(assumed_accuracy(readings), readings.grades, readings.values)
    return ConfusionMatrices(
        np.zeros((readings.raters, *pooled.shape)), pooled, np.zeros(readings.raters)
    )

"""Fit true grades and raters' confusion matrices by expectation-maximisation.

The model is fitted with independent errors and with shared errors (see `shared_error.py`), and the
second fit is kept only if it is clearly better.
"""

from dataclasses import dataclass, replace

import numpy as np

from ensunc.latent_class import continuum
from ensunc.latent_class.confusion import ConfusionMatrices, assumed_accuracy, default_confusion
from ensunc.latent_class.prior import Link, Prior, softmax_by_case
from ensunc.latent_class.readings import Readings
from ensunc.latent_class.shared_error import Evidence, combine_readings, compute_evidence

FEWEST_READ_TWICE = 10
# A trial of shared errors, or a warm start from similar readings, takes only the short steps.
_MAX_STEPS, _SHORT_STEPS = 200, 12
# A fit has converged when the mean change in a case's posterior is below this.
_TOLERANCE = 1e-4
# If raters have fewer readings than this on average, the leave-one-out step is taken twice.
_MANY_READINGS = 50
# A shared error rate above a half would make the shared grade the true grade by another name.
_INITIAL_SHARED_ERROR, _MAX_SHARED_ERROR = 0.25, 0.4
# Shared errors are kept if they raise the log likelihood this much.
_MIN_LIKELIHOOD_GAIN = 4.0
# With more readings than the first number, shared errors are first tried on a sample of cases.
_MAX_UNSAMPLED_READINGS, _SAMPLE_CASES = 200_000, 5000


@dataclass(frozen=True)
class LatentClassModel:
    """A fitted model. `posterior` and `log_prior` are (case, grade).

    `shared_error` is the chance that a reading copies its case's shared grade. `assumed` says that
    the confusion matrices could not be estimated, and `fixed_prevalence` is explained in
    `continuum.py`. `candidates` are the fits without and with shared errors, for a warm start.
    """

    posterior: np.ndarray
    log_prior: np.ndarray
    matrices: ConfusionMatrices
    link: Link
    shared_error: float
    log_likelihood: float
    fixed_prevalence: bool = False
    assumed: bool = False
    candidates: tuple["LatentClassModel | None", "LatentClassModel | None"] = (None, None)

    def confusion(self, raters: np.ndarray | int = -1) -> np.ndarray:
        """These raters' matrices, by default the pooled one, with shared errors included."""
        independent = self.matrices.confusion[raters]
        return (1 - self.shared_error) * independent + self.shared_error * self.matrices.pooled


def fit_latent_classes(
    readings: Readings, start: LatentClassModel | None = None
) -> LatentClassModel:
    """Fit the model. A fit to similar readings can be given as a warm `start`."""
    if np.count_nonzero(readings.per_case > 1) < FEWEST_READ_TWICE:
        return replace(_fit(readings, None, 0, estimate_matrices=False), assumed=True)
    independent_start, correlated_start = start.candidates if start else (None, None)
    steps = _SHORT_STEPS if independent_start else _MAX_STEPS
    independent = _fit(readings, independent_start, 0, steps)
    best = independent
    correlated = None
    if _may_have_shared_errors(readings):
        shared_error = correlated_start.shared_error if correlated_start else _INITIAL_SHARED_ERROR
        correlated = _fit(readings, correlated_start or independent, shared_error, _SHORT_STEPS)
        if correlated.log_likelihood > independent.log_likelihood + _MIN_LIKELIHOOD_GAIN:
            if not correlated_start:
                correlated = refit(readings, correlated)
            best = correlated
    if readings.grades == 2 and _should_fix_prevalence(readings, independent, best):
        best = _fit(readings, best, best.shared_error, fixed_prevalence=True)
    return replace(best, candidates=(independent, correlated))


def _should_fix_prevalence(
    readings: Readings, independent: LatentClassModel, best: LatentClassModel
) -> bool:
    if not continuum.overestimates_prevalence(readings, best.posterior):
        return False
    if best.shared_error:
        return True
    return continuum.is_continuum(readings, independent.posterior, independent.matrices.confusion)


def refit(readings: Readings, start: LatentClassModel) -> LatentClassModel:
    """Fit the same variant of the model as `start`, beginning from it."""
    return _fit(readings, start, start.shared_error, fixed_prevalence=start.fixed_prevalence)


def _may_have_shared_errors(readings: Readings) -> bool:
    """A large table is first tried on a sample, in which informative cases come first."""
    if readings.count.sum() <= _MAX_UNSAMPLED_READINGS:
        return True
    tie_break = np.random.default_rng(0).random(readings.cases)
    priority = tie_break + readings.has_prediction + 2 * (readings.per_case > 1)
    sample = readings.of_cases(priority >= np.sort(priority)[-_SAMPLE_CASES:][0])
    independent = _fit(sample, None, 0)
    correlated = _fit(sample, independent, _INITIAL_SHARED_ERROR, _SHORT_STEPS)
    return correlated.log_likelihood > independent.log_likelihood


def _fit(
    readings: Readings,
    start: LatentClassModel | None,
    shared_error: float,
    steps: int = _MAX_STEPS,
    estimate_matrices: bool = True,
    fixed_prevalence: bool = False,
) -> LatentClassModel:
    prior = Prior(readings, start.link if start else None)
    matrices = start.matrices if start else _assumed_matrices(readings)

    def log_prior(evidence: Evidence) -> np.ndarray:
        if not fixed_prevalence:
            return prior.logs
        return prior.logs + continuum.prevalence_shift(evidence.logs + prior.logs, readings)

    def e_step() -> tuple[Evidence, np.ndarray]:
        evidence = compute_evidence(readings, matrices.confusion, matrices.pooled, shared_error)
        return evidence, softmax_by_case(evidence.logs + log_prior(evidence))

    evidence, posterior = e_step()
    # With assumed matrices, the grades' shares could overturn a case's only reading.
    if not estimate_matrices and not readings.has_prediction.any():
        steps = 0
    for _ in range(steps):
        prior.update(posterior, with_shares=estimate_matrices)
        if estimate_matrices:
            sums = evidence.expected_counts(readings, posterior)
            matrices = ConfusionMatrices.estimate(readings, sums)
            if shared_error:
                share_copied = 1 - sums.sum() / readings.count.sum()
                shared_error = float(np.clip(share_copied, 1e-3, _MAX_SHARED_ERROR))
        previous = posterior
        evidence, posterior = e_step()
        if np.abs(posterior - previous).sum() < _TOLERANCE * readings.cases:
            break
    # For any grade, a case's likelihood is the joint probability over the posterior.
    best = np.arange(readings.cases), posterior.argmax(1)
    log_likelihood = np.sum(evidence.logs[best] + prior.logs[best] - np.log(posterior[best]))
    for _ in range(_leave_one_out_steps(readings) if estimate_matrices else 0):
        contributions = evidence.contributions(readings, posterior)
        matrices = ConfusionMatrices.estimate(readings, readings.sum_by_rater_grade @ contributions)
        evidence = combine_readings(
            readings, matrices.leave_one_out(readings, contributions), matrices.pooled, shared_error
        )
        posterior = softmax_by_case(evidence.logs + log_prior(evidence))
    return LatentClassModel(
        posterior,
        log_prior(evidence),
        matrices,
        prior.link,
        shared_error,
        float(log_likelihood),
        fixed_prevalence,
    )


def _leave_one_out_steps(readings: Readings) -> int:
    if not len(readings.names):
        return 0
    return 2 if len(readings.case) < _MANY_READINGS * len(readings.names) else 1


def _assumed_matrices(readings: Readings) -> ConfusionMatrices:
    pooled = default_confusion(assumed_accuracy(readings), readings.grades, readings.values)
    return ConfusionMatrices(
        np.zeros((readings.raters, *pooled.shape)), pooled, np.zeros(readings.raters)
    )

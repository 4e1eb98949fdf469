"""Handle two grades that are a threshold on a continuum, such as a finding's severity.

Two latent classes then fit best as "plainly absent" and "anything else", which makes the finding
far more common than any rater calls it. The remedy is to fix its prevalence at its share of the
readings.
"""

import numpy as np

from ensunc.latent_class.readings import Readings

# The critical value of the score test, in standard errors.
_CRITICAL_Z = 2.0


def is_continuum(readings: Readings, posterior: np.ndarray, confusion: np.ndarray) -> bool:
    """A score test of whether predictions still explain readings, given the true grade."""
    predicted = readings.only(readings.has_prediction[readings.case])
    if not len(predicted.case):
        return False
    p = predicted.probability[predicted.case]
    case_posterior = posterior[predicted.case]
    odds = np.log(p[:, 1:] + 1e-6) - np.log(p[:, :1] + 1e-6)
    centred_odds = odds - (case_posterior * odds).sum(0) / (case_posterior.sum(0) + 1e-9)
    residual = predicted.grade[:, None] - confusion[predicted.rater, :, 1]
    by_case = predicted.of_case @ (case_posterior * centred_odds * residual).sum(1)
    return bool(by_case.sum() > _CRITICAL_Z * np.sqrt(by_case @ by_case))


def observed_prevalence(readings: Readings) -> float:
    """The second grade's share of the readings, with each case weighing the same."""
    read = readings.per_case > 0
    return float(np.mean(readings.votes[read, 1] / readings.per_case[read]))


def overestimates_prevalence(readings: Readings, posterior: np.ndarray) -> bool:
    """Whether the rarer grade is commoner among the true grades than among the readings."""
    prevalence = observed_prevalence(readings)
    return bool((posterior[readings.per_case > 0, 1].mean() - prevalence) * (0.5 - prevalence) > 0)


def prevalence_shift(logs: np.ndarray, readings: Readings) -> np.ndarray:
    """The shift of log probabilities (case, grade) that gives the observed prevalence."""
    from scipy.optimize import brentq
    from scipy.special import expit

    odds = (logs[:, 1] - logs[:, 0])[readings.per_case > 0]
    prevalence = observed_prevalence(readings)
    bound = np.abs(odds).max() + 40
    shift = brentq(lambda x: expit(odds + x).mean() - prevalence, -bound, bound, xtol=1e-4)
    return np.array([0, shift])

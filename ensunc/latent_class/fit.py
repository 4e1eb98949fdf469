"""Fit true grades and raters' confusion matrices by expectation-maximisation."""

from dataclasses import dataclass, replace

import numpy as np

from ensunc.latent_class import diagnostics, safeguards, shares
from ensunc.latent_class.confusion import ConfusionMatrices, assumed_accuracy, default_confusion
from ensunc.latent_class.prior import Link, Prior, softmax_by_case
from ensunc.latent_class.readings import Readings
from ensunc.latent_class.rereads import weigh_rereads

# A warm start from similar readings takes fewer steps.
_MAX_STEPS, _WARM_STEPS = 200, 12
# A fit has converged when the mean change in a case's posterior is below this.
_TOLERANCE = 1e-4
# If raters have fewer readings than this on average, the leave-one-out step is taken twice.
_MANY_READINGS = 50
_INITIAL_ACCURACY = 0.8


@dataclass(frozen=True)
class LatentClassModel:
    """A fitted model. `posterior`, `log_likelihood` and `log_prior` are (case, grade).

    `readings` are those of the fit, in which rereads count for less. If the confusion matrices
    could not be estimated, `unlearnable` says why. If the true grades are held to their shares of
    the readings (see `shares.py`), `unconstrained` is the fit without that.
    """

    readings: Readings
    posterior: np.ndarray
    log_likelihood: np.ndarray
    log_prior: np.ndarray
    matrices: ConfusionMatrices
    link: Link
    unlearnable: diagnostics.Unlearnable | None = None
    unconstrained: "LatentClassModel | None" = None
    raters_share_errors: bool = False
    model_shares_errors: bool = False
    # The names of the special rules that acted.
    rules: tuple[str, ...] = ()

    @property
    def total_log_likelihood(self) -> float:
        from scipy.special import logsumexp

        joint = self.readings.given_adjudication(self.log_likelihood + self.log_prior)
        return float(logsumexp(joint, axis=1).sum() - logsumexp(self.log_prior, axis=1).sum())

    @property
    def holds_shares(self) -> bool:
        return self.unconstrained is not None

    def confusion(self, raters: np.ndarray | int = -1) -> np.ndarray:
        """These raters' matrices, or by default the pooled one."""
        return self.matrices.confusion[raters]


def fit_latent_classes(
    given: Readings, start: LatentClassModel | None = None, fewest: int = diagnostics.FEWEST_CHECKED
) -> LatentClassModel:
    """Fit the model. A fit to similar readings can be given as a warm `start`.

    The raters' accuracy is assumed unless at least `fewest` cases were graded by two people.
    """
    readings = weigh_rereads(given)
    if reason := diagnostics.why_unlearnable(readings, fewest):
        model = replace(
            _with_assumed_accuracy(readings, assumed_accuracy(given)), unlearnable=reason
        )
        trust: np.ndarray | float = 0
    else:
        model = _with_estimated_accuracy(readings, None if start and start.unlearnable else start)
        trust = safeguards.trust_in_fit(readings, model.raters_share_errors)
    fitted = model.posterior
    if model.model_shares_errors:
        fitted = safeguards.discount_readings(fitted, model.log_prior, readings)
    posterior = safeguards.defer_to_readings(fitted, readings, trust)
    acted = {
        "assumed accuracy": reason is not None,
        "rereads": given.has_rereads,
        "case mix": reason is None and readings.is_alone.any(),
        "held shares": model.holds_shares,
        "shared errors": model.raters_share_errors,
        "discounted readings": model.model_shares_errors,
        "arbiter": reason is None and safeguards.arbitrated(readings).any(),
        "caution": reason is None and (posterior.argmax(1) != fitted.argmax(1)).any(),
    }
    return replace(model, posterior=posterior, rules=tuple(filter(acted.get, acted)))


def _with_estimated_accuracy(
    readings: Readings, start: LatentClassModel | None
) -> LatentClassModel:
    if start is None:
        model = estimate(readings)
    else:
        model = estimate(readings, start.unconstrained or start, steps=_WARM_STEPS)
    by_raters = diagnostics.raters_share_errors(readings, model.posterior, model.matrices.confusion)
    by_model = diagnostics.model_shares_errors(readings, model.posterior, model.matrices.pooled)
    if shares.inflates_rarer_grades(readings, model.posterior):
        warm = start if start and start.holds_shares else None
        held = estimate(readings, warm, shares.reading_shares(readings))
        if by_raters or by_model or not _fits_better(model, held):
            model = replace(held, unconstrained=model)
    return replace(model, raters_share_errors=by_raters, model_shares_errors=by_model)


def _fits_better(free: LatentClassModel, held: LatentClassModel) -> bool:
    """Whether the data show that the raters do miss the rarer grades."""
    # This is three times the penalty of the Bayesian information criterion for one parameter.
    penalty = 1.5 * np.log(free.readings.checked.sum())
    is_likelier = free.total_log_likelihood > held.total_log_likelihood + penalty
    return is_likelier and not shares.has_lost_a_grade(free.matrices.pooled)


def estimate(
    readings: Readings,
    start: LatentClassModel | None = None,
    held_shares: np.ndarray | None = None,
    steps: int = _MAX_STEPS,
) -> LatentClassModel:
    """Estimate the prior, the confusion matrices and the posterior together.

    With `held_shares`, the posterior's mean over the cases that were read is held to them.
    """
    prior = Prior(readings, start.link if start else None)
    matrices = start.matrices if start else _fixed(readings, _INITIAL_ACCURACY, readings.values)
    shift = np.zeros(readings.grades)

    def infer(likelihood: np.ndarray) -> np.ndarray:
        nonlocal shift
        logs = readings.given_adjudication(likelihood + prior.logs)
        if held_shares is None:
            return softmax_by_case(logs)
        shift = shares.shift_to_shares(logs[readings.per_case > 0], held_shares, shift)
        return softmax_by_case(logs + shift)

    likelihood = log_likelihood(readings, matrices.confusion)
    posterior = infer(likelihood)
    for _ in range(steps):
        prior.update(posterior, with_shares=True)
        sums = readings.counts_by_rater_grade.T @ posterior
        matrices = ConfusionMatrices.estimate(readings, sums)
        likelihood = log_likelihood(readings, matrices.confusion)
        previous, posterior = posterior, infer(likelihood)
        if np.abs(posterior - previous).sum() < _TOLERANCE * readings.cases:
            break
    for _ in range(_leave_one_out_steps(readings)):
        matrices = ConfusionMatrices.estimate(
            readings, readings.counts_by_rater_grade.T @ posterior
        )
        contributions = np.ascontiguousarray(posterior).take(readings.case, axis=0)
        likelihood = readings.of_case @ np.log(matrices.leave_one_out(readings, contributions))
        posterior = infer(likelihood)
    return LatentClassModel(
        readings, posterior, likelihood, prior.logs + shift, matrices, prior.link
    )


def log_likelihood(readings: Readings, confusion: np.ndarray) -> np.ndarray:
    """The log likelihood (case, truth) of each case's readings."""
    logs = np.log(confusion).transpose(0, 2, 1).reshape(-1, readings.grades)
    return readings.counts_by_rater_grade @ logs


def _with_assumed_accuracy(readings: Readings, accuracy: float) -> LatentClassModel:
    """Let all raters count the same, and fit only the link from any predictions."""
    prior, matrices = Prior(readings), _fixed(readings, accuracy, values=None)
    totals = readings.votes.sum(0)
    # The tiny second term gives a tie to the commoner grade.
    likelihood = log_likelihood(readings, matrices.confusion) + 1e-9 * totals / max(totals.sum(), 1)
    posterior = softmax_by_case(readings.given_adjudication(likelihood + prior.logs))
    if readings.has_prediction.any():
        for _ in range(2 * _WARM_STEPS):
            prior.update(posterior, with_shares=False)
            posterior = softmax_by_case(readings.given_adjudication(likelihood + prior.logs))
    return LatentClassModel(readings, posterior, likelihood, prior.logs, matrices, prior.link)


def _leave_one_out_steps(readings: Readings) -> int:
    if not len(readings.names):
        return 0
    return 2 if len(readings.case) < _MANY_READINGS * len(readings.names) else 1


def _fixed(readings: Readings, accuracy: float, values: np.ndarray | None) -> ConfusionMatrices:
    """Give every rater the same matrix."""
    pooled = default_confusion(accuracy, readings.grades, values)
    no_counts = np.zeros((readings.raters, *pooled.shape))
    return ConfusionMatrices(no_counts, pooled, np.zeros(readings.raters))

"""The prior on each case's true grade, and its steps of expectation-maximisation."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ensunc.latent_class.readings import Readings

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# The ridge penalty that pulls the link toward the identity.
_LINK_RIDGE = 2.0
# A rater's case mix is shrunk toward the overall one, with the weight of this many cases.
_CASE_MIX_PSEUDOCOUNT = 20.0
_FIRST_RATER_STEPS = 8
_EPSILON = 1e-6
_IDENTITY = np.array([1.0, 0.0])


def normalised(weights: np.ndarray) -> np.ndarray:
    """Normalise the last axis. A product with ones is far faster than a sum over a short axis."""
    return weights / (weights @ np.ones(weights.shape[-1]))[..., None]


def softmax_by_case(logs: np.ndarray) -> np.ndarray:
    """The softmax of an array (case, grade), computed on its transpose for speed."""
    return _softmax(np.ascontiguousarray(logs.T)).T


def _softmax(logs: np.ndarray) -> np.ndarray:
    """The softmax of an array (grade, case), a layout in which NumPy's inner loops are long."""
    weights = np.exp(logs - logs.max(0))
    weights /= weights.sum(0)
    return weights


class Link(NamedTuple):
    """Maps predicted readings p to true grades: softmax(coefficients . (log p, p) + offset)."""

    coefficients: np.ndarray
    offset: np.ndarray


def _first_raters(readings: Readings) -> "csr_array | None":
    """The chance (case, rater) that each rater read first. It is None if none ever reads alone.

    It follows how often each rater reads first, and how often each grade leads to another reading.
    """
    is_alone = readings.is_alone
    if not is_alone.any():
        return None
    weight = is_alone * readings.count.astype(float)
    followed_up = np.ones(readings.grades)
    for _ in range(_FIRST_RATER_STEPS):
        firsts = np.bincount(readings.rater, weight, readings.raters)
        weight = firsts[readings.rater] * np.where(is_alone, 1, followed_up[readings.grade])
        weight /= np.bincount(readings.case, weight, readings.cases)[readings.case] + 1e-300
        of_grade = np.bincount(readings.grade, weight, readings.grades)
        again = np.bincount(readings.grade, weight * ~is_alone, readings.grades)
        followed_up = (again + _EPSILON) / (of_grade + _EPSILON)
    return readings.case_matrix(weight, readings.rater, readings.raters)


class Prior:
    """The prior is a prediction passed through a `Link`, or else the overall share of each grade.

    Cases with one reading stay in the likelihood, since cases are often read again because of their
    first grade. Their rater may have had a different mix of cases from the others, which would be
    mistaken for that rater's bias. So the prior is adjusted for the first rater's case mix.

    `logs` is the log prior (case, grade). The private arrays are (grade, case).
    """

    def __init__(self, readings: Readings, link: Link | None = None) -> None:
        predicted = readings.has_prediction
        read = readings.per_case > 0
        # The link starts by ignoring the model, or a useless but confident one could define the
        # classes. If no predicted case was read, there is nothing to fit it to.
        coefficients = np.zeros(2) if (read & predicted).any() else _IDENTITY
        self.link = link or Link(coefficients, np.zeros(readings.grades))
        self._predicted = slice(None) if predicted.all() else np.flatnonzero(predicted)
        self._read = read.astype(float)
        self._share_weights = self._read * ~predicted if (read & ~predicted).any() else self._read
        p = readings.probability[predicted].T
        self._features = np.ascontiguousarray([np.log(p + _EPSILON), p])
        self._first_rater = _first_raters(readings)
        self._shares = np.full(readings.grades, 1 / readings.grades)
        self._set(self._before_case_mix())

    def _set(self, values: np.ndarray) -> None:
        self._values, self.logs = values, np.log(values + 1e-300).T

    def _linear_predictor(self, coefficients: np.ndarray) -> np.ndarray:
        return coefficients[0] * self._features[0] + coefficients[1] * self._features[1]

    def _before_case_mix(self) -> np.ndarray:
        prior = self._shares[:, None].repeat(len(self._read), axis=1)
        prior[:, self._predicted] = _softmax(
            self._linear_predictor(self.link.coefficients) + self.link.offset[:, None]
        )
        return prior

    def update(self, posterior: np.ndarray, with_shares: bool) -> None:
        """Take one maximisation step, given the posterior (case, grade)."""
        posterior = posterior.T
        predicted = self._predicted
        if with_shares:
            # Compared with the adjusted prior, so that one rater's mix does not become everyone's.
            observed = posterior @ self._share_weights + 1 / len(self._shares)
            self._shares = normalised(
                self._shares * observed / (self._values @ self._share_weights + self._shares)
            )
        if self._read[predicted].any():
            self.link = self._next_link(
                posterior[:, predicted], self._values[:, predicted], self._read[predicted]
            )
        values = self._before_case_mix()
        if self._first_rater is not None and with_shares:
            overall = _CASE_MIX_PSEUDOCOUNT * normalised(values @ self._read) + _EPSILON
            by_rater = self._first_rater.T
            ratio = (by_rater @ posterior.T + overall) / (by_rater @ values.T + overall)
            values *= 1 + (self._first_rater @ (ratio - 1)).T
            values /= values.sum(0)
        self._set(values)

    def _next_link(self, posterior: np.ndarray, prior: np.ndarray, read: np.ndarray) -> Link:
        """Newton's step for the coefficients, and then half of one for each offset."""
        coefficients, offset = self.link
        weighted = prior * read
        centred = (self._features - (self._features * prior).sum(1, keepdims=True)).reshape(2, -1)
        hessian = (centred * weighted.ravel()) @ centred.T + _LINK_RIDGE * np.eye(2)
        gradient = centred @ (posterior * read).ravel() - _LINK_RIDGE * (coefficients - _IDENTITY)
        step = np.linalg.solve(hessian, gradient)
        step /= max(1, 2 * np.abs(step).max())
        updated = prior * np.exp(self._linear_predictor(step))
        updated /= updated.sum(0)
        offset_gradient = (posterior - updated) @ read - _LINK_RIDGE * offset
        shift = offset_gradient / (2 * (updated * (1 - updated)) @ read + _LINK_RIDGE)
        return Link(coefficients + step, offset + np.clip(shift, -1, 1))

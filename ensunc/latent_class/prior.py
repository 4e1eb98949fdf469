"""The prior on each case's true grade, and its steps of expectation-maximisation."""

from typing import NamedTuple

import numpy as np

from ensunc.latent_class.readings import Readings

# How firmly a link is held to face value, and in how many cases a rater's mix is everyone's.
_LINK_RIDGE = 2.0
_MIX_CASES = 20.0
_SMALLEST = 1e-6
_FACE_VALUE = np.array([1.0, 0.0])


def normalised(weights: np.ndarray) -> np.ndarray:
    """Over the last axis. A product with ones is far faster than a sum over so short an axis."""
    return weights / (weights @ np.ones(weights.shape[-1]))[..., None]


def from_logs(logs: np.ndarray) -> np.ndarray:
    """(case, grade)."""
    return _softmax(np.ascontiguousarray(logs.T)).T


def _softmax(logs: np.ndarray) -> np.ndarray:
    """(grade, case), in which each of NumPy's loops is long."""
    weights = np.exp(logs - logs.max(0))
    weights /= weights.sum(0)
    return weights


class Link(NamedTuple):
    """From what raters will say, p, to the truth: softmax(slopes . (log p, p) + offset)."""

    slopes: np.ndarray
    offset: np.ndarray


class Prior:
    """A model's opinion through a link, or else the grades' shares; tilted by who read alone.

    Lone readings stay in the likelihood, since cases are often read again because of their first
    grade. But their rater may have had other cases than the rest, which the tilt allows for and
    would otherwise pass for a habit. `logs` is (case, grade), and the private arrays the reverse.
    """

    def __init__(self, readings: Readings, link: Link | None = None) -> None:
        self.link = link or Link(_FACE_VALUE, np.zeros(readings.grades))
        voted, read = readings.has_opinion, readings.per_case > 0
        self._voted = slice(None) if voted.all() else np.flatnonzero(voted)
        self._read = read.astype(float)
        self._unvoted = self._read * ~voted if (read & ~voted).any() else self._read
        opinion = readings.opinion[voted].T
        self._features = np.ascontiguousarray([np.log(opinion + _SMALLEST), opinion])
        # Which of a case's raters read first is taken from how often each reads alone.
        alone = readings.by_rater(~readings.shared)
        alone[-1] = 0
        weight = alone[readings.rater].astype(float)
        weight /= np.maximum(np.bincount(readings.case, weight, readings.cases), 1)[readings.case]
        self._first = (
            readings.by_case(weight, readings.rater, readings.raters) if alone.any() else None
        )
        self._shares = np.full(readings.grades, 1 / readings.grades)
        self._set(self._untilted())

    def _set(self, values: np.ndarray) -> None:
        self._values, self.logs = values, np.log(values + 1e-300).T

    def _weighed(self, slopes: np.ndarray) -> np.ndarray:
        return slopes[0] * self._features[0] + slopes[1] * self._features[1]

    def _untilted(self) -> np.ndarray:
        prior = self._shares[:, None].repeat(len(self._read), axis=1)
        prior[:, self._voted] = _softmax(
            self._weighed(self.link.slopes) + self.link.offset[:, None]
        )
        return prior

    def learn(self, posterior: np.ndarray, with_shares: bool) -> None:
        """One step toward the prior that expects this posterior (case, grade)."""
        posterior, voted = posterior.T, self._voted
        if with_shares:
            # Against the tilted prior, so that one rater's mix does not become everyone's.
            seen = posterior @ self._unvoted + 1 / len(self._shares)
            self._shares = normalised(
                self._shares * seen / (self._values @ self._unvoted + self._shares)
            )
        if self._read[voted].any():
            self.link = self._next_link(
                posterior[:, voted], self._values[:, voted], self._read[voted]
            )
        values = self._untilted()
        if self._first is not None and with_shares:
            usual = _MIX_CASES * normalised(values @ self._read) + _SMALLEST
            ratio = (self._first.T @ posterior.T + usual) / (self._first.T @ values.T + usual)
            values *= 1 + (self._first @ (ratio - 1)).T
            values /= values.sum(0)
        self._set(values)

    def _next_link(self, posterior: np.ndarray, prior: np.ndarray, read: np.ndarray) -> Link:
        """Newton's step for the slopes, and then half of one for each offset."""
        slopes, offset = self.link
        weighted = prior * read
        centred = (self._features - (self._features * prior).sum(1, keepdims=True)).reshape(2, -1)
        curvature = (centred * weighted.ravel()) @ centred.T + _LINK_RIDGE * np.eye(2)
        gradient = centred @ (posterior * read).ravel() - _LINK_RIDGE * (slopes - _FACE_VALUE)
        step = np.linalg.solve(curvature, gradient)
        step /= max(1, 2 * np.abs(step).max())
        moved = prior * np.exp(self._weighed(step))
        moved /= moved.sum(0)
        pull = (posterior - moved) @ read - _LINK_RIDGE * offset
        shift = pull / (2 * (moved * (1 - moved)) @ read + _LINK_RIDGE)
        return Link(slopes + step, offset + np.clip(shift, -1, 1))

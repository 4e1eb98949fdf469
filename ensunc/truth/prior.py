"""The prior on each case's true grade, and its steps of expectation-maximisation."""

from typing import NamedTuple

import numpy as np

from ensunc.truth.readings import Readings

# How firmly a link is held to face value, and in how many cases a rater's mix is everyone's.
_LINK_RIDGE = 2.0
_MIX_CASES = 20.0
_SMALLEST = 1e-6
_FACE_VALUE = np.array([1.0, 0.0])


def normalised(weights: np.ndarray) -> np.ndarray:
    """Over the last axis. A product with ones is far faster than a sum over so short an axis."""
    return weights / (weights @ np.ones(weights.shape[-1]))[..., None]


def from_logs(logs: np.ndarray) -> np.ndarray:
    top = np.ascontiguousarray(logs.T).max(0)
    return normalised(np.exp(logs - top[:, None]))


class Link(NamedTuple):
    """From what raters will say, p, to the truth: softmax(slopes . (log p, p) + offset)."""

    slopes: np.ndarray
    offset: np.ndarray


class Prior:
    """A model's opinion through a link, or else the grades' shares; tilted by who read alone.

    Lone readings stay in the likelihood, since cases are often read again because of their first
    grade. But their rater may have had other cases than the rest, which the tilt allows for and
    would otherwise pass for a habit.
    """

    def __init__(self, readings: Readings, link: Link | None = None) -> None:
        self.link = link or Link(_FACE_VALUE, np.zeros(readings.grades))
        self._voted, self._read = readings.has_opinion, readings.per_case > 0
        opinion = readings.opinion[self._voted]
        self._features = np.stack([np.log(opinion + _SMALLEST), opinion])
        # Which of a case's raters read first is taken from how often each reads alone.
        alone = readings.by_rater(~readings.shared)
        alone[-1] = 0
        weight = alone[readings.rater].astype(float)
        weight /= np.maximum(np.bincount(readings.case, weight, readings.cases), 1)[readings.case]
        self._first = (
            readings.by_case(weight, readings.rater, readings.raters) if alone.any() else None
        )
        self._shares = np.full(readings.grades, 1 / readings.grades)
        self._values = self._untilted()
        self.logs = np.log(self._values + 1e-300)

    def _untilted(self) -> np.ndarray:
        prior = np.tile(self._shares, (len(self._voted), 1))
        prior[self._voted] = from_logs(
            np.tensordot(self.link.slopes, self._features, 1) + self.link.offset
        )
        return prior

    def learn(self, posterior: np.ndarray, with_shares: bool) -> None:
        """One step toward the prior that expects this posterior."""
        voted, read = self._voted, self._read
        if with_shares:
            rows = read & ~voted if (read & ~voted).any() else read
            # Against the tilted prior, so that one rater's mix does not become everyone's.
            self._shares = normalised(
                self._shares
                * (rows @ posterior + 1 / len(self._shares))
                / (rows @ self._values + self._shares)
            )
        if (read & voted).any():
            self.link = self._next_link(posterior[voted], self._values[voted], read[voted])
        self._values = self._untilted()
        if self._first is not None and with_shares:
            usual = _MIX_CASES * normalised(read @ self._values) + _SMALLEST
            ratio = (self._first.T @ posterior + usual) / (self._first.T @ self._values + usual)
            self._values = normalised(self._values * (1 + self._first @ (ratio - 1)))
        self.logs = np.log(self._values + 1e-300)

    def _next_link(self, posterior: np.ndarray, prior: np.ndarray, read: np.ndarray) -> Link:
        """Newton's step for the slopes, and then half of one for each offset."""
        slopes, offset = self.link
        weighted, gap = prior * read[:, None], (posterior - prior) * read[:, None]
        means = np.einsum("fcg,cg->fc", self._features, prior)
        centred = (self._features - means[..., None]).reshape(2, -1)
        curvature = (centred * weighted.ravel()) @ centred.T + _LINK_RIDGE * np.eye(2)
        gradient = centred @ gap.ravel() - _LINK_RIDGE * (slopes - _FACE_VALUE)
        step = np.linalg.solve(curvature, gradient)
        step /= max(1, 2 * np.abs(step).max())
        moved = read[:, None] * normalised(prior * np.exp(np.tensordot(step, self._features, 1)))
        pull = read @ posterior - read @ moved - _LINK_RIDGE * offset
        shift = pull / (2 * read @ (moved * (1 - moved)) + _LINK_RIDGE)
        return Link(slopes + step, offset + np.clip(shift, -1, 1))

"""Policies that choose which case is read next, and the rounds in which a replay applies them.

Throughout, `n_read` is the number of readings that each case has had so far.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from ensunc.analysis.rater_model import GradeModel
from ensunc.data.labels import locate_grades
from ensunc.evaluate.reference import ReadingPool
from ensunc.latent_class.fit import LatentClassModel, fit_latent_classes
from ensunc.latent_class.gain import label_gain
from ensunc.latent_class.readings import Readings

# A policy maps `n_read` to each case's priority for another reading. NaN rules a case out.
Policy = Callable[[np.ndarray], np.ndarray]
# A round adds this share of the readings so far, or of the cases if there are more of those.
_ROUND_SHARE = 0.1


def play(pool: ReadingPool, policy: Policy, budgets: Sequence[float]) -> Iterator[np.ndarray]:
    """Yield `n_read` at each of the increasing `budgets`, which are mean readings for each case.

    No case is read again until all have been read once. A policy never sees a future reading.
    """
    available = pool.readings.per_case
    cases = int(pool.judged.sum())
    n_read = np.zeros(len(available), dtype=int)
    for budget in budgets:
        total = int(min(budget * cases, available.sum()) + 1e-9)
        while n_read.sum() < total:
            remaining = total - n_read.sum()
            unread = (n_read == 0) & (available > 0)
            if 0 < unread.sum() <= remaining:
                n_read = n_read + unread
                continue
            priority = policy(n_read)
            readable = unread if unread.any() else n_read < available
            candidates = np.flatnonzero(readable & ~np.isnan(priority))
            if not len(candidates):
                break
            round_size = min(remaining, max(1, round(_ROUND_SHARE * max(cases, n_read.sum()))))
            by_priority = candidates[np.argsort(-priority[candidates], kind="stable")]
            n_read = n_read.copy()  # Callers keep the arrays of earlier rounds.
            n_read[by_priority[:round_size]] += 1
        yield n_read


@dataclass
class Labeller:
    """The model behind `consensus`, fitted to the readings so far and to the training cases'.

    Each fit starts from the previous one.
    """

    pool: ReadingPool
    training: Readings
    _n_read: np.ndarray = field(default_factory=lambda: np.empty(0))
    _model: LatentClassModel | None = None

    def fit(self, n_read: np.ndarray) -> LatentClassModel:
        if self._model is None or not np.array_equal(n_read, self._n_read):
            readings = self.pool.played(n_read).followed_by(self.training)
            self._model = fit_latent_classes(readings, self._model)
            self._n_read = n_read
        return self._model

    def posterior(self, n_read: np.ndarray) -> np.ndarray:
        return self.fit(n_read).posterior[: len(n_read)]

    def by_label(self, n_read: np.ndarray) -> np.ndarray:
        """The policy that prefers the cases whose label would gain most from another reading."""
        return label_gain(self.posterior(n_read), self.fit(n_read).confusion())


def at_random(pool: ReadingPool, seed: int) -> Policy:
    """Go through the cases in one random order, again and again."""
    tie_break = np.random.default_rng([seed, 1]).random(pool.readings.cases)
    return lambda n_read: tie_break - n_read


def double_reading_policy(pool: ReadingPool, seed: int) -> Policy:
    """Read each case twice, and a third time if those two readings differ."""
    random_priority = at_random(pool, seed)

    def priority(n_read: np.ndarray) -> np.ndarray:
        priorities = np.where(n_read < 2, random_priority(n_read), np.nan)
        needs_arbitration = (n_read == 2) & (pool.played(n_read).votes.max(1) == 1)
        priorities[needs_arbitration] = 1.0
        return priorities

    return priority


def disagreement_policy(pool: ReadingPool, model: GradeModel) -> Policy:
    """Prefer the cases whose next rater is most likely to differ from the leading grade."""
    class_order = np.argsort(
        locate_grades(pool.scale, model.ds["class"].values, "the predictions' classes")
    )
    classes = np.arange(len(class_order))
    before_any_reading = model.two_differ()

    def priority(n_read: np.ndarray) -> np.ndarray:
        votes = pool.played(n_read).votes[:, class_order]
        probability = before_any_reading.copy()
        read_cases = np.flatnonzero(n_read)
        for block in model.mixture.blocks(len(read_cases)):
            rows = read_cases[block]
            probability[rows] = model.mixture.next_differs(rows, votes[rows], classes)
        return _per_reading(probability, n_read)

    return priority


def epistemic_policy(model: GradeModel) -> Policy:
    rank = np.argsort(np.argsort(model.uncertainty["epistemic"], kind="stable")) + 1.0
    return lambda n_read: _per_reading(rank, n_read)


def _per_reading(score: np.ndarray, n_read: np.ndarray) -> np.ndarray:
    """These scores hardly fall as a case is read, so undivided a few cases would get them all."""
    return score / np.maximum(n_read, 1)

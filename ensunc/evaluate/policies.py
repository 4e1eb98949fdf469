"""Playing a deck of recorded readings in rounds, under a policy for who is read next."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from ensunc.analysis.rater_model import GradeModel
from ensunc.evaluate.reference import Deck
from ensunc.latent_class.fit import LatentClassModel, fit_latent_classes
from ensunc.latent_class.gain import label_gain
from ensunc.latent_class.readings import Readings

# From how many readings each case has had, its priority for the next. NaN is never.
Policy = Callable[[np.ndarray], np.ndarray]
# A round adds this share of the readings so far, or of the cases if they are more.
_ROUND = 0.1


def play(deck: Deck, policy: Policy, budgets: Sequence[float]) -> Iterator[np.ndarray]:
    """How many readings each case has had at each budget, which are rising readings a case.

    No case is read again until all have been read. A policy never sees a reading that is to come.
    """
    available, cases = deck.readings.per_case, int(deck.judged.sum())
    taken = np.zeros(len(available), dtype=int)
    for budget in budgets:
        while (left := int(min(budget * cases, available.sum()) + 1e-9) - taken.sum()) > 0:
            unread = (taken == 0) & (available > 0)
            if 0 < unread.sum() <= left:
                taken = taken + unread
                continue
            priority = policy(taken)
            able = np.flatnonzero(
                (unread if unread.any() else taken < available) & ~np.isnan(priority)
            )
            if not len(able):
                break
            size = min(left, max(1, round(_ROUND * max(cases, taken.sum()))))
            taken = taken.copy()
            taken[able[np.argsort(-priority[able], kind="stable")[:size]]] += 1
        yield taken


@dataclass
class Labeller:
    """`consensus` on the readings played so far and the training cases', each fit from the last."""

    deck: Deck
    training: Readings
    _taken: np.ndarray = field(default_factory=lambda: np.empty(0))
    _truth: LatentClassModel | None = None

    def truth(self, taken: np.ndarray) -> LatentClassModel:
        if self._truth is None or not np.array_equal(taken, self._taken):
            readings = self.deck.played(taken).followed_by(self.training)
            self._taken, self._truth = taken, fit_latent_classes(readings, self._truth)
        return self._truth

    def posterior(self, taken: np.ndarray) -> np.ndarray:
        return self.truth(taken).posterior[: len(taken)]

    def by_label(self, taken: np.ndarray) -> np.ndarray:
        return label_gain(self.posterior(taken), self.truth(taken).confusion())


def at_random(deck: Deck, seed: int) -> Policy:
    luck = np.random.default_rng([seed, 1]).random(deck.readings.cases)
    return lambda taken: luck - taken


def twice(deck: Deck, seed: int) -> Policy:
    """Two readings for each case in turn, and a third where they differ."""
    luck = at_random(deck, seed)

    def priority(taken: np.ndarray) -> np.ndarray:
        split = (taken == 2) & (deck.played(taken).votes.max(1) == 1)
        return np.where(taken < 2, luck(taken), np.where(split, 1.0, np.nan))

    return priority


def by_disagreement(deck: Deck, model: GradeModel, classes: np.ndarray) -> Policy:
    """The chance that the next rater differs. `classes` are the grades' places in the model's."""
    side, unread = np.arange(len(classes)), model.two_differ()

    def priority(taken: np.ndarray) -> np.ndarray:
        votes, chance = deck.played(taken).votes[:, np.argsort(classes)], unread.copy()
        read = np.flatnonzero(taken)
        for block in model.mixture.blocks(len(read)):
            chance[read[block]] = model.mixture.next_differs(read[block], votes[read[block]], side)
        return _shared_out(chance, taken)

    return priority


def by_epistemic(model: GradeModel) -> Policy:
    rank = np.argsort(np.argsort(model.entropy["epistemic"], kind="stable")) + 1.0
    return lambda taken: _shared_out(rank, taken)


def _shared_out(score: np.ndarray, taken: np.ndarray) -> np.ndarray:
    """These scores hardly fall as a case is read, so the same few would take every reading."""
    return score / np.maximum(taken, 1)

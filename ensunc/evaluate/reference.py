"""The reference labels that a replay is judged against, and the readings that are left to play.

A reading that contributed to the reference is never played, since it would agree with it too often.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ensunc.data.labels import normalise_text
from ensunc.errors import NothingToJudge
from ensunc.evaluate.reading_order import (
    FOLLOWED,
    depends_on_grades,
    in_recorded_order,
    single_readings,
    turns,
)
from ensunc.latent_class.readings import Readings
from ensunc.measures.significance import is_clearly_higher
from ensunc.measures.spread import pair_share


@dataclass(frozen=True)
class ReadingPool:
    """The single readings that a replay can play, and the reference to judge its labels by.

    `turn` is each reading's position among those of its case, from 0. `reference` (case, grade) is
    divided equally among tied grades, and is all 0 for a case that has none. It is the adjudicated
    grade if `is_adjudicated`, and otherwise the majority of readings that are not in the pool.
    `scale` names the grades.
    """

    readings: Readings
    turn: np.ndarray
    reference: np.ndarray
    is_adjudicated: bool
    scale: np.ndarray

    def played(self, n_read: np.ndarray) -> Readings:
        """Return the first `n_read` readings of each case."""
        return self.readings.only(self.turn < n_read[self.readings.case])

    @property
    def judged(self) -> np.ndarray:
        """A mask of the cases that have a reference."""
        return self.reference.sum(1) > 0

    @property
    def allows_arbitration(self) -> bool:
        """Whether nearly all cases have two readings to play, and a third if those two differ."""
        size = self.readings.per_case[self.judged]
        first_two = self.played(np.full(len(self.judged), 2)).votes[self.judged]
        disputed = size[(size >= 2) & (first_two.max(1) == 1)]
        has_third = np.sum(disputed >= 3) >= FOLLOWED * len(disputed)
        return bool(np.mean(size >= 2) >= FOLLOWED and has_third)

    def without_model(self) -> "ReadingPool":
        """Give every case the average prediction, so that nothing else about the labels changes."""
        probability = self.readings.probability
        average = np.broadcast_to(probability[self.judged].mean(0), probability.shape)
        return replace(self, readings=replace(self.readings, probability=average))


def majority_shares(votes: np.ndarray) -> np.ndarray:
    """Divide each case's label equally among its leading grades. An unread case gets zeros."""
    is_leading = (votes == votes.max(1, keepdims=True)) & (votes > 0)
    return is_leading / np.maximum(is_leading.sum(1, keepdims=True), 1)


def build_pool(
    readings: Readings,
    times: np.ndarray | None,
    scale: np.ndarray,
    adjudicated: np.ndarray | None,
    reference_raters: Sequence[str],
    seed: int,
) -> ReadingPool:
    """Put the readings in order, and separate those that make the reference from those to play.

    `times` is their stated order, if they have one. `adjudicated` holds each case's index in the
    scale, or -1 if it has no adjudicated grade.
    """
    readings = single_readings(readings, times, seed)
    has_own_reference = adjudicated is not None or bool(reference_raters)
    if has_own_reference:
        withheld = np.isin(readings.rater, _rater_indices(reference_raters, readings))
    else:
        withheld = _set_aside(readings, seed)
    if adjudicated is None:
        reference = majority_shares(readings.only(withheld).votes)
    else:
        reference = (adjudicated[:, None] == np.arange(readings.grades)).astype(float)
    has_reference, playable = reference.sum(1) > 0, readings.only(~withheld)
    if has_own_reference:
        _require_typical_cases(playable, has_reference)
        playable = in_recorded_order(playable, seed) if times is None else playable
    playable = playable.only(has_reference[playable.case])
    if not len(playable.case):
        raise NothingToJudge(
            "No held-out case has both a reading to play and a reference to judge it by. Add "
            "cases with two readings, or adjudicated grades from other raters."
        )
    reference[playable.per_case == 0] = 0
    return ReadingPool(playable, turns(playable.case), reference, adjudicated is not None, scale)


def _set_aside(readings: Readings, seed: int) -> np.ndarray:
    """Choose up to half of a case's readings, and at least one, but try to leave three."""
    if depends_on_grades(readings):
        raise NothingToJudge(
            "Cases were read again because of the grades that they had been given, so none of "
            "these readings is an independent reference, and no protocol can be judged. Give "
            "grades from someone who did not see the others as `adjudicated`."
        )
    count = np.maximum(1, np.minimum(readings.per_case // 2, readings.per_case - 3))
    shuffled = np.random.default_rng([seed, 2]).permutation(len(readings.case))
    return turns(readings.case[shuffled])[np.argsort(shuffled)] < count[readings.case]


def _require_typical_cases(readings: Readings, has_reference: np.ndarray) -> None:
    votes, size = readings.votes, readings.per_case
    not_commonest = 1 - votes[:, votes.sum(0).argmax()] / np.maximum(size, 1)
    for share, is_defined in ((pair_share(votes), size > 1), (not_commonest, size > 0)):
        judged, others = share[is_defined & has_reference], share[is_defined & ~has_reference]
        if is_clearly_higher(judged, others) or is_clearly_higher(others, judged):
            raise NothingToJudge(
                f"Only {has_reference.sum():,} of the {len(size):,} held-out cases have a "
                "reference, and their readings are unlike the others', as when only disputes are "
                "adjudicated. No protocol can be judged by them. Have a random sample adjudicated, "
                "and give only its grades as `adjudicated`."
            )


def _rater_indices(raters: Sequence[str], readings: Readings) -> list[int]:
    index = {normalise_text(name): row for row, name in enumerate(readings.names)}
    return [index[key] for key in map(normalise_text, raters) if key in index]

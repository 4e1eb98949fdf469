"""The order in which a replay plays each case's readings.

A reading that was asked for because of earlier grades, such as a tie-break, must keep its place.
Played first, it would stand for a first reading of a case that is known to be hard.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from ensunc.errors import NothingToJudge
from ensunc.latent_class.readings import Readings
from ensunc.measures.significance import is_clearly_higher
from ensunc.measures.spread import pair_share

# A protocol counts as followed if it was in this share of the cases.
FOLLOWED = 0.95
_FEWEST_CASES = 10


def single_readings(readings: Readings, times: np.ndarray | None, seed: int) -> Readings:
    """Give each reading an entry, in the order of `times` or else at random, without rereads."""
    entries = np.repeat(np.arange(len(readings.case)), readings.count)
    order = np.random.default_rng(seed).permutation(entries)
    if times is not None:
        order = order[np.argsort(times[order], kind="stable")]
    readings = replace(readings.only(order), count=np.ones(len(order), dtype=int))
    is_reread = pd.Index(readings.case_and_rater).duplicated()
    return readings.only(~is_reread | (readings.rater == len(readings.names)))


def turns(case: np.ndarray) -> np.ndarray:
    """Number the entries of each case from 0."""
    return pd.Series(case).groupby(case).cumcount().to_numpy()


def depends_on_grades(readings: Readings) -> bool:
    """Whether cases were evidently read again because of the grades that they had been given."""
    return _disputes_were_read_again(readings) or _some_grades_were_read_again(readings)


def _disputes_were_read_again(readings: Readings) -> bool:
    size, disputed = readings.per_case, pair_share(readings.votes)
    return any(
        is_clearly_higher(disputed[size > count], disputed[size == count])
        for count in np.unique(size[size > 1])[:3]
    )


def _some_grades_were_read_again(readings: Readings) -> bool:
    read_once, read_again = readings.votes[readings.per_case == 1], readings.per_case > 1
    if min(len(read_once), read_again.sum()) < _FEWEST_CASES:
        return False
    never_stands_alone = read_once.mean(0) < (1 - FOLLOWED) / 2
    return readings.votes[read_again][:, never_stands_alone].any(1).mean() > 0.8


def in_recorded_order(readings: Readings, seed: int) -> Readings:
    """Restore an order that is unknown and matters. That can be done only for plain tie-breaks."""
    if not depends_on_grades(readings):
        return readings
    size, agree = readings.per_case, readings.votes.max(1) == readings.per_case
    is_plain = ((size == 2) & agree) | ((size == 3) & ~agree)
    if is_plain[size > 0].mean() < FOLLOWED:
        raise NothingToJudge(
            "Cases were read again because of the grades that they had been given, so their "
            "readings can only be played in the recorded order. Name its column with `order`."
        )
    # The first two readings differed, so a reading that repeats a grade was the third.
    repeats_a_grade = pd.Index(readings.case * readings.grades + readings.grade).duplicated()
    at_random = np.random.default_rng([seed, 3]).random(len(readings.case))
    return readings.only(np.argsort(repeats_a_grade + at_random))

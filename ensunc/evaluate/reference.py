"""What a replay is judged against, and which readings that leaves to play."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import combinations

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.data.labels import as_text, normalise_text
from ensunc.errors import InputError, NothingToJudge, format_list, warn
from ensunc.evaluate.targets import adjudicated_places
from ensunc.grades.votes import as_readings
from ensunc.latent_class.readings import Readings

# Among more raters, only the majority of them all is tried as the source of a reference.
_MOST_SEARCHED = 12
# An independent reference would have overturned this many of a panel's majorities. Past the first,
# one that overturns none may be the panel's own; past the second, it is.
_SUSPECT, _PLAIN = 1.0, 7.0


@dataclass(frozen=True)
class Deck:
    """Single readings, each with its `turn` among its case's, from 0.

    `reference` (case, grade) is shared among tied grades, and is all 0 for a case without one.
    """

    readings: Readings
    turn: np.ndarray
    reference: np.ndarray
    description: str

    def played(self, taken: np.ndarray) -> Readings:
        return self.readings.only(self.turn < taken[self.readings.case])

    @property
    def judged(self) -> np.ndarray:
        return self.reference.sum(1) > 0


def majority(votes: np.ndarray) -> np.ndarray:
    """Each grade's share of a case's label: ties are shared, and an unread case has none."""
    leads = (votes == votes.max(1, keepdims=True)) & (votes > 0)
    return leads / np.maximum(leads.sum(1, keepdims=True), 1)


def deal(
    readings: Readings, adjudicated: np.ndarray | None, voters: Sequence[str] | None, seed: int
) -> Deck:
    """`adjudicated` are places in the scale, or -1. `voters` are raters who are never played."""
    order = np.random.default_rng(seed).permutation(
        np.repeat(np.arange(len(readings.case)), readings.count)
    )
    readings = replace(readings.only(order), count=np.ones(len(order), dtype=int))
    withheld = np.isin(readings.rater, _places(voters or (), readings))
    if adjudicated is not None:
        reference = (adjudicated[:, None] == np.arange(readings.grades)).astype(float)
        description = "the adjudicated grade"
        if voters:
            description += f", in which {format_list(voters)} voted"
    elif voters:
        reference = majority(readings.only(withheld).votes)
        description = f"the majority of {format_list(voters)}"
    else:
        # Three readings are left to play where there are that many, and up to half are set aside.
        aside = np.maximum(1, np.minimum(readings.per_case // 2, readings.per_case - 3))
        withheld = _turns(readings) < aside[readings.case]
        reference = majority(readings.only(withheld).votes)
        description = "the majority of readings that were set aside"
    playable = readings.only(~withheld & reference.any(1)[readings.case])
    if not len(playable.case):
        raise NothingToJudge(
            "No held-out case has both a reading to play and a reference to judge it by. Add "
            "cases with two readings, or adjudicated grades from other raters."
        )
    reference[playable.per_case == 0] = 0
    return Deck(playable, _turns(playable), reference, description)


def _turns(readings: Readings) -> np.ndarray:
    return pd.Series(readings.case).groupby(readings.case).cumcount().to_numpy()


def _places(voters: Sequence[str], readings: Readings) -> list[int]:
    place = {normalise_text(name): row for row, name in enumerate(readings.names)}
    return [place[key] for key in map(normalise_text, voters) if key in place]


def _check_voters(voters: Sequence[str], grades: Sequence[xr.Dataset]) -> None:
    names = {
        name
        for each in grades
        if "reading_rater" in each
        for name in as_text(each.reading_rater.values)
    }
    known = set(map(normalise_text, names))
    if unknown := [name for name in voters if normalise_text(name) not in known]:
        raise InputError(
            f"No rater is named {format_list(unknown)}. Give --reference-raters (reference_raters=) "
            f"some of the grades' raters: {format_list(sorted(names), 30) or 'they name none'}."
        )


def adjudicated_in(grades: xr.Dataset) -> np.ndarray | None:
    places = adjudicated_places(grades) if "adjudicated" in grades else np.array([-1])
    return places if (places >= 0).any() else None


def detected_voters(findings: Sequence[xr.Dataset]) -> list[str] | None:
    """The raters whose majority is the adjudicated grade, more often than chance allows.

    None if that is all of them, so that no reading is independent of it.
    """
    graded = [(as_readings(ds), adjudicated_in(ds)) for ds in findings]
    graded = [(readings, places) for readings, places in graded if places is not None]
    if not graded or any(readings.grades != graded[0][0].grades for readings, _ in graded):
        each = [detected_voters([ds]) for ds in findings] if graded else []
        return None if None in each else sorted({name for names in each for name in names or ()})
    readings = reduce(Readings.followed_by, [readings for readings, _ in graded])
    places = np.concatenate([places for _, places in graded])
    readings = readings.only(places[readings.case] >= 0)
    error = np.average(readings.grade != places[readings.case], weights=readings.count)
    # The empty panel stands for every reading.
    overturned: dict[tuple[int, ...], float] = {(): _overturned(readings.votes, places, error)}
    if len(readings.names) <= _MOST_SEARCHED:
        votes = np.array(
            [readings.only(readings.rater == rater).votes for rater in range(len(readings.names))]
        )
        for size in range(1, len(votes)):
            for panel in combinations(range(len(votes)), size):
                overturned[panel] = _overturned(votes[list(panel)].sum(0), places, error)
    panel = max(overturned, key=overturned.__getitem__)
    names = list(readings.names[list(panel)])
    if overturned[panel] >= _PLAIN:
        return names or None
    if overturned[panel] >= _SUSPECT:
        warn(
            "The adjudicated grade never overturns the majority of "
            f"{format_list(names, 12) or 'all readings'}, which may be chance, and every reading is "
            "played. If raters voted in it, name them with --reference-raters "
            "(reference_raters=)."
        )
    return []


def _overturned(votes: np.ndarray, places: np.ndarray, usual_error: float) -> float:
    """How many of these majorities should be wrong by chance; 0 if the reference shows one."""
    own = votes[np.arange(len(votes)), places]
    if (own < votes.max(1)).any() or not own.any():
        return 0
    margin = own - np.where(np.arange(votes.shape[1]) == places[:, None], 0, votes).max(1)
    error = min((1 - own.sum() / votes.sum() + usual_error) / 2, 0.5)
    odds = error / ((1 - error) * max(votes.shape[1] - 1, 1))
    return float(np.sum(odds ** margin[margin > 0]))


def voters_in(findings: list[xr.Dataset], named: Sequence[str] | None) -> list[str] | None:
    """The raters who are never played. None if the adjudicated grade cannot be the reference."""
    if named is not None:
        voters = named.split(",") if isinstance(named, str) else list(as_text(list(named)))
        _check_voters(voters, findings)
        return voters
    detected = detected_voters(findings)
    otherwise = (
        "If that is wrong, name those who voted in it with --reference-raters (reference_raters=)."
    )
    if detected is None:
        warn(
            "The adjudicated grade is the majority of all the readings, so readings are set aside "
            f"to judge by. {otherwise}"
        )
    elif detected:
        warn(
            f"The adjudicated grade is the majority of {format_list(detected, 12)}, whose readings are "
            f"not played. {otherwise}"
        )
    return detected

"""Find the raters who voted in the adjudicated grade, whose readings a replay must not play."""

from collections.abc import Sequence
from functools import reduce
from itertools import combinations

import numpy as np
import xarray as xr

from ensunc.data.labels import as_text, normalise_text
from ensunc.errors import InputError, format_list, warn
from ensunc.evaluate.targets import find_adjudicated
from ensunc.grades.votes import as_readings
from ensunc.latent_class.readings import Readings

# With more raters than this, their subsets are not searched for the source of the reference.
_MOST_RATERS_SEARCHED = 12
# Suppose that the reference never overturns the majority of some raters. If an independent
# reference would be expected to do so this many times, it may be their majority, or it surely is.
_POSSIBLY_DEPENDENT = 1.0
_SURELY_DEPENDENT = 7.0


def resolve_reference_raters(
    findings: Sequence[xr.Dataset], named: Sequence[str] | None
) -> list[str] | None:
    """Return the raters who made the reference: those `named`, or else any that are detected.

    None means that every rater did, so the adjudicated grade cannot be the reference.
    """
    if named is not None:
        names = named.split(",") if isinstance(named, str) else list(as_text(list(named)))
        _require_known_raters(names, findings)
        return names
    detected = _detect_reference_raters(findings)
    advice = "If that is wrong, name those who voted in it with `reference_raters`."
    if detected is None:
        warn(
            "The adjudicated grade is the majority of all the readings, so readings are set aside "
            f"to judge by. {advice}"
        )
    elif detected:
        warn(
            f"The adjudicated grade is the majority of {format_list(detected, 12)}, whose readings "
            f"are not played. {advice}"
        )
    return detected


def _require_known_raters(raters: Sequence[str], findings: Sequence[xr.Dataset]) -> None:
    names: set[str] = set()
    for grades in findings:
        if "reading_rater" in grades:
            names.update(as_text(grades.reading_rater.values))
    known = set(map(normalise_text, names))
    if unknown := [name for name in raters if normalise_text(name) not in known]:
        raise InputError(
            f"No rater is named {format_list(unknown)}. Give `reference_raters` some of the "
            f"grades' raters: {format_list(sorted(names), 30) or 'they name none'}."
        )


def _detect_reference_raters(findings: Sequence[xr.Dataset]) -> list[str] | None:
    """Find raters whose majority matches the adjudicated grade more often than chance allows.

    Return None if that is all the raters.
    """
    all_readings, all_adjudicated = [], []
    for grades in findings:
        adjudicated = find_adjudicated(grades)
        if adjudicated is not None:
            all_readings.append(as_readings(grades))
            all_adjudicated.append(adjudicated)
    if not all_readings:
        return []
    # Findings are pooled if their scales are equally long, since that gives more evidence.
    if len({readings.grades for readings in all_readings}) == 1:
        pooled = reduce(Readings.followed_by, all_readings)
        return _search_panels(pooled, np.concatenate(all_adjudicated))
    panels = list(map(_search_panels, all_readings, all_adjudicated))
    if None in panels:
        return None
    return sorted({name for panel in panels for name in panel or ()})


def _search_panels(readings: Readings, adjudicated: np.ndarray) -> list[str] | None:
    readings = readings.only(adjudicated[readings.case] >= 0)
    error_rate = np.average(readings.grade != adjudicated[readings.case], weights=readings.count)
    # A panel is a tuple of raters' indices, and the empty one stands for all the readings.
    evidence: dict[tuple[int, ...], float] = {
        (): _expected_overturns(readings.votes, adjudicated, error_rate)
    }
    if evidence[()] >= _SURELY_DEPENDENT:  # Most subsets of the raters would then fit too.
        return None
    raters = range(len(readings.names))
    if len(raters) <= _MOST_RATERS_SEARCHED:
        votes = np.array([readings.only(readings.rater == rater).votes for rater in raters])
        for panel_size in range(1, len(raters)):
            for panel in combinations(raters, panel_size):
                panel_votes = votes[list(panel)].sum(0)
                evidence[panel] = _expected_overturns(panel_votes, adjudicated, error_rate)
    panel = max(evidence, key=evidence.__getitem__)
    names = list(readings.names[list(panel)])
    if evidence[panel] >= _SURELY_DEPENDENT:
        return names
    if evidence[panel] >= _POSSIBLY_DEPENDENT:
        warn(
            "The adjudicated grade never overturns the majority of "
            f"{format_list(names, 12) or 'all readings'}, which may be chance, and every reading "
            "is played. If raters voted in it, name them with `reference_raters`."
        )
    return []


def _expected_overturns(votes: np.ndarray, adjudicated: np.ndarray, overall_error: float) -> float:
    """Estimate how many of these majorities an independent reference would overturn.

    Return 0 if the adjudicated grade does overturn one, since it is then not their majority.
    """
    agreeing = votes[np.arange(len(votes)), adjudicated]
    if (agreeing < votes.max(1)).any() or not agreeing.any():
        return 0
    is_adjudicated = np.arange(votes.shape[1]) == adjudicated[:, None]
    margin = agreeing - np.where(is_adjudicated, 0, votes).max(1)
    error = min((1 - agreeing.sum() / votes.sum() + overall_error) / 2, 0.5)
    odds = error / ((1 - error) * max(votes.shape[1] - 1, 1))
    return float(np.sum(odds ** margin[margin > 0]))

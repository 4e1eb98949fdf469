"""What a score is judged against: for each item, a weight of dispute and a weight of agreement."""

from dataclasses import dataclass
from typing import get_args

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.data.labels import as_text, locate_grades
from ensunc.errors import InputError, NothingToJudge, require_one_of
from ensunc.grades.pairs import disputed, sides
from ensunc.grades.votes import first_votes, group_codes, raters_vary, values_of
from ensunc.hints import AdjudicatedTarget, Grade, PairedTarget, TargetName
from ensunc.measures.spread import (
    MEASURES,
    is_high,
    need_order,
    pair_share,
    threshold_for,
    vote_spread,
)

PAIRED = get_args(PairedTarget)
ADJUDICATED = get_args(AdjudicatedTarget)
TARGETS = get_args(TargetName)


@dataclass(frozen=True)
class Target:
    """An item is a case or, for `second`, one of its readings taken as the first."""

    name: str
    case: np.ndarray
    positive: np.ndarray
    negative: np.ndarray
    group: np.ndarray
    first: pd.DataFrame | None = None
    threshold: float | None = None

    @property
    def groups(self) -> int:
        return int(self.group.max()) + 1

    def cases_with(self, weight: np.ndarray) -> int:
        return len(np.unique(self.case[weight > 0]))


def leading_target(grades: xr.Dataset, measure: str = "disagree") -> str:
    """Thresholds on a histogram are crossed more often with more raters; `pairs` is not."""
    return "pairs" if raters_vary(grades) else measure


def make_target(
    grades: xr.Dataset, name: str, threshold: float | None, cutoff: Grade | None
) -> Target:
    require_one_of("target", name, TARGETS)
    if threshold is not None and name not in MEASURES:
        raise InputError(
            f"The target {name} has no threshold. Leave it out, or name a measure as the target."
        )
    if cutoff is not None and name not in (*PAIRED, "referable"):
        raise InputError(
            f"The target {name} has no cut-off. Leave it out, or use referable, pairs or second."
        )
    votes, values, first = grades.votes.values, values_of(grades), None
    side = sides(grades.grade.values, values, cutoff)
    if name == "second":
        first = disputed(grades, side)
        case, share, weight = (first[key].to_numpy() for key in ("case", "share", "weight"))
    else:
        if name in MEASURES:
            spread, threshold = vote_spread(votes, name, values), threshold_for(name, threshold)
            share = np.where(np.isnan(spread), np.nan, is_high(spread, threshold))
        elif name in PAIRED:
            counted = first_votes(grades, 2) if name == "first_two" else votes
            share = pair_share(counted if cutoff is None else counted @ np.eye(2)[side])
        else:
            share = _against_adjudicated(grades, name, side if cutoff is not None else None)
        case = np.flatnonzero(~np.isnan(share))
        share, weight = share[case], np.ones(len(case))
    if not len(case):
        needs = "a rater and an adjudicated grade" if name in ADJUDICATED else "two raters"
        raise NothingToPredict(
            f"No held-out case qualifies for the target {name}, which needs {needs}. Add such "
            "cases."
        )
    if not share.any():
        raise NothingToPredict(
            f"All {len(set(case)):,} cases are agreed on under {name}, so there is no disagreement "
            "to predict. Add disputed cases, or lower the threshold."
        )
    if (share == 1).all():
        raise NothingToPredict(
            f"All {len(set(case)):,} cases are disputed under {name}, so there is nothing to tell "
            "apart. Add agreed cases, or raise the threshold."
        )
    group = np.unique(group_codes(grades)[case], return_inverse=True)[1]
    return Target(name, case, weight * share, weight * (1 - share), group, first, threshold)


class NothingToPredict(NothingToJudge):
    """The target is the same for every case."""


def adjudicated_places(grades: xr.Dataset) -> np.ndarray:
    """Each case's adjudicated grade as a place in the scale; -1 without one, or no votes."""
    if "adjudicated" not in grades:
        raise InputError(
            "There are no adjudicated grades. Give their column or file with --adjudicated."
        )
    codes, labels = pd.factorize(as_text(grades.adjudicated.values))
    places = np.full(len(labels), -1)
    places[labels != ""] = locate_grades(labels[labels != ""], grades.grade.values, "the scale")
    return np.where(grades.votes.values.any(1), places[codes], -1)


def _against_adjudicated(grades: xr.Dataset, name: str, side: np.ndarray | None) -> np.ndarray:
    """Ties go to the lower grade; among unordered grades, to the earlier in the scale."""
    reference, values = adjudicated_places(grades), values_of(grades)
    if name != "majority":
        values = need_order(values, f"The target {name}")
    rising = (
        np.arange(grades.sizes["grade"]) if values is None else np.argsort(values, kind="stable")
    )
    votes = grades.votes.values[:, rising]
    if name.startswith("majority"):
        rank = votes.argmax(1)
    else:
        rank = (2 * votes.cumsum(1) >= votes.sum(1, keepdims=True)).argmax(1)
    if name == "referable":
        if side is None:
            raise InputError(
                "The target referable needs the first referable grade. Give it with --cutoff."
            )
        differs = side[rising[rank]] != side[reference]
    else:
        differs = rising[rank] != reference
    return np.where(
        (reference >= 0) & ((rank == 0) | (not name.endswith("_lowest"))), differs, np.nan
    )

"""The targets that a score is judged against: the ways to define disagreement between raters."""

from dataclasses import dataclass, replace
from typing import get_args

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.analysis.regression_model import NEEDS_TOLERANCE
from ensunc.errors import InputError, NothingToJudge, require_one_of
from ensunc.grades.answers import (
    count_readings,
    first_two_disagreement,
    pair_disagreement,
    raters_vary,
)
from ensunc.grades.pairs import disputed, disputed_measurements, sides
from ensunc.grades.votes import (
    adjudicated_grades,
    first_votes,
    group_codes,
    holds_masks,
    holds_measurements,
    values_of,
)
from ensunc.hints import AdjudicatedTarget, Grade, PairedTarget, TargetName
from ensunc.measures.spread import (
    MEASURES,
    can_be_high,
    is_high,
    need_order,
    pair_share,
    threshold_for,
    vote_spread,
)

PAIRED = get_args(PairedTarget)
ADJUDICATED = get_args(AdjudicatedTarget)
TARGETS = get_args(TargetName)
MASK_TARGETS = ("overlap", "second")
NO_ADJUDICATED_GRADES = (
    "There are no adjudicated grades. Give their column or file with `adjudicated` when the grades "
    "are read."
)


class NothingToPredict(NothingToJudge):
    """The target is the same for every case."""


@dataclass(frozen=True)
class Target:
    """Weighted binary labels: each item has a weight of dispute (`positive`) and of agreement.

    An item is usually a case. For the target `second`, it is one of a case's readings taken as the
    first, and `first_readings` has a row for each. `case` and `group` are indices. For masks,
    `observed` has each item's 1 - IoU, which is a dispute if it is above the `threshold`.
    """

    name: str
    case: np.ndarray
    positive: np.ndarray
    negative: np.ndarray
    group: np.ndarray
    first_readings: pd.DataFrame | None = None
    threshold: float | None = None
    observed: np.ndarray | None = None

    @property
    def groups(self) -> int:
        return int(self.group.max()) + 1

    @property
    def counts(self) -> dict[str, int]:
        return {
            "cases": len(np.unique(self.case)),
            "groups": len(np.unique(self.group)),
            "disputed": len(np.unique(self.case[self.positive > 0])),
            "undisputed": len(np.unique(self.case[self.negative > 0])),
        }

    def is_same_event(self, other: "Target") -> bool:
        return np.array_equal(self.case, other.case) and np.array_equal(
            self.positive, other.positive
        )

    def select(self, items: np.ndarray) -> "Target":
        """The groups keep their numbers, so that a part is resampled as the whole is."""
        return replace(
            self,
            case=self.case[items],
            positive=self.positive[items],
            negative=self.negative[items],
            group=self.group[items],
            observed=None if self.observed is None else self.observed[items],
        )


def renumber(groups: np.ndarray) -> np.ndarray:
    """Number the groups from 0 without gaps, as the bootstrap needs them."""
    return np.unique(groups, return_inverse=True)[1]


def leading_target(grades: xr.Dataset, measure: str = "disagree") -> str:
    """Choose the default target.

    A measure of the votes crosses its threshold more often when there are more raters, so `pairs`,
    which has no such bias, is used if the panel size varies.
    """
    if holds_masks(grades):
        return "overlap"
    return "pairs" if holds_measurements(grades) or raters_vary(grades) else measure


def make_target(
    grades: xr.Dataset, name: str, threshold: float | None, cutoff: Grade | None
) -> Target:
    require_one_of("target", name, TARGETS)
    if holds_masks(grades):
        return _mask_target(grades, name, threshold, cutoff)
    if holds_measurements(grades):
        return _measurement_target(grades, name, threshold, cutoff)
    if name == "overlap":
        raise InputError("The target overlap is for masks, and these are grades. Leave it out.")
    if threshold is not None and name not in MEASURES:
        raise InputError(
            f"The target {name} has no threshold. Leave it out, or name a measure as the target."
        )
    if cutoff is not None and name not in (*PAIRED, "referable"):
        raise InputError(
            f"The target {name} has no cut-off. Leave it out, or use referable, pairs or second."
        )
    if name in MEASURES:
        threshold = threshold_for(name, threshold)
        _require_reachable(grades, name, threshold)
    first_readings = None
    if name == "second":
        first_readings = disputed(grades, cutoff_classes(grades, cutoff))
        case, share, weight = (first_readings[c].to_numpy() for c in ("case", "share", "weight"))
    else:
        share = _disputed_share(grades, name, threshold, cutoff)
        case = np.flatnonzero(~np.isnan(share))
        share = share[case]
        weight = np.ones(len(case))
    _require_both_outcomes(name, case, share)
    group = renumber(group_codes(grades)[case])
    positive, negative = weight * share, weight * (1 - share)
    return Target(name, case, positive, negative, group, first_readings, threshold)


def _mask_target(
    masks: xr.Dataset, name: str, threshold: float | None, cutoff: Grade | None
) -> Target:
    if name not in MASK_TARGETS or cutoff is not None:
        raise InputError("Masks have the targets overlap and second, and no cut-off. Choose one.")
    if name == "second":
        by_slot = masks["mask_disagreement"].values
        case, slot = np.nonzero(~np.isnan(by_slot))
        observed, weight = by_slot[case, slot], 1 / count_readings(masks)[case]
    else:
        by_case = pair_disagreement(masks)
        case = np.flatnonzero(~np.isnan(by_case))
        observed, weight = by_case[case], np.ones(len(case))
    if threshold is None:  # The median, unless most cases tie for the highest value.
        below_highest = observed[observed < observed.max(initial=0)].max(initial=0)
        threshold = float(min(np.median(observed), below_highest)) if len(case) else 0.0
    is_disputed = is_high(observed, threshold).astype(float)
    _require_both_outcomes(name, case, is_disputed)
    group = renumber(group_codes(masks)[case])
    positive, negative = weight * is_disputed, weight * (1 - is_disputed)
    return Target(name, case, positive, negative, group, None, threshold, observed)


def _measurement_target(
    measurements: xr.Dataset, name: str, threshold: float | None, cutoff: Grade | None
) -> Target:
    if name not in PAIRED or (threshold, cutoff) != (None, None):
        raise InputError(
            "Measurements have the targets pairs, first_two and second. They take a `tolerance`, "
            "and no `threshold` or `cutoff`."
        )
    if (tolerance := measurements.attrs.get("tolerance")) is None:
        raise InputError(NEEDS_TOLERANCE)
    first_readings = None
    if name == "second":
        first_readings = disputed_measurements(measurements).dropna(subset="share")
        case, share, weight = (first_readings[c].to_numpy() for c in ("case", "share", "weight"))
    else:
        share = (pair_disagreement if name == "pairs" else first_two_disagreement)(measurements)
        case = np.flatnonzero(~np.isnan(share))
        share, weight = share[case], np.ones(len(case))
    _require_both_outcomes(name, case, share, f"`tolerance`, which is {tolerance:g}")
    group = renumber(group_codes(measurements)[case])
    return Target(name, case, weight * share, weight * (1 - share), group, first_readings)


def _require_reachable(grades: xr.Dataset, measure: str, threshold: float) -> None:
    """Otherwise only cases with an unusual number of raters would count, whatever they show."""
    sizes = grades.votes.values.sum(1)
    if not (sizes > 1).any():
        return
    usual = int(np.bincount(sizes[sizes > 1]).argmax())
    if not can_be_high(usual, grades.sizes["grade"], measure, threshold, values_of(grades)):
        raise NothingToPredict(
            f"Most cases have {usual} raters, and on this scale the {measure} of {usual} grades "
            f"can never be above {threshold:.3g}. Lower the threshold, or use the target pairs."
        )


def cutoff_classes(grades: xr.Dataset, cutoff: Grade | None) -> np.ndarray:
    """Give each grade a class, so that two grades differ if their classes do."""
    return sides(grades.grade.values, values_of(grades), cutoff)


def _disputed_share(
    grades: xr.Dataset, name: str, threshold: float | None, cutoff: Grade | None
) -> np.ndarray:
    """Return how disputed each case is, from 0 to 1, or NaN if the target does not apply to it."""
    votes = grades.votes.values
    if name in MEASURES:
        spread = vote_spread(votes, name, values_of(grades))
        return np.where(np.isnan(spread), np.nan, is_high(spread, threshold_for(name, threshold)))
    if name in ADJUDICATED:
        return _differs_from_adjudicated(grades, name, cutoff)
    if name == "first_two":
        votes = first_votes(grades, 2)
    if cutoff is not None:
        votes = votes @ np.eye(2)[cutoff_classes(grades, cutoff)]
    return pair_share(votes)


def _require_both_outcomes(
    name: str, case: np.ndarray, share: np.ndarray, limit: str = "the threshold"
) -> None:
    if not len(case):
        needs = "a rater and an adjudicated grade" if name in ADJUDICATED else "two raters"
        raise NothingToPredict(
            f"No held-out case qualifies for the target {name}, which needs {needs}. Add such "
            "cases."
        )
    if not share.any():
        raise NothingToPredict(
            f"None of the {len(set(case)):,} cases is disputed by the target {name}, so there is "
            f"no disagreement to predict. Add disputed cases, or change {limit}."
        )
    if (share == 1).all():
        raise NothingToPredict(
            f"All {len(set(case)):,} cases are disputed by the target {name}, so there is nothing "
            f"to tell apart. Add agreed cases, or change {limit}."
        )


def find_adjudicated(grades: xr.Dataset) -> np.ndarray | None:
    """Return the index of each case's adjudicated grade, or -1 if it has none or has no votes.

    Return None if that leaves no case with one.
    """
    if "adjudicated" not in grades:
        return None
    indices = _adjudicated_indices(grades)
    return indices if (indices >= 0).any() else None


def _adjudicated_indices(grades: xr.Dataset) -> np.ndarray:
    return np.where(grades.votes.values.any(1), adjudicated_grades(grades, grades.grade.values), -1)


def _differs_from_adjudicated(grades: xr.Dataset, name: str, cutoff: Grade | None) -> np.ndarray:
    """Tied votes go to the lower grade or, among unordered grades, to the earlier in the scale."""
    if "adjudicated" not in grades:
        raise InputError(NO_ADJUDICATED_GRADES)
    adjudicated = _adjudicated_indices(grades)
    values = values_of(grades)
    if name != "majority":
        values = need_order(values, f"The target {name}")
    if values is None:
        ascending = np.arange(grades.sizes["grade"])
    else:
        ascending = np.argsort(values, kind="stable")
    votes = grades.votes.values[:, ascending]
    if name.startswith("majority"):
        voted_rank = votes.argmax(1)
    else:
        voted_rank = (2 * votes.cumsum(1) >= votes.sum(1, keepdims=True)).argmax(1)
    if name == "referable" and cutoff is None:
        raise InputError(
            "The target referable needs the first referable grade. Give it with `cutoff`."
        )
    classes = cutoff_classes(grades, cutoff)
    applies = adjudicated >= 0
    if name.endswith("_lowest"):
        applies &= voted_rank == 0
    return np.where(applies, classes[ascending[voted_rank]] != classes[adjudicated], np.nan)

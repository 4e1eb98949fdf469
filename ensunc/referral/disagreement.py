"""Score one finding's cases by the chance that raters disagree."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.analysis import cutoffs
from ensunc.analysis.matching import readings_of
from ensunc.analysis.rater_model import GradeModel
from ensunc.analysis.score import compute_scores
from ensunc.analysis.seen import Marks, marks_of
from ensunc.data.labels import as_text
from ensunc.data.marks import OUT_OF_RANGE, SEEN_GROUP, flagged
from ensunc.errors import InputError, format_count, warn
from ensunc.grades.votes import holds_masks, holds_measurements
from ensunc.referral.request import Amount as Amount
from ensunc.referral.request import Request


def disagreement_table(request: Request, excluded: Sequence[object] = ()) -> pd.DataFrame:
    """A row for each held-out case that is not `excluded`, with none referred yet."""
    model, given = request.model, request.given
    if given is not None and not model.uses_readings:
        warn("A dup score ignores the grades so far. A uvc or panel dataset would use them.")
        given = None
    scores = compute_scores(model, request.measure, given, request.cutoff)
    marks = marks_of(model.ds, request.grades)
    _check_seen_cases(marks, model.ds)
    keep = ~marks.case & ~pd.Index(model.ds["case"].values).isin(excluded)
    columns = {
        "case": model.ds["case"].values,
        "score": scores,
        "refer": False,
        "grades": _format_grades(request),
        "epistemic": model.uncertainty["epistemic"],
        "doubtful": _is_doubtful(request, keep),
    }
    if marks.group is not None:
        columns[SEEN_GROUP] = marks.group
    table = pd.DataFrame(columns)[keep]
    in_seen_groups = int(np.sum(table.get(SEEN_GROUP, 0)))
    if in_seen_groups:
        warn(
            f"The list keeps {format_count(in_seen_groups, 'new case')} of groups that were in "
            f"training, marked in {SEEN_GROUP}. Their scores may be too sure."
        )
    table.attrs = {"seen_cases": int(marks.case.sum()), "seen_group_cases": in_seen_groups}
    return table


def _check_seen_cases(marks: Marks, ds: xr.Dataset) -> None:
    note = "" if "case" in ds.coords else " Without ids, equal inputs count as one case."
    if marks.case.all():
        raise InputError(
            f"Every case was used in training, so no score is held out.{note} Predict other cases."
        )
    if marks.case.any():
        warn(
            f"The list leaves out {format_count(int(marks.case.sum()), 'case')} that the ensemble "
            f"saw in training, whose scores are not held out.{note}"
        )


def _is_doubtful(request: Request, keep: np.ndarray) -> np.ndarray:
    model = request.model
    epistemic = model.uncertainty["epistemic"]
    level = cutoffs.EPISTEMIC_QUANTILE
    limit = cutoffs.epistemic_cutoff(model, request.validation, level)
    if limit is None:
        limit = float(np.quantile(epistemic[keep], level))
        warn(
            f"There are no validation cases, so doubtful marks the top {1 - level:.0%} of these "
            "cases whatever they are like. Pass their predictions with `validation`."
        )
    cutoffs.warn_if_unlike(epistemic[keep] > limit, 1 - level, "high epistemic uncertainty")
    return (epistemic > limit) | flagged(model.ds, OUT_OF_RANGE)


def _format_grades(request: Request) -> np.ndarray:
    model, grades = request.model, request.grades
    cases = model.ds.sizes["case"]
    if grades is None:
        return np.full(cases, "", dtype=object)
    readings = readings_of(model.ds, grades)
    if isinstance(model, GradeModel):
        return format_readings(model.in_classes(readings, grades), model.ds["class"].values, cases)
    if holds_measurements(grades):
        codes, values = pd.factorize(readings["value"])
        return format_readings(readings.assign(grade=codes), np.char.mod("%g", values), cases)
    scale = np.array(["outline"]) if holds_masks(grades) else grades.grade.values
    return format_readings(readings, scale, cases)


def format_readings(readings: pd.DataFrame, scale: np.ndarray, cases: int) -> np.ndarray:
    """Each case's readings as text, such as "2 (Ann); 3 x2"."""
    labels = as_text(scale)
    by_case = np.full(cases, "", dtype=object)
    for case, grade, rater, count in readings[["case", "grade", "rater", "count"]].to_numpy(object):
        text = labels[grade]
        if rater:
            text += f" ({rater})"
        elif count > 1:
            text += f" x{count}"
        by_case[case] += f"; {text}" if by_case[case] else text
    return by_case


def count_readings(request: Request) -> np.ndarray:
    """The number of readings so far of each predicted case."""
    ds = request.model.ds
    if request.grades is None:
        return np.zeros(ds.sizes["case"])
    readings = readings_of(ds, request.grades)
    return np.bincount(readings["case"], readings["count"], ds.sizes["case"])

"""The referral list for one finding."""

from typing import TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.analysis import cutoffs
from ensunc.analysis.matching import readings_of, with_grades
from ensunc.analysis.rater_model import GradeModel, RaterModel, rater_model
from ensunc.analysis.score import scores_of
from ensunc.analysis.seen import Marks, marks_of
from ensunc.data.labels import as_text, number
from ensunc.data.marks import OUT_OF_RANGE, SEEN_GROUP, flagged, marked
from ensunc.errors import InputError, format_count, require_at_least, warn
from ensunc.grades.pairs import disputed, sides
from ensunc.grades.votes import as_grades, names_raters, readings, values_of
from ensunc.hints import Grade, Grades, MeasureOrPairs, Predictions

Amount: TypeAlias = str | float | int
NEEDS_VALIDATION = (
    "A rate needs validation cases to set its cut-off. Pass their predictions with --validation "
    "(validation=), or use a budget."
)


def parse_amount(
    budget: Amount | None, rate: Amount | None, miss: Amount | None = None
) -> float | int:
    """Whichever is given: a share as a float, or a budget's count as an int."""
    amounts = {"budget": budget, "rate": rate, "miss": miss}
    given = [(name, amount) for name, amount in amounts.items() if amount is not None]
    if len(given) != 1:
        raise InputError(
            "Give one of a budget (the top of this batch), a rate (a fixed cut-off) and a miss "
            "(the share of disputes that may be missed)."
        )
    ((name, amount),) = given
    value = _number_in(amount) if isinstance(amount, str) else amount
    if name == "miss" and value in (0, 1):
        raise InputError(f"miss is {amount!r}; give a share between 0 and 100%, such as 10%.")
    if isinstance(value, int | np.integer) and value >= 0 and name == "budget":
        return int(value)
    if isinstance(value, float | np.floating) and 0 <= value <= 1:
        return float(value)
    if value == 0:
        return 0.0
    counts = ", or a whole number of cases" if name == "budget" else ""
    raise InputError(f"{name} is {amount!r}; give a share such as 10% or 0.1{counts}.")


def _number_in(text: str) -> float | int | None:
    value = number(text.removesuffix("%"))
    if value is None:
        return None
    if text.endswith("%"):
        return value / 100
    return int(value) if text.strip().isdigit() else value


def refer_one(
    ds: Predictions,
    *,
    budget: Amount | None = None,
    rate: Amount | None = None,
    measure: MeasureOrPairs | None = None,
    given: Grades | None = None,
    cutoff: Grade | None = None,
    enough: int | None = None,
    validation: Predictions | None = None,
) -> pd.DataFrame:
    """`refer` for one finding."""
    amount = parse_amount(budget, rate)
    so_far = informing = None if given is None else as_grades(given)
    model = rater_model(ds, so_far)
    if so_far is not None and not isinstance(model, GradeModel):
        warn("A dup score ignores the grades so far. A uvc or panel dataset would use them.")
        informing = None
    scores = scores_of(model, measure, informing, cutoff)
    if so_far is None and "votes" in model.ds:
        so_far = as_grades(model.ds)
    words, counts = grades_so_far(model, so_far)
    marks = marks_of(model.ds, so_far)
    keep = _unseen(marks, model.ds)
    if enough is not None:
        require_at_least("enough", enough, 1)
        if so_far is None:
            raise InputError("enough counts the readings so far. Pass them with --grades (given=).")
        keep &= counts < enough

    columns = {
        "case": model.ds["case"].values,
        "score": scores,
        "refer": False,
        "grades": words,
        "epistemic": model.entropy["epistemic"],
        "doubtful": _doubtful(model, validation, keep),
    }
    if marks.group is not None:
        columns[SEEN_GROUP] = marks.group
    table = pd.DataFrame(columns)[keep]
    table = table.sort_values("score", ascending=False, kind="stable", ignore_index=True)
    table.attrs["seen_cases"] = int(marks.case.sum())
    table.attrs["seen_group_cases"] = returning = int(np.sum(table.get(SEEN_GROUP, 0)))
    if returning:
        warn(
            f"The list keeps {format_count(returning, 'new case')} of groups that were in training, "
            f"marked in {SEEN_GROUP}. Their scores may be too sure."
        )
    if budget is None:
        table.attrs["cutoff"] = _rate_cutoff(model, amount, validation, measure, informing, cutoff)
        table["refer"] = table["score"] > table.attrs["cutoff"]
    else:
        table["refer"] = within_budget(amount, len(table))
    return table


def within_budget(amount: float | int, cases: int) -> np.ndarray:
    return np.arange(cases) < (amount if isinstance(amount, int) else int(amount * cases + 1e-9))


def _unseen(marks: Marks, ds: xr.Dataset) -> np.ndarray:
    by_content = "" if "case" in ds.coords else " Without ids, equal inputs count as one case."
    if marks.case.all():
        raise InputError(
            f"Every case was used in training, so no score is held out.{by_content} Predict other "
            "cases."
        )
    if marks.case.any():
        warn(
            f"The list leaves out {format_count(int(marks.case.sum()), 'case')} that the ensemble saw "
            f"in training, whose scores are not held out.{by_content}"
        )
    return ~marks.case


def _doubtful(model: RaterModel, validation: Predictions | None, keep: np.ndarray) -> np.ndarray:
    epistemic, level = model.entropy["epistemic"], cutoffs.EPISTEMIC_QUANTILE
    limit = cutoffs.epistemic_cutoff(model, validation, level)
    if limit is None:
        limit = float(np.quantile(epistemic[keep], level))
        warn(
            f"There are no validation cases, so doubtful marks the top {1 - level:.0%} of these "
            "cases whatever they are like. Pass their predictions with --validation (validation=)."
        )
    cutoffs.warn_if_unlike(epistemic[keep] > limit, 1 - level, "high epistemic uncertainty")
    return (epistemic > limit) | flagged(model.ds, OUT_OF_RANGE)


def grades_so_far(model: RaterModel, given: xr.Dataset | None) -> tuple[np.ndarray, np.ndarray]:
    """Each case's readings in words, and their number."""
    cases = model.ds.sizes["case"]
    if given is None:
        return np.full(cases, "", dtype=object), np.zeros(cases)
    so_far, labels = readings_of(model.ds, given), as_text(given.grade.values)
    if isinstance(model, GradeModel):
        so_far, labels = model.in_classes(so_far, given), as_text(model.ds["class"].values)
    return in_words(so_far, labels, cases), np.bincount(so_far["case"], so_far["count"], cases)


def in_words(so_far: pd.DataFrame, labels: np.ndarray, cases: int) -> np.ndarray:
    words = np.full(cases, "", dtype=object)
    for case, grade, rater, times in so_far.itertuples(index=False):
        text = labels[grade]
        if rater:
            text += f" ({rater})"
        elif times > 1:
            text += f" x{times}"
        words[case] += f"; {text}" if words[case] else text
    return words


def reference_cases(
    model: RaterModel, validation: Predictions | None, usual_score: bool
) -> xr.Dataset | None:
    """Saved quantiles are those of the usual score, so for another any marked cases have to do."""
    cases = cutoffs.validation_cases(model, validation)
    if cases is None and not usual_score and (rows := marked(model.ds, "validation")).any():
        return model.ds.isel(case=rows)
    return cases


def warn_of_few(rate: float, size: int) -> None:
    if 0 < rate * size < 20:
        warn(
            f"The cut-off rests on {size:,} validation cases, so the share referred may be far "
            f"from {rate:.0%}."
        )


def _rate_cutoff(
    model: RaterModel,
    rate: float,
    validation: Predictions | None,
    measure: MeasureOrPairs | None,
    given: xr.Dataset | None,
    cutoff: Grade | None,
) -> float:
    usual_score = measure is None and given is None and cutoff is None
    cases = reference_cases(model, validation, usual_score)
    if cases is None:
        limit, size = model.record.score_quantile(1 - rate), model.record.validation_cases
        if limit is None or not usual_score:
            raise InputError(NEEDS_VALIDATION)
    else:
        size = cases.sizes["case"]
        if given is None:
            scores, weights = scores_of(rater_model(cases), measure, None, cutoff), np.ones(size)
        else:
            first = after_each_reading(cases, given, cutoff)
            scores, weights = first["score"].to_numpy(), first["weight"].to_numpy()
        order = np.argsort(scores)
        below = np.cumsum(weights[order]) / weights.sum()
        limit = float(scores[order][np.searchsorted(below[:-1], 1 - rate)])
    warn_of_few(rate, size)
    return limit


def after_each_reading(cases: xr.Dataset, given: xr.Dataset, cutoff: Grade | None) -> pd.DataFrame:
    """Each reading of a validation `case` as its first, with the `score` then and a `weight`.

    `disputes` is the share of the case's other readings that differ from it.
    """
    if "votes" not in cases:
        cases = with_grades(cases, given)
    graded = as_grades(cases)
    model = rater_model(cases, graded)
    if not isinstance(model, GradeModel):
        raise InputError("The validation predictions are dup's. Give those of the same ensemble.")
    first, count = readings(graded), graded.votes.values.sum(1)
    shares = disputed(graded, sides(graded["grade"].values, values_of(graded), cutoff))["share"]
    first.loc[count[first["case"]] > 1, "disputes"] = shares.to_numpy()
    first = model.in_classes(first, graded)
    if not names_raters(given):
        first["rater"] = ""
    scores = model.after_one_reading(first, cutoff, model.training_rates(given, first, cutoff))
    weight = first["count"] / count[first["case"]]
    return first.assign(case=cases["case"].values[first["case"]], score=scores, weight=weight)

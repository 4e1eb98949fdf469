"""One referral list for several findings: a case's score is the sum of its findings'."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ensunc.analysis.rater_model import GradeModel, PanelModel, rater_model
from ensunc.analysis.score import scores_of
from ensunc.data.labels import as_text
from ensunc.data.marks import SEEN_GROUP, seen_cases
from ensunc.errors import (
    InputError,
    format_count,
    format_list,
    prefix_messages,
    require_at_least,
    warn,
)
from ensunc.grades.votes import as_grades
from ensunc.hints import MeasureOrPairs
from ensunc.referral import disagreement as referral
from ensunc.referral.disagreement import refer_one

# A finding is named if its chance of a dispute is at least this share of the case's highest.
_NAMED_SHARE = 0.5
_MOST_NAMED = 3
# How many of a validation case's readings stand in for its first.
_FIRST_READINGS = 12


# By finding, the arguments of `refer_one` but for the amount.
ByFinding = dict[str, dict[str, Any]]


def joint_list(every: ByFinding, enough: int | None) -> pd.DataFrame:
    """Highest score first, with no case referred yet."""
    lists = {}
    for name, options in every.items():
        with prefix_messages(name):
            lists[name] = refer_one(budget=0, **options)
    table = _joined(lists, every)
    if enough is not None:
        table = table[~table["case"].isin(_read_enough(every, enough))].reset_index(drop=True)
    return table


def joint_label_list(lists: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """A reading serves all of a case's findings, so their gains add up."""
    listed = pd.concat({name: each.set_index("case") for name, each in lists.items()}, axis=1)
    table = _summed(listed, list(lists))[0]
    table["readings"] = _column(listed, "readings").max(axis=1).to_numpy(dtype=int)
    table["model_voted"] = _column(listed, "model_voted").eq(True).any(axis=1).to_numpy()
    return _with_each(table, listed, "label", "confidence", "score")


def _column(listed: pd.DataFrame, key: str) -> pd.DataFrame:
    return pd.DataFrame(listed.xs(key, axis=1, level=1))


def _with_each(table: pd.DataFrame, listed: pd.DataFrame, *keys: str) -> pd.DataFrame:
    each = [_column(listed, key).add_prefix(f"{key}_").reset_index(drop=True) for key in keys]
    return pd.concat([table, *each], axis=1)


def _summed(listed: pd.DataFrame, findings: list[str]) -> tuple[pd.DataFrame, np.ndarray]:
    """The columns that every list starts with, and which findings (case, finding) it names."""
    scores, names = _column(listed, "score").fillna(0).to_numpy(float), np.array(findings, object)
    order = np.argsort(-scores, axis=1, kind="stable")[:, :_MOST_NAMED]
    leading = np.take_along_axis(scores, order, 1)
    kept = (leading >= _NAMED_SHARE * leading[:, :1]) & (leading > 0)
    named = np.zeros(scores.shape, dtype=bool)
    np.put_along_axis(named, order, kept, 1)
    grades = [
        " | ".join(f"{name}: {text}" for name, text in zip(names, row, strict=True) if text)
        for row in _column(listed, "grades").fillna("").to_numpy()
    ]
    columns = {
        "case": listed.index,
        "score": scores.sum(1),
        "refer": False,
        "findings": ["; ".join(names[row[its]]) for row, its in zip(order, kept, strict=True)],
        "grades": grades,
    }
    return pd.DataFrame(columns), named


def _read_enough(every: ByFinding, enough: int) -> list[object]:
    """A reader reads the whole case, so it has as many readings as its most read finding."""
    require_at_least("enough", enough, 1)
    cases, known = [], False
    for options in every.values():
        so_far = options["given"]
        if so_far is None and "votes" in options["ds"]:
            so_far = options["ds"]
        if so_far is not None:
            so_far, known = as_grades(so_far), True
            model = rater_model(options["ds"], so_far)
            cases += list(
                model.ds["case"].values[referral.grades_so_far(model, so_far)[1] >= enough]
            )
    if not known:
        raise InputError("enough counts the readings so far. Pass them with --grades (given=).")
    return cases


def measure_of_a_chance(options: Mapping[str, Any], first_grades: bool) -> MeasureOrPairs | None:
    """Scores are added up, so each must be a chance. A classifier's spread is not one."""
    model, measure = rater_model(options["ds"]), options["measure"]
    is_classifier = isinstance(model, GradeModel) and not isinstance(model, PanelModel)
    if is_classifier and measure not in (None, "pairs", "disagree"):
        raise InputError(
            f"{measure} is no chance, so it cannot be added over findings. Leave it out."
        )
    if measure is None and isinstance(model, GradeModel) and (is_classifier or first_grades):
        return "pairs"
    return measure


def _joined(lists: dict[str, pd.DataFrame], every: ByFinding) -> pd.DataFrame:
    datasets = [rater_model(options["ds"]).ds for options in every.values()]
    seen = {case for ds in datasets for case in ds["case"].values[seen_cases(ds)]}
    listed = pd.concat({name: each.set_index("case") for name, each in lists.items()}, axis=1)
    cases = pd.unique(np.concatenate([ds["case"].values for ds in datasets]))
    listed = listed.loc[[case for case in cases if case in listed.index and case not in seen]]
    if (lacking := _column(listed, "score").isna().any(axis=1)).any():
        warn(
            f"Some finding has no prediction for {format_count(int(lacking.sum()), 'case')} "
            f"({format_list(listed.index[lacking], 3)}), whose scores are then too low. Add them."
        )
    table, named = _summed(listed, list(lists))
    table["epistemic"] = _column(listed, "epistemic").sum(axis=1).to_numpy()
    table["doubtful"] = (_column(listed, "doubtful").eq(True).to_numpy() & named).any(1)
    if any(SEEN_GROUP in each for each in lists.values()):
        table[SEEN_GROUP] = _column(listed, SEEN_GROUP).eq(True).any(axis=1).to_numpy()
    table = _with_each(table, listed, "score")
    table = table.sort_values("score", ascending=False, kind="stable", ignore_index=True)
    table.attrs = {
        "seen_cases": len(seen),
        "seen_group_cases": int(np.sum(table.get(SEEN_GROUP, 0))),
    }
    return table


def rate_cutoff(every: ByFinding, rate: float) -> float:
    """From the sums of the validation cases' scores, since a case's findings go together."""
    each = []
    for name, options in every.items():
        with prefix_messages(name):
            each.append(_validation_scores(options))
    sums = summed_over_findings(each)
    referral.warn_of_few(rate, len(sums) // _FIRST_READINGS)
    return float(np.quantile(sums["score"], 1 - rate, method="inverted_cdf"))


def _validation_scores(options: Mapping[str, Any]) -> pd.DataFrame:
    cases = referral.reference_cases(rater_model(options["ds"]), options["validation"], False)
    if cases is None:
        raise InputError(referral.NEEDS_VALIDATION)
    model, cutoff = rater_model(cases), options["cutoff"]
    unread = scores_of(model, options["measure"], None, cutoff)
    scores = pd.DataFrame(
        {"case": cases["case"].values, "rater": "", "weight": 1.0, "score": unread}
    )
    if options["given"] is None or not isinstance(model, GradeModel):
        return scores
    first = referral.after_each_reading(cases, as_grades(options["given"]), cutoff)
    return pd.concat(
        [first[scores.columns], scores[~scores["case"].isin(first["case"])]], ignore_index=True
    )


def summed_over_findings(each: list[pd.DataFrame]) -> pd.DataFrame:
    """Sums by `case` and `draw` of its first reading, for the cases that all findings have.

    A finding's rows are a `case`'s possible first readings, whose `weight` sums to 1. They go by
    their `rater`, so that one draw is the same rater's for all findings.
    """
    drawn = []
    for first in each:
        first = first.sample(frac=1, random_state=0).sort_values("rater", kind="stable")
        reached = first.groupby("case")["weight"].cumsum()
        first = first.drop(columns=["rater", "weight"]).assign(case=as_text(first["case"]))
        for draw in range(_FIRST_READINGS):
            chosen = first[reached > (draw + 0.5) / _FIRST_READINGS].drop_duplicates("case")
            drawn.append(chosen.assign(draw=draw))
    by_draw = pd.concat(drawn).groupby(["case", "draw"])
    sums = by_draw.sum(numeric_only=True, min_count=1)[by_draw.size() == len(each)].reset_index()
    if sums.empty:
        raise InputError("The findings share no validation case. Give them one split.")
    return sums.assign(weight=1 / _FIRST_READINGS)

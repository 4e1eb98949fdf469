"""`refer`: which cases get a second reading, for one finding or for several."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.analysis import referral
from ensunc.analysis.rater_model import GradeModel, PanelModel, rater_model
from ensunc.analysis.referral import Amount, parse_amount, refer_one
from ensunc.analysis.score import scores_of
from ensunc.errors import InputError, at_least, concerning, counted, listing, warn
from ensunc.findings import by_finding, lone_nodes
from ensunc.grades.votes import as_grades
from ensunc.hints import Grade, Grades, MeasureOrPairs, Predictions
from ensunc.labels import as_text
from ensunc.results.marks import SEEN_GROUP, seen_cases

# A finding is named if its chance of a dispute is at least this share of the case's highest.
_NAMED_SHARE = 0.5
_MOST_NAMED = 3
# How many of a validation case's readings stand in for its first.
_FIRST_READINGS = 12


def refer(
    ds: Predictions,
    *,
    budget: Amount | None = None,
    rate: Amount | None = None,
    measure: MeasureOrPairs | Mapping[str, MeasureOrPairs | None] | None = None,
    given: Grades | None = None,
    cutoff: Grade | Mapping[str, Grade] | None = None,
    enough: int | None = None,
    validation: Predictions | None = None,
) -> pd.DataFrame:
    """A list of cases, highest score first, saying which to refer. Give `budget` or `rate`.

    Cases that the ensemble saw in training are left out, since their scores are not held out. New
    cases of a group that it saw, such as a returning patient's, are kept and marked.

    With a tree of findings there is still a row per case. Its score is its expected number of
    disputed findings; `findings` names the likeliest, and `score_NAME` has each one's chance.

    Args:
        ds: A dataset of predictions, or probabilities (member, case, class).
        budget: Refer the top share ("10%", 0.1) or count (50) of these cases. Shares round down,
            and ties go to the earlier case.
        rate: Refer scores above the cut-off that this share of validation cases exceeds. A
            case's decision then does not depend on the others.
        measure, given, cutoff: As in `score`; `given` holds the grades so far. With several
            findings, `measure` and `cutoff` may be dicts by finding.
        enough: Leave out cases that already have this many readings.
        validation: Predictions for validation cases, with their votes if there is `given`. By
            default those that `ds` marks or remembers.

    Returns:
        `case`, `score`, `refer`, the `grades` so far, `epistemic` entropy, and `doubtful` where
        that is above 95% of validation cases or a feature is far out of range, so that the score
        itself is not to be trusted. Where groups are known, `seen_group`. The `attrs` count the
        `seen_cases` that were left out and the `seen_group_cases` that were kept.

    >>> refer([[[0.9, 0.1], [0.5, 0.5]], [[1, 0], [0.6, 0.4]]], budget=1).refer.to_dict()
    {0: True, 1: False}
    """
    amount = parse_amount(budget, rate)
    arguments = {
        "ds": ds,
        "measure": measure,
        "given": given,
        "cutoff": cutoff,
        "validation": validation,
    }
    every = dict(by_finding(arguments))
    if not every:
        return refer_one(budget=budget, rate=rate, enough=enough, **lone_nodes(arguments))
    if isinstance(given, xr.DataTree):
        _warn_of_unread(list(given.children), every)
    lists = {}
    for name, options in every.items():
        with concerning(name):
            options["measure"] = _measure_of_a_chance(options, first_grades=given is not None)
            lists[name] = refer_one(budget=0, **options)
    table = _joined(lists, every)
    if enough is not None:
        table = table[~table["case"].isin(_read_enough(every, enough))].reset_index(drop=True)
    if budget is None:
        table.attrs["cutoff"] = _rate_cutoff(every, amount)
        table["refer"] = table["score"] > table.attrs["cutoff"]
    else:
        table["refer"] = referral.within_budget(amount, len(table))
    return table


def _warn_of_unread(read: list[str], every: dict[str, dict[str, Any]]) -> None:
    if unread := [name for name, options in every.items() if options["given"] is None]:
        warn(
            f"The grades so far have no finding {listing(unread)}, which counts as unread. They "
            f"have {listing(read, 30)}; correct any that is spelt differently."
        )


def _read_enough(every: dict[str, dict[str, Any]], enough: int) -> list[object]:
    """A reader reads the whole case, so it has as many readings as its most read finding."""
    at_least("enough", enough, 1)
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


def _measure_of_a_chance(options: Mapping[str, Any], first_grades: bool) -> MeasureOrPairs | None:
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


def _joined(lists: dict[str, pd.DataFrame], every: dict[str, dict[str, Any]]) -> pd.DataFrame:
    datasets = [rater_model(options["ds"]).ds for options in every.values()]
    seen = {case for ds in datasets for case in ds["case"].values[seen_cases(ds)]}
    listed = pd.concat({name: each.set_index("case") for name, each in lists.items()}, axis=1)
    cases = pd.unique(np.concatenate([ds["case"].values for ds in datasets]))
    listed = listed.loc[[case for case in cases if case in listed.index and case not in seen]]

    def column(key: str) -> pd.DataFrame:
        return pd.DataFrame(listed.xs(key, axis=1, level=1))

    if (lacking := column("score").isna().any(axis=1)).any():
        warn(
            f"Some finding has no prediction for {counted(int(lacking.sum()), 'case')} "
            f"({listing(listed.index[lacking], 3)}), whose scores are then too low. Add them."
        )
    scores, names = column("score").fillna(0).to_numpy(float), np.array(list(lists), dtype=object)
    order = np.argsort(-scores, axis=1, kind="stable")[:, :_MOST_NAMED]
    leading = np.take_along_axis(scores, order, 1)
    is_named = (leading >= _NAMED_SHARE * leading[:, :1]) & (leading > 0)
    doubtful = np.take_along_axis(column("doubtful").eq(True).to_numpy(), order, 1)
    grades = column("grades").fillna("").to_numpy()
    table = pd.DataFrame(
        {
            "case": listed.index,
            "score": scores.sum(1),
            "refer": False,
            "findings": [
                "; ".join(names[row[kept]]) for row, kept in zip(order, is_named, strict=True)
            ],
            "grades": [
                " | ".join(f"{name}: {text}" for name, text in zip(names, row, strict=True) if text)
                for row in grades
            ],
            "epistemic": column("epistemic").sum(axis=1).to_numpy(),
            "doubtful": (doubtful & is_named).any(1),
        }
    )
    if any(SEEN_GROUP in each for each in lists.values()):
        table[SEEN_GROUP] = column(SEEN_GROUP).eq(True).any(axis=1).to_numpy()
    table = pd.concat([table, column("score").add_prefix("score_").reset_index(drop=True)], axis=1)
    table = table.sort_values("score", ascending=False, kind="stable", ignore_index=True)
    table.attrs = {
        "seen_cases": len(seen),
        "seen_group_cases": int(np.sum(table.get(SEEN_GROUP, 0))),
    }
    return table


def _rate_cutoff(every: dict[str, dict[str, Any]], rate: float) -> float:
    """From the sums of the validation cases' scores, since a case's findings go together."""
    each = []
    for name, options in every.items():
        with concerning(name):
            each.append(_validation_scores(options))
    shared = each[0].index
    for scores in each:
        shared = shared.intersection(scores.index)
    if shared.empty:
        raise InputError("The findings share no validation case. Give them one split.")
    referral.warn_of_few(rate, len(shared))
    sums = np.sum([scores.loc[shared].to_numpy() for scores in each], axis=0)
    return float(np.quantile(sums, 1 - rate, method="inverted_cdf"))


def _validation_scores(options: Mapping[str, Any]) -> pd.DataFrame:
    """(case, first reading). Readings go by their raters' names, alike for all findings."""
    cases = referral.reference_cases(rater_model(options["ds"]), options["validation"], False)
    if cases is None:
        raise InputError(referral.NEEDS_VALIDATION)
    model, cutoff = rater_model(cases), options["cutoff"]
    unread = scores_of(model, options["measure"], None, cutoff)
    scores = pd.DataFrame(np.tile(unread[:, None], _FIRST_READINGS), as_text(cases["case"].values))
    if options["given"] is not None and isinstance(model, GradeModel):
        first = referral.after_each_reading(cases, as_grades(options["given"]), cutoff)
        first = first.sample(frac=1, random_state=0).sort_values("rater", kind="stable")
        reached = first.groupby("case")["weight"].cumsum()
        for draw in scores:
            chosen = first[reached > (int(draw) + 0.5) / _FIRST_READINGS].drop_duplicates("case")
            scores.loc[as_text(chosen["case"]), draw] = chosen["score"].to_numpy()
    return scores

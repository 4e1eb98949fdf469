"""The cut-off that keeps a promise on missed disputes: conformal risk control over groups."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.analysis.matching import readings_of, with_grades
from ensunc.analysis.rater_model import GradeModel, rater_model
from ensunc.analysis.score import scores_of
from ensunc.analysis.seen import marks_of
from ensunc.data.labels import as_text, positions
from ensunc.errors import InputError, format_count, prefix_messages, warn
from ensunc.grades.pairs import sides
from ensunc.grades.votes import as_grades, raters_vary, values_of
from ensunc.hints import MeasureOrPairs, Predictions
from ensunc.measures.spread import is_high, pair_share, threshold_for, vote_spread
from ensunc.predictions.dataset import as_predictions
from ensunc.referral.disagreement import after_each_reading
from ensunc.referral.several_findings import ByFinding, summed_over_findings

NEEDS_CASES = (
    "A promise needs graded cases that the ensemble never saw, not even to stop training. Pass "
    "their predictions with --validation (validation=), and their votes in them or among the "
    "grades."
)


@dataclass(frozen=True)
class Promise:
    """Referring scores of at least `cutoff` keeps it. `share` of the calibration cases have one."""

    cutoff: float
    share: float
    groups: int


def calibrated(options: dict[str, Any]) -> dict[str, Any]:
    """With graded `validation` cases that are unseen, and `given` only if it tells of `ds`."""
    if options["validation"] is None:
        raise InputError(NEEDS_CASES)
    given = None if options["given"] is None else as_grades(options["given"])
    ds, cases = as_predictions(options["ds"]), as_predictions(options["validation"])
    if "votes" not in cases:
        if given is None:
            raise InputError(f"The validation predictions hold no votes. {NEEDS_CASES}")
        cases = with_grades(cases, given)
    seen, of_seen_group = marks_of(cases, None)
    if of_seen_group is not None:
        seen = seen | of_seen_group
    if seen.all():
        raise InputError(
            f"The ensemble has seen every validation case, or its group. {NEEDS_CASES}"
        )
    if seen.any():
        warn(
            f"The promise leaves out {format_count(int(seen.sum()), 'validation case')} that the "
            "ensemble saw, or whose group it did."
        )
    cases = cases.isel(case=~seen)
    _warn_if_same_cases(ds, cases)
    if given is not None and "case" in given.coords and "case" in ds.coords:
        read = given["case"].values[given.votes.values.any(1)]
        given = given if (positions(ds["case"].values, read) >= 0).any() else None
    return options | {"validation": cases, "given": given}


def _warn_if_same_cases(ds: xr.Dataset, cases: xr.Dataset) -> None:
    if "case" not in ds.coords or "case" not in cases.coords:
        return
    if shared := int((positions(ds["case"].values, cases["case"].values) >= 0).sum()):
        warn(
            f"The cut-off comes from the grades of {format_count(shared, 'case')} with this list's "
            "ids. If they are the same cases, it shows what the promise takes, and does not test "
            "it."
        )


def promised(
    table: pd.DataFrame,
    every: ByFinding,
    measures: Mapping[str, MeasureOrPairs | None],
    miss: float,
) -> pd.DataFrame:
    """The list with its referrals. `measures` are those that were asked for, by finding."""
    each, targets = [], []
    for name, options in every.items():
        with prefix_messages(name):
            items, target = _disputes(options, measures[name])
        each.append(items)
        targets.append(target)
    items = each[0] if "" in every else summed_over_findings(each)
    cases = next(iter(every.values()))["validation"]
    groups = as_text(cases["group" if "group" in cases else "case"].values)
    items["group"] = groups[positions(items["case"], cases["case"].values)]
    promise = keep_promise(items.dropna(subset="disputes"), miss)
    table["refer"] = table["score"] >= promise.cutoff
    unread = (table["grades"] == "") & ("second" in targets)
    table["refer"] |= unread
    table.attrs["cutoff"] = promise.cutoff
    table.attrs["promise"] = (
        f"In new groups like the {promise.groups:,} that set the cut-off, with no more disputes "
        f"each than the most among them, this misses on average at most {100 * miss:g}% of "
        f"disputes ({', '.join(dict.fromkeys(targets))}). It takes {promise.share:.0%} of their "
        "cases. A single batch can miss more."
    )
    if unread.any():
        table.attrs["promise"] += (
            f" Referred too: {format_count(int(unread.sum()), 'case')} without a first reading."
        )
    return table


def _disputes(
    options: Mapping[str, Any], measure: MeasureOrPairs | None
) -> tuple[pd.DataFrame, str]:
    """The validation cases' items, with NaN `disputes` under two readings; and their target."""
    cases, given, cutoff = as_grades(options["validation"]), options["given"], options["cutoff"]
    model, votes = rater_model(cases, cases), cases.votes.values
    side = sides(cases["grade"].values, values_of(cases), cutoff)
    if given is not None and isinstance(model, GradeModel):
        _warn_if_read_again(options["ds"], given)
        first = after_each_reading(cases, given, cutoff)
        return first[["case", "rater", "weight", "score", "disputes"]], "second"
    target = measure or ("pairs" if cutoff is not None or raters_vary(cases) else model.measure)
    if target == "pairs":
        disputes = pair_share(votes if cutoff is None else votes @ np.eye(2)[side])
    else:
        spread = vote_spread(votes, target, values_of(cases))
        threshold = threshold_for(
            target, model.record.threshold if target == model.measure else None
        )
        disputes = np.where(np.isnan(spread), np.nan, is_high(spread, threshold))
    scores = scores_of(model, options["measure"], None, cutoff)
    columns = {"rater": "", "weight": 1.0, "score": scores, "disputes": disputes}
    return pd.DataFrame({"case": cases["case"].values} | columns), target


def _warn_if_read_again(ds: Predictions, given: xr.Dataset) -> None:
    if again := int(
        (readings_of(as_predictions(ds), given).groupby("case")["count"].sum() > 1).sum()
    ):
        warn(
            f"The promise is about a second reading, so it does not cover {format_count(again, 'case')} "
            "with two or more. --enough 2 leaves those out."
        )


def keep_promise(items: pd.DataFrame, miss: float) -> Promise:
    """Items have a `group`, a `score`, their expected `disputes` and a `weight` in cases.

    A group's loss is its missed disputes less `miss` times all of its disputes. The losses must sum
    to at most 0 even with one more group, which has as many disputes as any and misses them all
    (Angelopoulos et al., 2024).
    """
    items = items.assign(disputes=items["disputes"] * items["weight"])
    by_group = items.groupby("group")["disputes"].sum()
    most, total = by_group.max(), by_group.sum()
    if not total > 0:
        raise InputError("No validation case has two raters who differ. Add such cases.")
    allowed = miss * total - (1 - miss) * most
    if allowed < 0:
        needed = int(np.ceil(len(by_group) * (1 - miss) * most / (miss * total)))
        raise InputError(
            f"A promise to miss at most {100 * miss:g}% needs about {needed:,} validation groups "
            f"like these, and there are {len(by_group):,}. Add groups, or give a miss of at least "
            f"{int(100 * most / (most + total)) + 1}%."
        )
    by_score = items.groupby("score")[["disputes", "weight"]].sum()
    first = int(np.searchsorted(by_score["disputes"].cumsum(), allowed + 1e-9, side="right"))
    share = by_score["weight"].iloc[first:].sum() / by_score["weight"].sum()
    return Promise(float(by_score.index[first]), float(share), len(by_group))

"""The cut-off for `refer(miss=...)`: conformal risk control of the share of missed disputes."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.analysis.choose_model import disagreement_model
from ensunc.analysis.mask_model import MaskModel
from ensunc.analysis.matching import readings_of, with_grades
from ensunc.analysis.rater_model import RaterModel
from ensunc.analysis.score import compute_scores
from ensunc.analysis.seen import marks_of
from ensunc.data.labels import as_text, positions
from ensunc.errors import InputError, format_count, prefix_messages, warn
from ensunc.grades.answers import (
    as_answers,
    count_readings,
    has_answers,
    pair_disagreement,
    raters_vary,
)
from ensunc.grades.pairs import sides
from ensunc.grades.votes import holds_measurements, values_of
from ensunc.hints import Grade, MeasureOrPairs
from ensunc.measures.spread import is_high, pair_share, threshold_for, vote_spread
from ensunc.referral.first_readings import score_first_readings, sum_over_findings
from ensunc.referral.request import Request, Requests

# The target where a dispute is a second reading that differs from the first.
SECOND_READING = "second"
NOT_FOR_MASKS = "`miss` is only for grades and measurements. With masks, give `budget` or `rate`."
_NEEDS_CASES = (
    "`miss` needs graded cases that the ensemble never saw, not even to stop training. Pass "
    "their predictions with `validation`, and their votes in them or among the grades."
)


@dataclass(frozen=True)
class RiskControl:
    """Referring the scores of at least `cutoff` keeps the expected miss rate within its limit.

    That refers `share_referred` of the calibration cases, which are in `groups` groups. `targets`
    says what counts as a dispute, for each finding.
    """

    cutoff: float
    share_referred: float
    groups: int
    targets: list[str]


def select_calibration_cases(request: Request) -> Request:
    """Reduce `validation` to graded, unseen cases. Drop `given` if it has no reading of `ds`."""
    if request.validation is None:
        raise InputError(_NEEDS_CASES)
    assert request.ds is not None
    if isinstance(request.model, MaskModel):
        raise InputError(NOT_FOR_MASKS)
    ds, cases = request.model.ds, request.model_of(request.validation).ds
    given = request.given
    if not has_answers(cases):
        if given is None:
            raise InputError(f"The validation predictions hold no votes. {_NEEDS_CASES}")
        cases = with_grades(cases, given)
    cases = _unseen_cases(cases)
    _warn_if_same_cases(ds, cases)
    if given is not None and "case" in given.coords and "case" in ds.coords:
        read = given["case"].values[count_readings(given) > 0]
        if (positions(ds["case"].values, read) < 0).all():
            given = None
    return replace(request, validation=cases, given=given)


def _unseen_cases(cases: xr.Dataset) -> xr.Dataset:
    marks = marks_of(cases, None)
    seen = marks.case if marks.group is None else marks.case | marks.group
    if seen.all():
        raise InputError(
            f"The ensemble has seen every validation case, or its group. {_NEEDS_CASES}"
        )
    if seen.any():
        warn(
            f"The cut-off leaves out {format_count(int(seen.sum()), 'validation case')}, because "
            "the ensemble saw them or their group in training."
        )
    return cases.isel(case=~seen)


def _warn_if_same_cases(ds: xr.Dataset, cases: xr.Dataset) -> None:
    if "case" not in ds.coords or "case" not in cases.coords:
        return
    shared = int((positions(ds["case"].values, cases["case"].values) >= 0).sum())
    if shared:
        warn(
            f"The cut-off comes from the grades of {format_count(shared, 'case')} with this list's "
            "ids. If they are the same cases, this list does not test it. Validate it on new ones."
        )


def control_risk(
    requests: Requests, target_measures: dict[str, MeasureOrPairs | None], miss: float
) -> RiskControl:
    """`target_measures` define a dispute in each finding. The requests define the scores."""
    tables, targets = {}, []
    for finding, request in requests.items():
        with prefix_messages(finding):
            tables[finding], target = _scores_and_disputes(request, target_measures[finding])
        targets.append(target)
    table = sum_over_findings(tables)
    cases = next(iter(requests.values())).validation
    assert isinstance(cases, xr.Dataset)
    groups = as_text(cases["group" if "group" in cases else "case"].values)
    table["group"] = groups[positions(table["case"], cases["case"].values)]
    table = table.dropna(subset="disputes")
    cutoff, share_referred = _conformal_cutoff(table, miss)
    return RiskControl(cutoff, share_referred, table["group"].nunique(), targets)


def _scores_and_disputes(
    request: Request, target_measure: MeasureOrPairs | None
) -> tuple[pd.DataFrame, str]:
    """The calibration cases' table, and the name of its target. One reading gives NaN disputes."""
    assert request.validation is not None
    cases = as_answers(request.validation)
    model = disagreement_model(cases, cases)
    given, cutoff = request.given, request.cutoff
    if given is not None and model.uses_readings:
        _warn_if_read_twice(request.model.ds, given)
        first = score_first_readings(cases, given, cutoff)
        return first[["case", "rater", "weight", "score", "disputes"]], SECOND_READING
    disputes, target = _disputes(cases, model, target_measure, cutoff)
    scores = compute_scores(model, request.measure, None, cutoff)
    columns = {"rater": "", "weight": 1.0, "score": scores, "disputes": disputes}
    return pd.DataFrame({"case": cases["case"].values} | columns), target


def _disputes(
    cases: xr.Dataset, model: RaterModel, target: MeasureOrPairs | None, cutoff: Grade | None
) -> tuple[np.ndarray, str]:
    if holds_measurements(cases):
        return pair_disagreement(cases), "pairs"
    side = sides(cases["grade"].values, values_of(cases), cutoff)
    if target is None:
        target = "pairs" if cutoff is not None or raters_vary(cases) else model.measure
    votes = cases.votes.values
    if target == "pairs":
        disputes = pair_share(votes if cutoff is None else votes @ np.eye(2)[side])
    else:
        spread = vote_spread(votes, target, values_of(cases))
        recorded = model.record.threshold if target == model.measure else None
        is_disputed = is_high(spread, threshold_for(target, recorded))
        disputes = np.where(np.isnan(spread), np.nan, is_disputed)
    return disputes, target


def _warn_if_read_twice(ds: xr.Dataset, given: xr.Dataset) -> None:
    n_readings = readings_of(ds, given).groupby("case")["count"].sum()
    read_twice = int((n_readings > 1).sum())
    if read_twice:
        warn(
            "The limit on missed disputes is about a second reading, so it does not cover "
            f"{format_count(read_twice, 'case')} with two or more. `enough=2` leaves those out."
        )


def _conformal_cutoff(table: pd.DataFrame, miss: float) -> tuple[float, float]:
    """The highest cut-off that controls the risk, and the share of cases that it refers.

    Each row has a `group`, a `score`, its expected `disputes` and a `weight` in cases. A group's
    loss is its missed disputes minus `miss` times all of its disputes. The losses must sum to at
    most 0 even with one more group, which has as many disputes as any and misses them all
    (Angelopoulos et al., 2024).
    """
    table = table.assign(disputes=table["disputes"] * table["weight"])
    by_group = table.groupby("group")["disputes"].sum()
    largest, total = by_group.max(), by_group.sum()
    if not total > 0:
        raise InputError("No validation case has two raters who differ. Add such cases.")
    allowed = miss * total - (1 - miss) * largest
    if allowed < 0:
        needed = int(np.ceil(len(by_group) * (1 - miss) * largest / (miss * total)))
        raise InputError(
            f"Missing at most {100 * miss:g}% of disputes needs about {needed:,} validation groups "
            f"like these, and there are {len(by_group):,}. Add groups, or set `miss` to at least "
            f"{int(100 * largest / (largest + total)) + 1}%."
        )
    by_score = table.groupby("score")[["disputes", "weight"]].sum()
    first = int(np.searchsorted(by_score["disputes"].cumsum(), allowed + 1e-9, side="right"))
    share = by_score["weight"].iloc[first:].sum() / by_score["weight"].sum()
    return float(by_score.index[first]), float(share)

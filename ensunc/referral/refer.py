"""Decide which cases get another reading, for one finding or for several."""

from collections.abc import Mapping
from dataclasses import replace
from typing import get_args

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.data.findings import UNNAMED, by_finding, leaves_to_datasets
from ensunc.errors import (
    InputError,
    format_list,
    prefix_messages,
    require_at_least,
    require_one_of,
    warn,
)
from ensunc.grades.answers import MaskFiles, are_masks, as_answers
from ensunc.grades.votes import holds_measurements
from ensunc.hints import Goal, Grade, Grades, MeasureOrPairs, Predictions
from ensunc.predictions.regression import is_regression
from ensunc.referral.disagreement import count_readings, disagreement_table
from ensunc.referral.label_gain import label_gain_table
from ensunc.referral.rate import rate_cutoff
from ensunc.referral.request import Amount, Request, Requests, map_findings, parse_amount
from ensunc.referral.risk_control import (
    SECOND_READING,
    RiskControl,
    control_risk,
    select_calibration_cases,
)
from ensunc.referral.several_findings import (
    join_disagreement_tables,
    join_label_tables,
    use_probability_scores,
)
from ensunc.wording.referral import describe_guarantee


def refer(
    ds: Predictions | None,
    *,
    budget: Amount | None = None,
    rate: Amount | None = None,
    miss: Amount | None = None,
    goal: Goal = "disagreement",
    measure: MeasureOrPairs | Mapping[str, MeasureOrPairs | None] | None = None,
    given: Grades | MaskFiles | None = None,
    cutoff: Grade | Mapping[str, Grade] | None = None,
    enough: int | None = None,
    validation: Predictions | None = None,
    tolerance: float | None = None,
) -> pd.DataFrame:
    """Rank cases for another reading, and say which of them to refer.

    Give exactly one of `budget`, `rate` and `miss`.

    Parameters
    ----------
    ds : xarray.Dataset, xarray.DataTree, array_like or None
        Predictions, or probabilities (member, case, class). For the goal "label" it may be None.
        Predictions of masks take `budget` or `rate`.
    budget : str, float or int, optional
        Refer the top share ("10%" or 0.1) or number (50) of these cases. A share rounds down, and
        ties go to the earlier case.
    rate : str or float, optional
        Refer the scores above the cut-off that this share of validation cases exceeds. The
        decision on one case then does not depend on the others.
    miss : str or float, optional
        Refer as few cases as possible, while missing on average at most this share of the disputes
        in new groups like those of `validation`.
    goal : {"disagreement", "label"}, default "disagreement"
        "disagreement" ranks by the chance of a dispute. "label" ranks by the rise, per reading, in
        the chance that `consensus` is right after up to five more readings. It takes a `budget`.
    measure : {"disagree", "variance", "entropy", "pairs"} or dict, optional
        The measure of disagreement, as in `score`. A dict gives one for each finding.
    given : xarray.Dataset, xarray.DataTree, table, path, array_like or Masks, optional
        The grades or the masks so far, as in `score`.
    cutoff : grade or dict, optional
        Count only differences across this grade. A dict gives one for each finding.
    enough : int, optional
        Leave out the cases that already have this many readings.
    validation : xarray.Dataset, xarray.DataTree or array_like, optional
        Predictions for validation cases. By default, these are the cases that `ds` marks, or the
        quantiles that it records. `miss` needs cases that the ensemble never saw. For `miss`, and
        for `rate` with `given`, their votes must be in `validation` or in `given`. For the goal
        "label", they and their votes help to estimate the raters' confusion matrices.
    tolerance : float, optional
        For measurements, a dispute is a difference of more than this, as in `score`.

    Returns
    -------
    pandas.DataFrame
        A row for each case, highest score first, with `case`, `score`, `refer` and the `grades` so
        far.

        The goal "disagreement" adds `epistemic` uncertainty as in `decompose`, `doubtful`, and
        `seen_group` where groups are known. A score is doubtful if that uncertainty is above that
        of 95% of validation cases, or if a feature is far out of range. The `attrs` count the
        `seen_cases` that were left out and the `seen_group_cases` that were kept. With `rate` or
        `miss` they hold the `cutoff`, and with `miss` a sentence that states the guarantee, the
        `promise`.

        The goal "label" adds `readings`, `label`, `confidence` and `model_voted`, as in
        `consensus`.

    Notes
    -----
    Cases that the ensemble saw in training are left out, since their scores are not held out. For
    the goal "label" they stay, and only their readings count. New cases of a group that it saw,
    such as those of a returning patient, are kept and marked.

    With several findings there is still one row for each case, and its score is the sum of its
    findings' scores. The column `findings` names those that count most, and `score_NAME` holds the
    score of each.

    `miss` uses conformal risk control over groups (Angelopoulos et al., 2024). The cut-off is the
    highest for which ``missed + (1 - miss) * largest <= miss * total``, where ``missed`` and
    ``total`` count disputes in the validation cases, and ``largest`` is the most in one group.

    Examples
    --------
    >>> refer([[[0.9, 0.1], [0.5, 0.5]], [[1, 0], [0.6, 0.4]]], budget=1).refer.to_dict()
    {0: True, 1: False}
    >>> refer(None, given=[[2, 0], [0, 2]] * 10 + [[1, 1]], goal="label", budget=1).case[0].item()
    20
    """
    amount = check_request(budget, rate, miss, goal, measure, cutoff)
    if are_masks(given) and (budget is None or goal == "label"):
        raise InputError(
            "With first outlines, cases are ranked by disagreement within a `budget`. Give that, "
            "and leave out `rate`, `miss` and `goal`."
        )
    if ds is None and goal != "label":
        raise InputError(
            "Ranking by disagreement needs predictions. Give them, or use `goal='label'`."
        )
    if enough is not None:
        require_at_least("enough", enough, 1)
    requests = _split_by_finding(ds, given, validation, measure, cutoff)
    requests = {name: replace(each, tolerance=tolerance) for name, each in requests.items()}
    if goal == "label" and any(map(_is_measured, requests.values())):
        raise InputError("`goal='label'` is for grades, and these are measurements. Leave it out.")
    if goal == "label":
        return _refer_within_budget(_rank_by_label_gain(requests, enough), amount)

    target_measures = {finding: request.measure for finding, request in requests.items()}
    if miss is not None:
        requests = map_findings(select_calibration_cases, requests)
    requests = use_probability_scores(requests)
    table = _rank_by_disagreement(requests, enough)
    if UNNAMED in requests and requests[UNNAMED].model.record.tolerance is not None:
        table.attrs["tolerance"] = requests[UNNAMED].model.record.tolerance
    if budget is not None:
        return _refer_within_budget(table, amount)
    if rate is not None:
        table.attrs["cutoff"] = rate_cutoff(requests, amount)
        table["refer"] = table["score"] > table.attrs["cutoff"]
        return table
    return _refer_with_guarantee(table, control_risk(requests, target_measures, amount), amount)


def check_request(
    budget: Amount | None,
    rate: Amount | None,
    miss: Amount | None,
    goal: str,
    measure: object,
    cutoff: object,
) -> float | int:
    """Check the options that do not depend on the cases, and return the amount to refer."""
    require_one_of("goal", goal, get_args(Goal))
    if goal == "label":
        unused = {"rate": rate, "miss": miss, "measure": measure, "cutoff": cutoff}
        for name, value in unused.items():
            if value is not None:
                raise InputError(
                    f"`{name}` is about disagreement. With `goal='label'`, give `budget` and "
                    f"leave out `{name}`."
                )
    return parse_amount(budget, rate, miss)


def _split_by_finding(
    ds: Predictions | None,
    given: Grades | MaskFiles | None,
    validation: object,
    measure: object,
    cutoff: object,
) -> Requests:
    # The first argument decides which findings there are.
    data = {"given": given, "ds": ds} if ds is None else {"ds": ds, "given": given}
    arguments = data | {"validation": validation, "measure": measure, "cutoff": cutoff}
    findings = dict(by_finding(arguments)) or {UNNAMED: leaves_to_datasets(arguments)}
    requests = {}
    for finding, options in findings.items():
        if options["given"] is not None:
            with prefix_messages(finding):
                options["given"] = as_answers(options["given"])
        requests[finding] = Request(**options)
    unread = [finding for finding, request in requests.items() if request.given is None]
    if unread and isinstance(given, xr.DataTree):
        warn(
            f"The grades so far have no finding {format_list(unread)}, which counts as unread. "
            f"They have {format_list(given.children, 30)}; correct any that is spelt differently."
        )
    return requests


def _is_measured(request: Request) -> bool:
    return is_regression(request.ds) or holds_measurements(request.given)


def _rank_by_label_gain(requests: Requests, enough: int | None) -> pd.DataFrame:
    table = join_label_tables(map_findings(label_gain_table, requests))
    if enough is not None:
        table = table[table["readings"] < enough]
    return _sort_by_score(table)


def _rank_by_disagreement(requests: Requests, enough: int | None) -> pd.DataFrame:
    finished = [] if enough is None else _cases_read_enough(requests, enough)
    if UNNAMED in requests:
        # Without validation cases, `doubtful` is relative to the cases that stay in the list.
        return _sort_by_score(disagreement_table(requests[UNNAMED], finished))
    table = join_disagreement_tables(map_findings(disagreement_table, requests), requests)
    return _sort_by_score(table[~table["case"].isin(finished)])


def _cases_read_enough(requests: Requests, enough: int) -> list[object]:
    """A rater reads the whole case, so it has as many readings as its most read finding."""
    counts = map_findings(count_readings, requests)
    if all(request.grades is None for request in requests.values()):
        raise InputError("`enough` counts the readings so far. Pass them with `given`.")
    cases = []
    for finding, request in requests.items():
        cases += list(request.model.ds["case"].values[counts[finding] >= enough])
    return cases


def _sort_by_score(table: pd.DataFrame) -> pd.DataFrame:
    return table.sort_values("score", ascending=False, kind="stable", ignore_index=True)


def _refer_within_budget(table: pd.DataFrame, budget: float | int) -> pd.DataFrame:
    n_referred = budget if isinstance(budget, int) else int(budget * len(table) + 1e-9)
    return table.assign(refer=np.arange(len(table)) < n_referred)


def _refer_with_guarantee(table: pd.DataFrame, control: RiskControl, miss: float) -> pd.DataFrame:
    # A guarantee about second readings does not cover cases without a first, so refer them all.
    unread = (table["grades"] == "") & (SECOND_READING in control.targets)
    table["refer"] = (table["score"] >= control.cutoff) | unread
    table.attrs["cutoff"] = control.cutoff
    table.attrs["promise"] = describe_guarantee(
        miss=miss,
        groups=control.groups,
        share_referred=control.share_referred,
        targets=control.targets,
        unread_cases=int(unread.sum()),
        tolerance=table.attrs.get("tolerance"),
    )
    return table

"""`refer`: which cases get another reading, for one finding or for several."""

from collections.abc import Mapping
from typing import get_args

import pandas as pd
import xarray as xr

from ensunc.data.findings import by_finding, lone_nodes
from ensunc.errors import (
    InputError,
    format_list,
    prefix_messages,
    require_at_least,
    require_one_of,
    warn,
)
from ensunc.hints import Goal, Grade, Grades, MeasureOrPairs, Predictions
from ensunc.referral import several_findings as joint_referral
from ensunc.referral.disagreement import Amount, parse_amount, refer_one, within_budget
from ensunc.referral.label_gain import label_list
from ensunc.referral.risk_control import calibrated, promised
from ensunc.referral.several_findings import ByFinding


def refer(
    ds: Predictions | None,
    *,
    budget: Amount | None = None,
    rate: Amount | None = None,
    miss: Amount | None = None,
    goal: Goal = "disagreement",
    measure: MeasureOrPairs | Mapping[str, MeasureOrPairs | None] | None = None,
    given: Grades | None = None,
    cutoff: Grade | Mapping[str, Grade] | None = None,
    enough: int | None = None,
    validation: Predictions | None = None,
) -> pd.DataFrame:
    """A list of cases, highest score first, saying which to refer. Give `budget`, `rate` or `miss`.

    Cases that the ensemble saw in training are left out, since their scores are not held out; for
    the goal "label" they stay, and people alone decide. New cases of a group that it saw, such as a
    returning patient's, are kept and marked.

    With a tree of findings there is still a row per case. Its score is the sum of its findings';
    `findings` names those that count most, and `score_NAME` has each one's.

    Args:
        ds: A dataset of predictions, or probabilities (member, case, class). For the goal "label"
            it may be None.
        budget: Refer the top share ("10%", 0.1) or count (50) of these cases. Shares round down,
            and ties go to the earlier case.
        rate: Refer scores above the cut-off that this share of validation cases exceeds. A
            case's decision then does not depend on the others.
        miss: Refer as few as possible, while missing on average at most this share of the disputes
            in new groups like those of `validation`.
        goal: "disagreement" ranks by the chance of a dispute. "label" ranks by the rise in the
            chance that `consensus` is right, for each of up to five more readings; it takes a
            budget.
        measure, given, cutoff: As in `score`; `given` holds the grades so far. With several
            findings, `measure` and `cutoff` may be dicts by finding.
        enough: Leave out cases that already have this many readings.
        validation: Predictions for validation cases; by default those that `ds` marks or remembers.
            `miss` needs ones that the ensemble never saw. For `miss`, and for a `rate` with
            `given`, their votes are in them or in `given`. For the goal "label", they and their
            votes add to what is learnt of the raters.

    Returns:
        `case`, `score`, `refer` and the `grades` so far. For disagreement: `epistemic` entropy, and
        `doubtful` where that is above 95% of validation cases or a feature is far out of range, so
        that the score itself is not to be trusted. Where groups are known, `seen_group`. The
        `attrs` count the `seen_cases` that were left out and the `seen_group_cases` that were kept,
        and hold any `cutoff` and `promise`. For a label: `readings`, `label`, `confidence` and
        `model_voted`, as in `consensus`.

    >>> refer([[[0.9, 0.1], [0.5, 0.5]], [[1, 0], [0.6, 0.4]]], budget=1).refer.to_dict()
    {0: True, 1: False}
    >>> refer(None, given=[[2, 0], [0, 2]] * 10 + [[1, 1]], goal="label", budget=1).case[0].item()
    20
    """
    amount = check_request(budget, rate, miss, goal, measure, cutoff)
    if ds is None and goal != "label":
        raise InputError(
            "Disagreement is ranked by predictions. Give them, or give the goal label."
        )
    arguments = {
        "ds": ds,
        "given": given,
        "validation": validation,
        "measure": measure,
        "cutoff": cutoff,
    }
    if ds is None:
        arguments = {"given": given} | arguments
    every = dict(by_finding(arguments)) or {"": lone_nodes(arguments)}
    if isinstance(given, xr.DataTree) and "" not in every:
        _warn_of_unread(list(given.children), every)
    if goal == "label":
        return _for_labels(every, amount, enough)
    if miss is not None:
        return _with_promise(every, amount, enough)
    if "" in every:
        return refer_one(budget=budget, rate=rate, enough=enough, **every[""])
    every = _as_chances(every)
    table = joint_referral.joint_list(every, enough)
    if budget is None:
        table.attrs["cutoff"] = joint_referral.rate_cutoff(every, amount)
        table["refer"] = table["score"] > table.attrs["cutoff"]
    else:
        table["refer"] = within_budget(amount, len(table))
    return table


def check_request(
    budget: Amount | None,
    rate: Amount | None,
    miss: Amount | None,
    goal: str,
    measure: object,
    cutoff: object,
) -> float | int:
    """The amount, if the request makes sense whatever the cases are."""
    require_one_of("goal", goal, get_args(Goal))
    others = {"rate": rate, "miss": miss, "measure": measure, "cutoff": cutoff}
    if goal == "label" and (given := [name for name, value in others.items() if value is not None]):
        raise InputError(
            f"{given[0]} is about disagreement. For the goal label, give a budget and leave "
            f"{given[0]} out."
        )
    return parse_amount(budget, rate, miss)


def _warn_of_unread(read: list[str], every: ByFinding) -> None:
    if unread := [name for name, options in every.items() if options["given"] is None]:
        warn(
            f"The grades so far have no finding {format_list(unread)}, which counts as unread. They "
            f"have {format_list(read, 30)}; correct any that is spelt differently."
        )


def _as_chances(every: ByFinding) -> ByFinding:
    first_grades = any(options["given"] is not None for options in every.values())
    chances: ByFinding = {}
    for name, options in every.items():
        with prefix_messages(name):
            chances[name] = options | {
                "measure": joint_referral.measure_of_a_chance(options, first_grades)
            }
    return chances


def _for_labels(every: ByFinding, budget: float | int, enough: int | None) -> pd.DataFrame:
    lists = {}
    for name, options in every.items():
        with prefix_messages(name):
            lists[name] = label_list(options["ds"], options["given"], options["validation"])
    table = lists[""] if "" in lists else joint_referral.joint_label_list(lists)
    if enough is not None:
        require_at_least("enough", enough, 1)
        table = table[table["readings"] < enough]
    table = table.sort_values("score", ascending=False, kind="stable", ignore_index=True)
    return table.assign(refer=within_budget(budget, len(table)))


def _with_promise(asked: ByFinding, miss: float, enough: int | None) -> pd.DataFrame:
    every: ByFinding = {}
    for name, options in asked.items():
        with prefix_messages(name):
            every[name] = calibrated(options)
    if "" in every:
        table = refer_one(budget=0, enough=enough, **every[""])
    else:
        every = _as_chances(every)
        table = joint_referral.joint_list(every, enough)
    return promised(table, every, {name: asked[name]["measure"] for name in asked}, miss)

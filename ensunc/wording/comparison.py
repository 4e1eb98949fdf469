"""Sentences and printed lines about a comparison of scores, as `compare` returns it."""

from collections.abc import Collection, Mapping, Sequence
from math import nan

import xarray as xr

from ensunc.errors import format_count
from ensunc.measures.significance import (
    beats,
    beats_chance,
    contenders,
    has_reliable_intervals,
    has_too_few_cases,
    has_too_few_groups,
    value_at,
)
from ensunc.wording.names import (
    capitalised,
    in_cell,
    joined,
    method_names_for,
    name_target,
    score_label,
    score_phrase,
    with_interval,
)

_MOST_NAMED = 3


def caveat(table: xr.Dataset) -> str:
    """Say which sources of variation the intervals cover."""
    if repeats := table.attrs.get("repeats"):
        return (
            "The confidence intervals allow for the sample of test cases and, from "
            f"{repeats} runs, for chance in training."
        )
    return (
        "The confidence intervals allow for the sample of test cases, but not for chance in "
        "training. Training again with another random seed could move every result."
    )


def describe_unreliable(table: xr.Dataset) -> str | None:
    """Say why the intervals cannot be relied on, or return None if they can."""
    if has_reliable_intervals(table):
        return None
    if has_too_few_cases(table):
        disputed, undisputed = table.attrs["disputed"], table.attrs["undisputed"]
        return f"{disputed:,} disputed and {undisputed:,} undisputed cases are too few"
    if has_too_few_groups(table):
        return f"{table.attrs['groups']} independent groups of cases are too few"
    return "there are no confidence intervals"


def auc_of(table: xr.Dataset, score: str) -> tuple[float, float, float]:
    auc, low, high = (value_at(table, name, score=score) for name in ("auc", "low", "high"))
    return auc, low, high


def difference_of(table: xr.Dataset, score: str, versus: str) -> tuple[float, float, float]:
    names = ("difference", "difference_low", "difference_high")
    value, low, high = (value_at(table, name, score=score, versus=versus) for name in names)
    return value, low, high


def format_auc(table: xr.Dataset, score: str) -> str:
    """With too few cases it has no interval, since resampling them can give "1.000 to 1.000"."""
    auc, low, high = auc_of(table, score)
    return in_cell((auc, nan, nan) if has_too_few_cases(table) else (auc, low, high))


def describe_left_out(counts: Mapping[str, int]) -> str:
    """Say how many cases were not evaluated, and why. The result is empty if all were."""
    reasons = []
    if seen := counts["seen_cases"]:
        reasons.append(f"{format_count(seen, 'case')} seen in training")
    if in_seen_groups := counts["seen_group_cases"]:
        reasons.append(
            f"{format_count(in_seen_groups, 'new case')} whose patient or other group was seen in "
            "training"
        )
    if not_test := counts["not_test_cases"]:
        reasons.append(f"{format_count(not_test, 'case')} that the grades do not mark as test")
    return f"This leaves out {joined(reasons)}." if reasons else ""


def describe_comparison(table: xr.Dataset, judge_epistemic: bool = True) -> str:
    """Name the best score, say whether its lead is significant, and count what was left out."""
    if not judge_epistemic:
        others = [name for name in table["score"].values if not name.endswith("_epistemic")]
        table = table.sel(score=others, versus=others)
    with method_names_for(table):
        return f"{_describe_best_score(table)} {describe_left_out(table.attrs)}".strip()


def _describe_best_score(table: xr.Dataset) -> str:
    task = f"predicting whether {name_target(table)}"
    if reason := describe_unreliable(table):
        return f"No score can be called the best at {task}, because {reason}."
    best, *others = contenders(table)
    auc = with_interval(*auc_of(table, best), "z.3f")
    if not beats_chance(table, best):
        return (
            f"No score was significantly better than chance at {task}. "
            f"{capitalised(score_phrase(best))} had an AUC of {auc}."
        )
    text = f"{capitalised(score_phrase(best))} had an AUC of {auc} at {task}."
    if tied := [name for name in others if not beats(table, best, name)]:
        return f"{text} It was not significantly better than {_listed(tied)}."
    return f"{text} It was significantly better than {_listed(others) or 'chance'}."


def _listed(scores: list[str]) -> str:
    named = [score_phrase(name) for name in scores[:_MOST_NAMED]]
    if more := len(scores) - len(named):
        named.append(format_count(more, "other score"))
    return joined(named)


def describe_difference(table: xr.Dataset, score: str, versus: str) -> str:
    """Give the paired difference between two AUCs, with the better score first."""
    if value_at(table, "auc", score=score) < value_at(table, "auc", score=versus):
        score, versus = versus, score
    if not has_reliable_intervals(table):
        verdict = "There are too few cases to judge that."
    elif beats(table, score, versus):
        verdict = "That is statistically significant."
    else:
        verdict = "That is not statistically significant."
    value, low, high = difference_of(table, score, versus)
    if round(value, 3) == 0:
        return f"The AUC of {score_phrase(score)} was the same as that of {score_phrase(versus)}."
    return (
        f"The AUC of {score_phrase(score)} was higher than that of {score_phrase(versus)} by "
        f"{with_interval(value, low, high, 'z.3f')}. {verdict}"
    )


def headline_scores(
    table: xr.Dataset, ensembles: Collection[str], classifier: str | None
) -> list[str]:
    """Choose the scores to show first.

    The parts of the ensembles' entropy are hidden, except for the classifier's epistemic part and
    a part that has the best AUC.
    """
    parts = ("total", "aleatoric", "epistemic")
    hidden = {f"{name}_{part}" for name in ensembles for part in parts}
    hidden -= {f"{classifier}_epistemic", contenders(table)[0]}
    return [str(name) for name in table["score"].values if name not in hidden]


def score_lines(table: xr.Dataset, scores: Sequence[str]) -> list[str]:
    """Format a row for each score, under its name in files and in words."""
    width = max(len(name) for name in ("Score", *scores))
    lines = [f"{'Score':<{width}}  {'AUC (95% CI)':<22}  Average precision"]
    for name in scores:
        precision = value_at(table, "average_precision", score=name)
        with method_names_for(table):
            label = "" if score_label(name) == name else score_label(name)
        row = f"{name:<{width}}  {format_auc(table, name):<22}  {precision:<17.3f}  {label}"
        lines.append(row.rstrip())
    return lines


def as_lines(table: xr.Dataset) -> list[str]:
    return [*score_lines(table, table["score"].values.tolist()), describe_comparison(table)]

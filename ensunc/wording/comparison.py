"""Sentences and printed lines about a comparison of scores, as `compare` returns it."""

from collections.abc import Collection, Mapping, Sequence

import xarray as xr

from ensunc.errors import format_count, format_list
from ensunc.measures.significance import (
    beats,
    beats_chance,
    contenders,
    has_reliable_intervals,
    has_too_few_cases,
    has_too_few_groups,
    value_at,
)


def caveat(table: xr.Dataset) -> str:
    """Say which sources of variation the intervals cover."""
    start = "The 95% intervals resample whole groups of held-out cases."
    if repeats := table.attrs.get("repeats"):
        return f"{start} They include the luck of training and of the split, from {repeats} runs."
    return (
        f"{start} They leave out the luck of training: another seed or split can move every figure."
    )


def describe_no_gain(lowest_caught: float, budget: float) -> str | None:
    """Say so if the interval of the share of disputes caught includes what chance would catch."""
    return None if lowest_caught > budget else "That is no gain beyond noise."


def describe_unreliable(table: xr.Dataset) -> str | None:
    """Say why the intervals cannot be relied on, or return None if they can."""
    if has_reliable_intervals(table):
        return None
    if has_too_few_cases(table):
        disputed, undisputed = table.attrs["disputed"], table.attrs["undisputed"]
        return f"{disputed:,} disputed and {undisputed:,} undisputed cases are too few"
    if has_too_few_groups(table):
        return f"{table.attrs['groups']} groups are too few"
    return "there are no intervals"


def format_auc(table: xr.Dataset, score: str) -> str:
    auc, low, high = (value_at(table, name, score=score) for name in ("auc", "low", "high"))
    return f"{auc:.3f} ({low:.3f} to {high:.3f})"


def describe_left_out(counts: Mapping[str, int]) -> str:
    """Say how many cases were not evaluated, and why. The result is empty if all were."""
    reasons = []
    if seen := counts["seen_cases"]:
        reasons.append(f"{format_count(seen, 'case')} seen in training")
    if in_seen_groups := counts["seen_group_cases"]:
        reasons.append(f"{format_count(in_seen_groups, 'new case')} of groups seen in training")
    if not_test := counts["not_test_cases"]:
        reasons.append(f"{format_count(not_test, 'case')} that the grades do not mark as test")
    return f"Left out: {'; '.join(reasons)}." if reasons else ""


def describe_comparison(table: xr.Dataset, judge_epistemic: bool = True) -> str:
    """Name the best score, say whether its lead is significant, and count what was left out."""
    if not judge_epistemic:
        others = [name for name in table["score"].values if not name.endswith("_epistemic")]
        table = table.sel(score=others, versus=others)
    return f"{_describe_best_score(table)} {describe_left_out(table.attrs)}".strip()


def _describe_best_score(table: xr.Dataset) -> str:
    start = f"Against {table.attrs['target']},"
    if reason := describe_unreliable(table):
        return f"{start} {reason} to name a winner."
    best, *others = contenders(table)
    clause = f"{best} leads with an AUC of {format_auc(table, best)}"
    if value_at(table, "auc", score=best) < float(table["auc"].max()) - 0.0005:
        clause = f"total and aleatoric entropy aside, {clause}"
    if not beats_chance(table, best):
        return f"{start} no score is better than chance beyond noise; {clause}."
    if tied := [name for name in others if not beats(table, best, name)]:
        return f"{start} {clause}, but is within noise of {format_list(tied, 4)}."
    return f"{start} {clause}, and beats {format_list(others, 4) or 'chance'} beyond noise."


def describe_difference(table: xr.Dataset, score: str, versus: str) -> str:
    """Give the paired difference between two AUCs, with the better score first."""
    if value_at(table, "auc", score=score) < value_at(table, "auc", score=versus):
        score, versus = versus, score
    if not has_reliable_intervals(table):
        verdict = "too few cases to tell"
    elif beats(table, score, versus):
        verdict = "beyond noise"
    else:
        verdict = "within noise"
    difference, low, high = (
        value_at(table, name, score=score, versus=versus)
        for name in ("difference", "difference_low", "difference_high")
    )
    return f"{score} leads {versus} by {difference:.3f} ({low:z.3f} to {high:.3f}): {verdict}."


def headline_scores(
    table: xr.Dataset, ensembles: Collection[str], classifier: str | None
) -> list[str]:
    """Choose the scores to show first.

    The parts of the ensembles' entropy are hidden, except for the classifier's aleatoric and
    epistemic parts and a part that has the best AUC.
    """
    parts = ("total", "aleatoric", "epistemic")
    hidden = {f"{name}_{part}" for name in ensembles for part in parts}
    hidden -= {f"{classifier}_aleatoric", f"{classifier}_epistemic", contenders(table)[0]}
    return [str(name) for name in table["score"].values if name not in hidden]


def as_lines(
    table: xr.Dataset, scores: Sequence[str] | None = None, judge_epistemic: bool = True
) -> list[str]:
    """Format a row for each of `scores`, by default all, and then the summary of the table."""
    if scores is None:
        scores = table["score"].values.tolist()
    width = max(len(name) for name in ("score", *scores))
    lines = [f"{'score':<{width}}  {'AUC (95% interval)':<22}  average precision"]
    for name in scores:
        precision = value_at(table, "average_precision", score=name)
        lines.append(f"{name:<{width}}  {format_auc(table, name):<22}  {precision:.3f}")
    return [*lines, describe_comparison(table, judge_epistemic)]

"""A comparison in plain words."""

from collections.abc import Collection, Mapping

import xarray as xr

from ensunc.errors import format_count, format_list

FEWEST_CASES = 20
FEWEST_GROUPS = 10


def caveat(table: xr.Dataset) -> str:
    start = "The 95% intervals resample whole groups of held-out cases."
    if repeats := table.attrs.get("repeats"):
        return f"{start} They include the luck of training and of the split, from {repeats} runs."
    return (
        f"{start} They leave out the luck of training: another seed or split can move every figure."
    )


def too_few(table: xr.Dataset) -> str | None:
    disputed, undisputed, groups = (
        table.attrs[key] for key in ("disputed", "undisputed", "groups")
    )
    if min(disputed, undisputed) < FEWEST_CASES:
        return f"{disputed:,} disputed and {undisputed:,} undisputed cases are too few"
    if groups < FEWEST_GROUPS:
        return f"{groups} groups are too few"
    return None if table.attrs["resamples"] else "there are no intervals"


def beats(table: xr.Dataset, score: str, versus: str) -> bool:
    return not too_few(table) and bool(table.difference_low.sel(score=score, versus=versus) > 0)


def with_interval(table: xr.Dataset, score: str) -> str:
    row = table.sel(score=score)
    return f"{float(row.auc):.3f} ({float(row.low):.3f} to {float(row.high):.3f})"


def contenders(table: xr.Dataset) -> list[str]:
    """The scores from best to worst.

    An ensemble's total and aleatoric entropy often rank cases almost as its score does, so they
    contend only if they beat the best of the rest beyond noise.
    """
    names = [str(name) for name in table.score.values[(-table.auc.values).argsort(kind="stable")]]
    echoes = {f"{name}_{part}" for name in names for part in ("total", "aleatoric")}
    best = next(name for name in names if name not in echoes)
    return [name for name in names if name not in echoes or beats(table, name, best)]


def left_out_in_words(counts: Mapping[str, int]) -> str:
    cases, of_groups = counts["seen_cases"], counts["seen_group_cases"]
    kinds = [f"{format_count(cases, 'case')} seen in training"] if cases else []
    if of_groups:
        kinds.append(f"{format_count(of_groups, 'new case')} of groups seen in training")
    if not_test := counts["not_test_cases"]:
        kinds.append(f"{format_count(not_test, 'case')} that the grades do not mark as test")
    return f"Left out: {'; '.join(kinds)}." if kinds else ""


def finding(table: xr.Dataset) -> str:
    return f"{_verdict(table)} {left_out_in_words(table.attrs)}".strip()


def _verdict(table: xr.Dataset) -> str:
    start = f"Against {table.attrs['target']},"
    if reason := too_few(table):
        return f"{start} {reason} to name a winner."
    best, *rest = contenders(table)
    lead = f"{best} leads with an AUC of {with_interval(table, best)}"
    if table.auc.sel(score=best) < table.auc.max() - 0.0005:
        lead = f"total and aleatoric entropy aside, {lead}"
    if not table.low.sel(score=best) > 0.5:
        return f"{start} no score is better than chance beyond noise; {lead}."
    if tied := [name for name in rest if not beats(table, best, name)]:
        return f"{start} {lead}, but is within noise of {format_list(tied, 4)}."
    return f"{start} {lead}, and beats {format_list(rest, 4) or 'chance'} beyond noise."


def duel(table: xr.Dataset, score: str, versus: str) -> str:
    """One paired difference, with the higher score first."""
    if table.auc.sel(score=score) < table.auc.sel(score=versus):
        score, versus = versus, score
    pair = table.sel(score=score, versus=versus)
    verdict = (
        "beyond noise"
        if beats(table, score, versus)
        else "too few cases to tell"
        if too_few(table)
        else "within noise"
    )
    return (
        f"{score} leads {versus} by {float(pair.difference):.3f} "
        f"({float(pair.difference_low):z.3f} "
        f"to {float(pair.difference_high):.3f}): {verdict}."
    )


def headline_scores(
    table: xr.Dataset, ensembles: Collection[str], classifier: str | None
) -> list[str]:
    """Without the ensembles' parts, but for the classifier's two and any that leads."""
    parts = {f"{name}_{part}" for name in ensembles for part in ("total", "aleatoric", "epistemic")}
    parts -= {f"{classifier}_aleatoric", f"{classifier}_epistemic", contenders(table)[0]}
    return [str(name) for name in table.score.values if name not in parts]


def as_lines(table: xr.Dataset) -> list[str]:
    width = max(5, *(len(name) for name in table.score.values))
    return [
        f"{'score':<{width}}  {'AUC (95% interval)':<22}  average precision",
        *(
            f"{name:<{width}}  {with_interval(table, name):<22}  {precision:.3f}"
            for name, precision in zip(
                table.score.values, table.average_precision.values, strict=True
            )
        ),
        table.attrs["finding"],
    ]

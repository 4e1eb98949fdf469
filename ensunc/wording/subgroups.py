"""Sentences and tables about the result of `compare` with `by`."""

from collections.abc import Sequence

import pandas as pd
import xarray as xr

from ensunc.measures.significance import (
    SubgroupGap,
    is_significant_among,
    judged_subgroups,
    subgroup_gaps,
)
from ensunc.wording.comparison import describe_left_out
from ensunc.wording.names import capitalised, in_cell, score_phrase, with_interval


def largest_significant_gap(
    table: xr.Dataset, name: str, score: str, comparisons: int | None = None
) -> SubgroupGap | None:
    """`comparisons` is how many are made in all. By default, those within this table."""
    gaps = subgroup_gaps(table, name, score)
    count = comparisons or len(gaps)
    return next((g for g in gaps if is_significant_among(g.value, g.low, g.high, count)), None)


def describe_auc_gap(table: xr.Dataset, score: str, gap: SubgroupGap) -> str:
    by = table.attrs["by"]
    lower, higher = (
        float(table["auc"].sel({by: level, "score": score})) for level in (gap.lower, gap.higher)
    )
    return (
        f'Predictions were worse where {by} is "{gap.lower}" (AUC {lower:.2f}) than where it is '
        f'"{gap.higher}" ({higher:.2f}), by {with_interval(gap.value, gap.low, gap.high)}.'
    )


def describe_rate_gap(table: xr.Dataset, score: str, gap: SubgroupGap) -> str:
    by = table.attrs["by"]
    higher, lower = (table.sel({by: level, "score": score}) for level in (gap.higher, gap.lower))
    return (
        f"If {table.attrs['budget']:.0%} of all cases are read again, that is "
        f'{float(higher["referral_rate"]):.0%} of those where {by} is "{gap.higher}", and '
        f'{float(lower["referral_rate"]):.0%} where it is "{gap.lower}". Their rates of '
        f"disagreement are {float(higher['base_rate']):.0%} and {float(lower['base_rate']):.0%}."
    )


def describe_subgroups(table: xr.Dataset, score: str | None = None) -> str:
    """Say whether a score, by default the first, works and refers alike in every subgroup."""
    score, by = score or str(table["score"].values[0]), table.attrs["by"]
    subject = capitalised(score_phrase(score))
    judged = int(judged_subgroups(table).sum())
    if judged < 2:
        sentences = [f"Too few subgroups by {by} have enough cases for their AUCs to be compared."]
    elif gap := largest_significant_gap(table, "auc", score):
        sentences = [f"{subject} did not do equally well in every subgroup by {by}."]
        sentences.append(describe_auc_gap(table, score, gap))
    else:
        sentences = [
            f"The AUC of {score_phrase(score)} did not differ significantly between the {judged} "
            f"subgroups by {by} that have enough cases. That does not show that it is the same."
        ]
    if gap := largest_significant_gap(table, "referral_rate", score):
        sentences.append(describe_rate_gap(table, score, gap))
    return " ".join([*sentences, describe_left_out(table.attrs)]).strip()


def subgroup_frame(table: xr.Dataset, score: str) -> pd.DataFrame:
    """Format a row for each subgroup. Differences are from the largest subgroup."""
    by = table.attrs["by"]
    largest = int(table["cases"].argmax(by))
    of_score = table.sel(score=score).isel({f"versus_{by}": largest})
    name = table[by].values[largest]

    def cells(variable: str, ends: Sequence[str], of: str, style: str) -> list[str]:
        rows = zip(*(of_score[each].values for each in (variable, *ends)), strict=True)
        enough = judged_subgroups(table, of)
        if variable.endswith("difference"):
            enough = enough & enough[largest]
        texts = [
            in_cell(row, style) if ok else "too few cases"
            for row, ok in zip(rows, enough, strict=True)
        ]
        if variable.endswith("difference"):
            texts[largest] = ""
        return texts

    def with_ends(variable: str, of: str, style: str) -> list[str]:
        return cells(variable, (f"{variable}_low", f"{variable}_high"), of, style)

    columns = {
        "Cases": [f"{cases:,}" for cases in table["cases"].values],
        "Disagreement": [f"{rate:.0%}" for rate in table["base_rate"].values],
        "AUC": cells("auc", ("low", "high"), "auc", "z.2f"),
        f'Difference in AUC from "{name}"': with_ends("auc_difference", "auc", "+z.2f"),
        "Referred": with_ends("referral_rate", "rate", ".0%"),
        f'Difference in referrals from "{name}"': with_ends(
            "referral_rate_difference", "rate", "+z.0%"
        ),
    }
    return pd.DataFrame(columns, pd.Index(table[by].values, name=by))

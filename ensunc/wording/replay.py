"""Sentences about the result of a replay."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.errors import format_list

# The names of the policies that serve as baselines.
MODEL, NO_MODEL, RANDOM, TWICE = "model", "no_model", "random", "twice"


def describe_reference(adjudicated: bool, reference_raters: Sequence[str]) -> str:
    """Name what the labels were judged against."""
    if adjudicated and reference_raters:
        return f"the adjudicated grade, in which {format_list(reference_raters)} voted"
    if adjudicated:
        return "the adjudicated grade"
    if reference_raters:
        return f"the majority of {format_list(reference_raters)}"
    return "the majority of readings that were set aside"


def describe_training_cost(held_out_grades: xr.Dataset, training_grades: xr.Dataset) -> str:
    """Count the readings that went into the model, since the budgets leave them out."""
    folds = len(np.unique(held_out_grades["fold"])) if "fold" in held_out_grades else 1
    if folds > 1:
        readings = round(held_out_grades["votes"].values.sum() * (1 - 1 / folds))
        return (
            f"Each fold's model learnt from about {readings:,} readings of the other folds' "
            "cases, which no budget here includes."
        )
    if readings := int(training_grades["votes"].values.sum()):
        return (
            f"The training cases took {readings:,} readings, which no budget here includes: "
            f"{readings / held_out_grades.sizes['case']:.2f} for each of these cases."
        )
    return "The readings that trained the model are not among these grades, nor in any budget."


def error_table(table: xr.Dataset) -> pd.DataFrame:
    """The share of wrong labels by policy and budget, below that of the readings without a model.

    Policies and budgets that the data have too few readings for are left out.
    """
    plain = table["majority_error"].sel(policy=[RANDOM]).to_pandas()
    errors = pd.concat([plain.set_axis(["plain readings"]), table["error"].to_pandas()])
    is_played = table["budget"].values <= table.attrs["recorded_readings"] + 1e-9
    is_played[0] = True
    return errors.loc[:, is_played].dropna(how="all").rename_axis(columns=None)


def describe_saving(table: xr.Dataset, reference: str, is_adjudicated: bool) -> str:
    """Say how plain reading does, and whether a cheaper policy is shown to do nearly as well."""
    attrs = table.attrs
    sentences = [
        f"Against {reference}, one reading gets {attrs['once_error']:.1%} of labels wrong."
    ]
    if np.isnan(attrs["twice_error"]):
        sentences.append(
            "Reading twice and arbitrating cannot be judged, so no saving is claimed: that takes "
            "two readings of each case, and a third if they differ, besides the reference."
        )
        return " ".join(sentences)
    sentences.append(
        f"Reading twice and arbitrating takes {attrs['twice_readings']:.2f} readings a case and "
        f"gets {attrs['twice_error']:.1%} wrong."
    )
    margin = f"the margin of {100 * attrs['margin']:g} in 100 labels"
    if not attrs["saving_policy"]:
        sentences.append(
            f"These {attrs['cases']:,} cases do not show that any cheaper policy stays within "
            f"{margin} of that, so no saving is claimed."
        )
        return " ".join(sentences)
    at_budget = table.sel(budget=attrs["saving_budget"])
    best = at_budget.sel(policy=attrs["saving_policy"])
    bound = 100 * float(best["over_twice_bound"])
    at_worst = f"at most {bound:.1f} more labels in 100" if bound > 0 else "no more labels"
    sentences += [
        f"The policy {attrs['saving_policy']} takes {float(best['readings']):.2f} readings and "
        f"gets {float(best['error']):.1%} wrong. With 95% confidence, and allowing for the choice "
        f"among policies, it gets {at_worst} wrong than double reading does. That is within "
        f"{margin}, so it saves {attrs['saving']:.0%} of the readings.",
        *_describe_causes(at_budget),
    ]
    if not is_adjudicated:
        sentences.append("The reference has errors too, which makes differences look smaller.")
    return " ".join(sentences)


def _describe_causes(at_budget: xr.Dataset) -> list[str]:
    errors, attrs = at_budget["error"].to_series(), at_budget.attrs
    if attrs["saving_policy"] == NO_MODEL:
        return ["That policy does not use the model."]
    shown = "so the model helps" if attrs["model_helps"] else "so the model is not shown to help"
    difference = "" if attrs["model_helps"] else "not "
    sentences = [
        f"Without the model, as many readings get {errors[NO_MODEL]:.1%} wrong, which is "
        f"{difference}significantly more, {shown}."
    ]
    if attrs["saving_policy"] != RANDOM and attrs["saving_budget"] != 1:
        difference = "" if attrs["choice_helps"] else "not "
        shown = "helps" if attrs["choice_helps"] else "is not shown to help"
        sentences.append(
            f"Reading at random gets {errors[RANDOM]:.1%} wrong, which is "
            f"{difference}significantly more, so choosing the cases {shown}."
        )
    return sentences

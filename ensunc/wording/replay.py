"""Sentences about the result of a replay."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.errors import format_list
from ensunc.wording.answers import some_of
from ensunc.wording.names import POLICIES, capitalised

# The names of the policies that serve as baselines.
MODEL, NO_MODEL, RANDOM, TWICE = "model", "no_model", "random", "twice"
_STRATEGIES = {
    RANDOM: "rereading cases at random",
    TWICE: "double reading as far as the readings lasted",
    "disagreement": "rereading the likeliest disagreements first",
    "epistemic": "rereading first where the model was least sure",
    "label": "rereading the least certain labels first",
    NO_MODEL: "rereading the least certain labels first",
    MODEL: "using the model alone",
}


def describe_reference(adjudicated: bool, reference_raters: Sequence[str]) -> str:
    """Name what the labels were judged against."""
    if adjudicated and reference_raters:
        return f"the adjudicated grade, in which {format_list(reference_raters)} voted"
    if adjudicated:
        return "the adjudicated grade"
    if reference_raters:
        return f"the majority of {format_list(reference_raters)}"
    return "other readings that were set aside, whose own errors inflate these figures"


def describe_training_cost(held_out_grades: xr.Dataset, training_grades: xr.Dataset) -> str:
    """Count the readings that went into the model, since the budgets leave them out."""
    folds = len(np.unique(held_out_grades["fold"])) if "fold" in held_out_grades else 1
    if folds > 1:
        readings = round(held_out_grades["votes"].values.sum() * (1 - 1 / folds))
        return (
            f"Each fold's model learnt from about {readings:,} readings of the other folds' "
            "cases. Those are not counted here."
        )
    if readings := int(training_grades["votes"].values.sum()):
        return (
            f"Training the model took {readings:,} readings, which are not counted here. That is "
            f"{readings / held_out_grades.sizes['case']:.2f} for each of the test cases."
        )
    return "The readings that trained the model are not counted here."


def error_table(table: xr.Dataset) -> pd.DataFrame:
    """Format the share of wrong labels by policy and budget, below that of a plain majority.

    Policies and budgets that the data have too few readings for are left out.
    """
    plain = table["majority_error"].sel(policy=[RANDOM]).to_pandas()
    errors = pd.concat([plain.set_axis(["plain readings"]), table["error"].to_pandas()])
    is_played = table["budget"].values <= table.attrs["recorded_readings"] + 1e-9
    is_played[0] = True
    errors = (
        errors.loc[:, is_played].dropna(how="all").rename(index=POLICIES).rename(index=capitalised)
    )
    cells = errors.map(lambda error: "n/a" if pd.isna(error) else f"{error:.1%}")
    return cells.rename(columns="{:g}".format).rename_axis(index="Readings per case", columns=None)


def summarise_saving(table: xr.Dataset, reference: str) -> str:
    """Give the conclusion for the report's main text."""
    attrs = table.attrs
    if np.isnan(attrs["twice_error"]):
        return (
            "Finding a disagreement does not always change a case's final label. The cases have "
            "too few readings to compare this with double reading, so no gain in accuracy is "
            "claimed. The details below have what could be measured."
        )
    sentences = _describe_errors(table, reference)
    if attrs["saving_policy"] not in ("", NO_MODEL) and not attrs["model_helps"]:
        sentences.append("The model itself was not shown to contribute to that saving.")
    return " ".join(sentences)


def describe_saving(table: xr.Dataset, reference: str, is_adjudicated: bool) -> str:
    """Say how plain reading does, and whether a cheaper policy is shown to do nearly as well."""
    sentences = _describe_errors(table, reference)
    if table.attrs["saving_policy"]:
        at_budget = table.sel(budget=table.attrs["saving_budget"])
        bound = 100 * float(at_budget["over_twice_bound"].sel(policy=table.attrs["saving_policy"]))
        at_worst = f"at most {bound:.1f} percentage points worse" if bound > 0 else "no worse"
        sentences.append(
            "With 95% confidence, and allowing for the number of strategies tried, it is "
            f"{at_worst} than double reading."
        )
        sentences += _describe_causes(at_budget)
        if not is_adjudicated:
            sentences.append("The reference has errors too, which makes differences look smaller.")
    return " ".join(sentences)


def _describe_errors(table: xr.Dataset, reference: str) -> list[str]:
    attrs = table.attrs
    sentences = [
        f"Judged against {reference}, a single reading gave the wrong label to "
        f"{attrs['once_error']:.1%} of cases."
    ]
    if np.isnan(attrs["twice_error"]):
        return [
            *sentences,
            "Double reading could not be judged, so no saving is claimed. That takes two readings "
            "of each case, and a third if they differ, besides the reference.",
        ]
    sentences.append(
        "Double reading, with a third reader to settle disputes, took "
        f"{attrs['twice_readings']:.2f} readings per case and got {attrs['twice_error']:.1%} wrong."
    )
    points = f"{100 * attrs['margin']:g} percentage point{'' if attrs['margin'] == 0.01 else 's'}"
    if not (policy := attrs["saving_policy"]):
        return [
            *sentences,
            f"No cheaper strategy was shown to come within {points} of that, so no saving is "
            "claimed.",
        ]
    best = table.sel(budget=attrs["saving_budget"], policy=policy)
    strategy = _STRATEGIES[policy]
    if attrs["saving_budget"] == 1 and policy != MODEL:
        strategy = "a single reading"
    if policy not in (NO_MODEL, MODEL):
        strategy += ", with the model's prediction as a further vote,"
    return [
        *sentences,
        f"{capitalised(strategy)} took {float(best['readings']):.2f} readings per case and got "
        f"{float(best['error']):.1%} wrong. That saves {attrs['saving']:.0%} of the readings, "
        f"not counting any for training. Allowing for chance, it could be at most {points} worse.",
    ]


def _describe_causes(at_budget: xr.Dataset) -> list[str]:
    errors, attrs = at_budget["error"].to_series(), at_budget.attrs
    if attrs["saving_policy"] == NO_MODEL:
        return ["That strategy does not use the model."]
    shown = "so the model helps" if attrs["model_helps"] else "so the model is not shown to help"
    difference = "" if attrs["model_helps"] else "not "
    sentences = [
        f"Without the model, the same number of readings got {errors[NO_MODEL]:.1%} wrong, which "
        f"is {difference}significantly more, {shown}."
    ]
    if attrs["saving_policy"] != RANDOM and attrs["saving_budget"] != 1:
        difference = "" if attrs["choice_helps"] else "not "
        shown = "helps" if attrs["choice_helps"] else "is not shown to help"
        sentences.append(
            f"Rereading at random got {errors[RANDOM]:.1%} wrong, which is "
            f"{difference}significantly more, so choosing the cases {shown}."
        )
    return sentences


def describe_savings_by_finding(savings: Mapping[str, float | None]) -> str:
    """A finding's saving is None if it could not be tested."""
    text = "Finding a disagreement does not always change a case's final label."
    tested = {name: saving for name, saving in savings.items() if saving is not None}
    if not tested:
        return (
            f"{text} A comparison with double reading was not possible, so no gain in "
            "accuracy is claimed."
        )
    saved = [name for name, saving in tested.items() if saving > 0]
    text += (
        f" For {len(tested)} of the {len(savings)} findings, it was tested whether rereading only "
        "some cases gives labels as accurate as double reading does, within 1 percentage point."
    )
    return f"{text} That was shown for {some_of(saved) if saved else 'none of them'}."

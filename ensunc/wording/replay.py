"""Sentences about the result of a replay."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from ensunc.errors import format_list
from ensunc.measures.significance import FEWEST_CASES, cheapest_policy

# The names of the two baseline policies: the model alone, and double reading with arbitration.
MODEL = "model"
TWICE = "twice"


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


def describe_saving(table: xr.Dataset, reference: str) -> str:
    """Say how many readings the cheapest policy saves while doing as well as double reading."""
    twice_readings, twice_error = table.attrs["twice_readings"], table.attrs["twice_error"]
    start = (
        f"Against {reference}, reading every case twice and arbitrating takes "
        f"{twice_readings:.2f} readings a case and gets {twice_error:.1%} of labels wrong."
    )
    best = cheapest_policy(table.drop_sel(policy=[MODEL, TWICE]))
    if best is None:
        return f"{start} No other policy did as well with fewer readings, at these budgets."
    low, high = 100 * best["over_twice_low"], 100 * best["over_twice_high"]
    if low == high == 0:
        difference = "the same cases are wrong."
    else:
        difference = f"the difference in error is {low:+.1f} to {high:+.1f} points."
    if twice_error * table.attrs["cases"] < FEWEST_CASES:
        difference += " So few labels are wrong that this may be chance."
    policy = "The model with one reading" if best["budget"] == 1 else f"The policy {best['policy']}"
    return (
        f"{start} {policy} gets {best['error']:.1%} wrong with {best['readings']:.2f}, which saves "
        f"{1 - best['readings'] / twice_readings:.0%} of the readings; {difference}"
    )

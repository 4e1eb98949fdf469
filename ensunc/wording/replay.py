"""A replay in plain words."""

import numpy as np
import xarray as xr

from ensunc.evaluate.align import HeldOut
from ensunc.wording.comparison import FEWEST_CASES

MODEL, TWICE = "model", "twice"


def training_cost(held_out: HeldOut) -> str:
    readings, cases = held_out.grades.votes.values.sum(), held_out.grades.sizes["case"]
    if "fold" in held_out.grades and (folds := len(np.unique(held_out.grades.fold))) > 1:
        return (
            f"Each fold's model learnt from about {round(readings * (1 - 1 / folds)):,} readings "
            "of the other folds' cases, which no budget here includes."
        )
    if trained := int(held_out.training.votes.values.sum()):
        return (
            f"The training cases took {trained:,} readings, which no budget here includes: "
            f"{trained / cases:.2f} for each of these cases."
        )
    return "The readings that trained the model are not among these grades, nor in any budget."


def saving(table: xr.Dataset) -> str:
    """What the policy saves that first does as well as reading twice and arbitrating."""
    cost, error = table.attrs["twice_readings"], table.attrs["twice_error"]
    start = (
        f"Against {table.attrs['reference']}, reading every case twice and arbitrating takes "
        f"{cost:.2f} readings a case and gets {error:.1%} of labels wrong."
    )
    rows = table.drop_sel(policy=[MODEL, TWICE]).to_dataframe().reset_index()
    cheaper = rows[(rows["over_twice"] <= 0) & (rows["readings"] < cost - 0.01)]
    if cheaper.empty:
        return f"{start} No other policy did as well with fewer readings, at these budgets."
    best = cheaper.sort_values(["budget", "error"], kind="stable").iloc[0]
    low, high = 100 * best["over_twice_low"], 100 * best["over_twice_high"]
    difference = f"the difference in error is {low:+.1f} to {high:+.1f} points."
    if low == high == 0:
        difference = "the same cases are wrong."
    if error * table.attrs["cases"] < FEWEST_CASES:
        difference += " So few labels are wrong that this may be chance."
    whose = "The model with one reading" if best["budget"] == 1 else f"The policy {best['policy']}"
    return (
        f"{start} {whose} gets {best['error']:.1%} wrong with {best['readings']:.2f}, which saves "
        f"{1 - best['readings'] / cost:.0%} of the readings; {difference}"
    )

"""Decide whether a cheaper policy is shown to be no worse than double reading, within a margin."""

from typing import TypedDict

import numpy as np
import xarray as xr

from ensunc.measures.resample import LEVEL, Draws
from ensunc.measures.significance import FEWEST_GROUPS
from ensunc.wording.replay import MODEL, NO_MODEL, RANDOM, TWICE


class Saving(TypedDict):
    """The share of the readings that is saved, and what it is significantly due to, as 0 or 1."""

    saving: float
    saving_policy: str
    saving_budget: float
    model_helps: int
    choice_helps: int


_NO_SAVING = Saving(saving=0, saving_policy="", saving_budget=np.nan, model_helps=0, choice_helps=0)


def with_saving(table: xr.Dataset, errors: Draws, twice: np.ndarray, margin: float) -> xr.Dataset:
    """Add `over_twice_bound` and the attributes of `Saving` to the table of a replay.

    `errors` holds the error rates (policy, budget, resample), and `twice` those of double reading.
    """
    names, cases = list(table["policy"].values), table.attrs["cases"]
    readings, twice_readings = table["readings"].values, table.attrs["twice_readings"]
    is_candidate = (readings < twice_readings - 0.01) & ~np.isin(names, [MODEL, TWICE])[:, None]
    is_candidate &= errors.groups >= FEWEST_GROUPS

    def bounds_over(baseline: np.ndarray) -> np.ndarray:
        bounds = np.full(readings.shape, np.nan)
        if is_candidate.any():
            differences = (errors.values - baseline)[is_candidate]
            bounds[is_candidate] = _upper_bounds(differences, cases, errors.groups)
        return bounds

    bounds = bounds_over(twice)
    table = table.assign(over_twice_bound=(("policy", "budget"), bounds))
    within_margin = list(map(tuple, np.argwhere(bounds <= margin)))
    if not within_margin:
        return table.assign_attrs(_NO_SAVING, margin=margin)
    best = min(within_margin, key=lambda cell: (cell[1], table["error"].values[cell]))
    saving = Saving(
        saving=1 - readings[best] / twice_readings,
        saving_policy=names[best[0]],
        saving_budget=float(table["budget"][best[1]]),
        model_helps=int(bounds_over(errors.values[names.index(NO_MODEL)])[best] < 0),
        choice_helps=int(bounds_over(errors.values[names.index(RANDOM)])[best] < 0),
    )
    return table.assign_attrs(saving, margin=margin)


def _upper_bounds(differences: np.ndarray, cases: int, groups: int) -> np.ndarray:
    """Bound all the differences (comparison, resample) at once, by the bootstrap's largest t.

    Resample 0 is the data. Each bound is the upper end of a 95% interval.
    """
    from scipy.special import ndtri, stdtrit

    estimate, draws = differences[:, 0], differences[:, 1:]
    level = (1 + LEVEL) / 2
    spread = draws.std(1) + 1e-12
    largest = ((estimate[:, None] - draws) / spread[:, None]).max(0)
    critical = max(np.quantile(largest, level), ndtri(level))
    critical *= stdtrit(groups - 1, level) / ndtri(level)
    # Two more cases are taken to differ, since a few cases that all agree do not prove equality.
    return estimate + critical * np.sqrt(spread**2 + 2 / cases**2)

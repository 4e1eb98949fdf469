"""Measure how well raters' continuous measurements agree."""

import numpy as np
import xarray as xr

from ensunc.continuous.icc import NAMES, agreement_draws
from ensunc.continuous.raters import RaterEffects, compared_readings
from ensunc.continuous.spread import describe_uneven_spread
from ensunc.errors import NothingToJudge, warn
from ensunc.grades.answers import unit_of
from ensunc.measures.significance import FEWEST_GROUPS


def measurement_agreement(measurements: xr.Dataset, resamples: int, seed: int) -> xr.Dataset:
    table, names = compared_readings(measurements)
    if table["case"].nunique() < 2:
        raise NothingToJudge(
            "Fewer than two cases have two raters, so there is no agreement to measure. For one "
            "rater's repeatability, give each round of their readings its own name as the rater."
        )
    draws = agreement_draws(table, resamples, seed)
    estimates = np.array(draws.estimate())
    if draws.groups < FEWEST_GROUPS:
        estimates[1:] = np.nan
    variables = dict(zip(NAMES, estimates.T, strict=True))
    ds = xr.Dataset(attrs={"cases": table["case"].nunique()})
    if uneven := describe_uneven_spread(measurements["reading_value"].values):
        ds.attrs["uneven_spread"] = uneven
    if len(names) == 2 and (table["rater"] >= 0).all():
        ds.attrs["difference"] = f"{names[0]} minus {names[1]}"
    if effects := RaterEffects.of(measurements):
        ds = ds.assign_coords(rater=effects.names).assign(readings=("rater", effects.readings))
        variables["offset"] = np.array(effects.offsets())
        variables["precision"] = np.sqrt(effects.error_variances())
        warn_if_unlinked(effects)
    ends = ("", "_low", "_high") if resamples else ("",)
    for name, estimate in variables.items():
        units = {"units": unit_of(measurements)} if name != "icc" and unit_of(measurements) else {}
        for end, values in zip(ends, estimate, strict=False):
            ds[name + end] = (("rater",) * values.ndim, values, units)
    return ds


def warn_if_unlinked(effects: RaterEffects) -> None:
    if effects.sets.any():
        other = effects.names[effects.sets != effects.sets[0]][0]
        warn(
            f"The raters form {effects.sets.max() + 1:,} sets that share no case, such as those of "
            f"{effects.names[0]} and {other}. Each offset is relative to the rater's own set."
        )

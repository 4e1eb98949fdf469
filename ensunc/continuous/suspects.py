"""Find the readings that may be mistyped, and prepare the others for a consensus."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.continuous.raters import RaterEffects
from ensunc.continuous.spread import WeightedReadings, relative_variances
from ensunc.errors import format_count, format_list, warn
from ensunc.grades.votes import readings
from ensunc.measures.differences import case_medians, cases_that_vary
from ensunc.measures.significance import FEWEST_CASES

# The chance that a table without any mistake still has a suspect.
_FALSE_ALARMS = 0.05
# A value is far out if it lies this many times the cases' usual range beyond that range.
_FAR_OUT = 2
LIMITED_EFFECT = (
    "Such a value has little effect on training, but it counts in any test. `ensunc consensus "
    "--suspects` lists them all."
)


class Suspects(NamedTuple):
    """A row for each suspect, and the measurements without those that are `left_out`.

    The columns are `case`, `rater`, `value`, the median of the case's `other_readings`, and
    `left_out`. A suspect is kept if the case has no other reading, or if its two readings are far
    apart and nothing shows which is wrong.
    """

    table: pd.DataFrame
    cleaned: xr.Dataset


def adjust(measurements: xr.Dataset, effects: RaterEffects | None) -> WeightedReadings:
    """Subtract the raters' offsets, and weigh their readings. Rereads share one weight."""
    values, table = measurements["reading_value"].values, readings(measurements)
    offsets, weights = np.zeros(values.shape), (~np.isnan(values)).astype(float)
    slots = (table["case"].to_numpy(), table["slot"].to_numpy())
    if effects is not None:
        by_reading = effects.shrunk().reindex(table["rater"])
        offsets[slots] = by_reading["offset"].fillna(0)
        weights[slots] = by_reading["weight"].fillna(1)
    repeats = table.groupby(["case", "rater"])["case"].transform("size")
    weights[slots] /= repeats.where(table["rater"] != "", 1)
    return WeightedReadings(values - offsets, weights / relative_variances(values)[:, None])


def find_suspects(measurements: xr.Dataset) -> Suspects:
    """A first pass ignores who gave the readings, since a mistake would distort their offset."""
    values = measurements["reading_value"].values

    def without(slots: np.ndarray) -> xr.Dataset:
        return measurements.assign(reading_value=measurements["reading_value"].where(~slots))

    is_far_out = _is_far_out(values)
    is_suspect = is_far_out | _is_unlike_others(adjust(measurements, None), values)
    adjusted = adjust(measurements, RaterEffects.of(without(is_suspect)))
    is_suspect = np.where(
        is_far_out.any(1, keepdims=True), is_far_out, _is_unlike_others(adjusted, values)
    )
    is_left_out = is_suspect & (is_suspect.sum(1) < adjusted.count)[:, None]

    table = readings(measurements)
    table = table[is_suspect[table["case"], table["slot"]]]
    case, slot = table["case"].to_numpy(), table["slot"].to_numpy()
    others = values[case]
    others[np.arange(len(case)), slot] = np.nan
    table = table.assign(
        case=measurements["case"].values[case],
        other_readings=case_medians(others),
        left_out=is_left_out[case, slot],
    )
    gaps = (table["value"] - table["other_readings"].fillna(np.nanmedian(values))).abs()
    table = table.iloc[np.argsort(-gaps.to_numpy(), kind="stable")]
    columns = ["case", "rater", "value", "other_readings", "left_out"]
    return Suspects(table[columns].reset_index(drop=True), without(is_left_out))


def _is_unlike_others(adjusted: WeightedReadings, values: np.ndarray) -> np.ndarray:
    """Mark at most one reading of a case, or both if it has only two."""
    chance = adjusted.against_others(adjusted.prior(cases_that_vary(values)))
    limit = _FALSE_ALARMS / max(np.isfinite(chance).sum(), 1)
    is_least = chance == np.fmin.reduce(chance, axis=1, keepdims=True)
    return (chance < limit) & (is_least | (adjusted.count == 2)[:, None])


def _is_far_out(values: np.ndarray) -> np.ndarray:
    """Mark readings far from those of all other cases, unless their own case's others are too."""
    medians = np.sort(case_medians(values))
    medians = medians[~np.isnan(medians)]
    extreme = max(2, len(medians) // 50)
    if len(medians) < FEWEST_CASES or medians[extreme] == medians[-1 - extreme]:
        return np.zeros(values.shape, dtype=bool)
    low, high = medians[extreme], medians[-1 - extreme]
    beyond = np.maximum(low - values, values - high)
    is_alone = (beyond > 0).sum(1, keepdims=True) == 1
    return is_alone & (beyond > _FAR_OUT * (high - low))


def describe_suspects(table: pd.DataFrame, names_cases: bool = True) -> str:
    """Name the first few, or return "" if there are none."""
    if table.empty:
        return ""
    named = []
    for row in table.itertuples():
        case = f" for case {row.case}" if names_cases else ""
        named.append(f"{row.value:g}{case}" + (f" by {row.rater}" if row.rater else ""))
    return (
        f"{format_count(len(table), 'reading')} may be mistyped, being far from the others: "
        f"{format_list(named, 3)}."
    )


def warn_of_suspects(measurements: xr.Dataset, consequence: str) -> None:
    if text := describe_suspects(find_suspects(measurements).table):
        warn(f"{text} {consequence}")

"""Give each case one value from its raters' measurements, with an interval."""

import numpy as np
import xarray as xr

from ensunc.continuous.agreement import warn_if_unlinked
from ensunc.continuous.raters import RaterEffects
from ensunc.continuous.suspects import adjust, describe_suspects, find_suspects
from ensunc.data.findings import each_finding
from ensunc.data.labels import as_text
from ensunc.errors import InputError, format_count
from ensunc.grades.answers import as_answers, count_readings, unit_of
from ensunc.grades.votes import case_coords, has_adjudicated
from ensunc.hints import Grades
from ensunc.measures.differences import cases_that_vary
from ensunc.measures.resample import LEVEL
from ensunc.wording.names import as_difference

# A lowest or highest value that this many readings share is the end of the scale, as 0 of a count.
_READINGS_AT_END = 5


@each_finding
def measurement_consensus(grades: Grades, use_adjudicated: bool) -> xr.Dataset:
    from scipy.special import stdtrit

    measurements = as_answers(grades)
    suspects = find_suspects(measurements)
    values, effects = suspects.cleaned["reading_value"].values, RaterEffects.of(suspects.cleaned)
    adjusted = adjust(suspects.cleaned, effects)
    prior = adjusted.prior(cases_that_vary(values))
    variance, freedom = prior.moderate(adjusted.squares, np.maximum(adjusted.count - 1, 0))
    margin = stdtrit(freedom, (1 + LEVEL) / 2) * np.sqrt(variance / adjusted.total_weight)
    estimates = np.array([adjusted.mean, adjusted.mean - margin, adjusted.mean + margin])
    # If a suspect was kept, either of the case's readings may be the right one.
    is_open = np.isin(measurements["case"], suspects.table["case"][~suspects.table["left_out"]])
    estimates[1, is_open] = np.nanmin(adjusted.values[is_open], axis=1) - margin[is_open]
    estimates[2, is_open] = np.nanmax(adjusted.values[is_open], axis=1) + margin[is_open]
    estimates = estimates.clip(*_ends_of_scale(values))

    ds = xr.Dataset({"readings": ("case", count_readings(measurements))}, case_coords(measurements))
    ds["has_suspect"] = ("case", np.isin(measurements["case"], suspects.table["case"]))
    if use_adjudicated:
        if not has_adjudicated(measurements):
            raise InputError("There are no adjudicated values. Leave `use_adjudicated` out.")
        given = as_text(measurements["adjudicated"].values)
        estimates[:, given != ""] = given[given != ""].astype(float)
        ds["is_adjudicated"] = ("case", given != "")
    units = {"units": unit_of(measurements)} if unit_of(measurements) else {}
    columns = zip(("value", "low", "high"), estimates, strict=True)
    ds = xr.Dataset({name: ("case", column, units) for name, column in columns}).merge(ds)
    if "group" in measurements:
        ds["group"] = measurements["group"].variable
    if effects:
        warn_if_unlinked(effects)
        ds = ds.assign_coords(rater=effects.names)
        ds["offset"] = ("rater", effects.shrunk()["offset"].to_numpy(), units)
    for name, column in suspects.table.items():
        ds[f"suspect_{name}"] = ("suspect", column.to_numpy())
    sentences = [_describe_values(ds, margin), describe_suspects(suspects.table)]
    if left_out := int(suspects.table["left_out"].sum()):
        sentences.append(f"The values leave out {format_count(left_out, 'such reading')}.")
    if is_open.any():
        sentences.append(
            f"For {format_count(int(is_open.sum()), 'case')}, no other reading shows what is "
            "right, so check the source before you use the value."
        )
    return ds.assign_attrs(summary=" ".join(filter(None, sentences)))


def _ends_of_scale(values: np.ndarray) -> tuple[float, float]:
    lowest, highest = np.nanmin(values), np.nanmax(values)
    below = 0.0 if lowest >= 0 else -np.inf
    return (
        lowest if (values == lowest).sum() >= _READINGS_AT_END else below,
        highest if (values == highest).sum() >= _READINGS_AT_END else np.inf,
    )


def _describe_values(ds: xr.Dataset, margin: np.ndarray) -> str:
    text = f"There are consensus values for {format_count(int(ds['value'].count()), 'case')}."
    if np.isnan(margin).all():
        return f"{text} They have no intervals, because no case has two readings that differ."
    if "offset" in ds:
        text += " They allow for each rater's offset and precision."
    amount = as_difference(float(f"{np.nanmedian(margin):.3g}"), ds["value"].attrs.get("units", ""))
    return (
        f"{text} A typical 95% confidence interval reaches {amount} to each side. It leaves out "
        "any error that all the raters share."
    )

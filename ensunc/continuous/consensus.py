"""Give each case one value from its raters' measurements, with an interval."""

import numpy as np
import xarray as xr

from ensunc.continuous.agreement import warn_if_unlinked
from ensunc.continuous.raters import RaterEffects
from ensunc.continuous.suspects import adjust, cases_that_vary, describe_suspects, find_suspects
from ensunc.data.findings import each_finding
from ensunc.data.labels import as_text
from ensunc.errors import InputError, format_count
from ensunc.grades.answers import as_answers, count_readings, unit_of
from ensunc.grades.votes import case_coords, has_adjudicated
from ensunc.hints import Grades
from ensunc.measures.resample import LEVEL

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
    estimates = np.clip(adjusted.mean + np.outer([0, -1, 1], margin), *_ends_of_scale(values))
    estimates[0] = np.clip(adjusted.mean, *_ends_of_scale(values))

    ds = xr.Dataset({"readings": ("case", count_readings(measurements))}, case_coords(measurements))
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
        sentences.append(f"The values leave out {left_out:,} of them.")
    return ds.assign_attrs(summary=" ".join(filter(None, sentences)))


def _ends_of_scale(values: np.ndarray) -> tuple[float, float]:
    lowest, highest = np.nanmin(values), np.nanmax(values)
    return (
        lowest if (values == lowest).sum() >= _READINGS_AT_END else -np.inf,
        highest if (values == highest).sum() >= _READINGS_AT_END else np.inf,
    )


def _describe_values(ds: xr.Dataset, margin: np.ndarray) -> str:
    text = f"There are consensus values for {format_count(int(ds['value'].count()), 'case')}."
    if np.isnan(margin).all():
        return f"{text} They have no intervals, because no case has two readings that differ."
    if "offset" in ds:
        text += " They allow for each rater's offset and precision."
    amount = f"{np.nanmedian(margin):.3g} {ds['value'].attrs.get('units', '')}".rstrip()
    return (
        f"{text} A typical 95% confidence interval reaches {amount} to each side. It leaves out "
        "any error that all the raters share."
    )

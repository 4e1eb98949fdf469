"""Put the grades of a separate validation set after those of training."""

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.data.labels import as_text, locate_grades, positions
from ensunc.errors import InputError, format_list
from ensunc.grades.answers import kind_of, unit_of
from ensunc.grades.shared_split import Findings
from ensunc.grades.votes import holds_measurements


def join_findings(training: Findings, validation: Findings) -> Findings:
    """Both have their `split` already."""
    if missing := [name or "the finding" for name in training if name not in validation]:
        raise InputError(
            f"The grades of `validation` lack {format_list(missing)}. Read them as those of "
            "training were read."
        )
    return {name: _join(grades, validation[name]) for name, grades in training.items()}


def _join(first: xr.Dataset, second: xr.Dataset) -> xr.Dataset:
    if kind_of(first) != kind_of(second):
        raise InputError(
            f"Training has {kind_of(first)}, and `validation` has {kind_of(second)}. Read both in "
            "the same way."
        )
    if any((dim in first.coords) != (dim in second.coords) for dim in ("case", "grade")):
        raise InputError(
            "Only one of training and `validation` names its cases and grades. Give both sets of "
            "grades in the same form: from read_grades, or as arrays of votes."
        )
    joined = first.drop_dims(["case", "reading"], errors="ignore")
    if "case" in first.coords:
        joined = joined.assign_coords(case=joined_ids(first["case"].values, second["case"].values))
    if holds_measurements(first):
        joined = joined.assign(_join_measurements(first, second))
    else:
        second = on_scale_of(second, first)
        joined["votes"] = (("case", "grade"), np.concatenate([first["votes"], second["votes"]]))
    for name, variable in {**second.data_vars, **first.data_vars}.items():
        if variable.dims == ("case",) and name != "fold":
            joined[name] = ("case", _join_column(str(name), first, second), variable.attrs)
    sources = [*first.attrs.get("sources", ()), *second.attrs.get("sources", ())]
    joined = joined.assign(_join_readings(first, second))
    return joined.assign_attrs(sources=sources) if sources else joined


def _join_measurements(first: xr.Dataset, second: xr.Dataset) -> dict[str, xr.Variable]:
    units = {unit_of(first).casefold(), unit_of(second).casefold()} - {""}
    if len(units) > 1:
        raise InputError(f"Training and `validation` are in {format_list(units)}. Convert one.")
    joined = {}
    for name, blank in (("reading_value", np.nan), ("reading_rater", "")):
        if name in first and name in second:
            parts = [pd.DataFrame(ds[name].values) for ds in (first, second)]
            values = pd.concat(parts).fillna(blank).to_numpy()
            joined[name] = xr.Variable(("case", "slot"), values, first[name].attrs)
    return joined


def on_scale_of(grades: xr.Dataset, training: xr.Dataset) -> xr.Dataset:
    """Give grades that were read apart the scale, and its order, that the training grades have."""
    places = _places_on_scale(grades, training)
    votes = np.zeros((grades.sizes["case"], training.sizes["grade"]), grades["votes"].dtype)
    votes[:, places[places >= 0]] = grades["votes"].values[:, places >= 0]
    result = grades.drop_dims("grade").assign(votes=(("case", "grade"), votes))
    if "reading_grade" in grades:
        result = _own_readings(result)
        rows = positions(result["reading_grade"].values, grades["grade"].values)
        result["reading_grade"] = ("reading", training["grade"].values[places[rows]])
    if "grade" in training.coords:
        result = result.assign_coords(grade=training["grade"].values)
    if "grade_value" in training:
        result["grade_value"] = training["grade_value"].variable
    return result


def joined_ids(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    first, second = as_text(first), as_text(second)
    shared = second[positions(second, first) >= 0]
    if shared.size:
        raise InputError(
            f"Cases {format_list(shared)} are both in training and in `validation`. Put each in "
            "one, or give different cases different ids."
        )
    return np.concatenate([first, second])


def _places_on_scale(grades: xr.Dataset, training: xr.Dataset) -> np.ndarray:
    """Return each grade's position on the scale of training, or -1 if nobody gave it."""
    if "grade" not in training.coords or "grade" not in grades.coords:
        if grades.sizes["grade"] != training.sizes["grade"]:
            raise InputError(
                f"These votes have {grades.sizes['grade']} columns, and those of "
                f"training {training.sizes['grade']}. Give both a column for each grade."
            )
        return np.arange(grades.sizes["grade"])
    is_used = grades["votes"].values.any(0)
    places = np.full(grades.sizes["grade"], -1)
    scale = training["grade"].values
    advice = "Write these grades as they were written for training."
    used = grades["grade"].values[is_used]
    places[is_used] = locate_grades(used, scale, "the training grades", advice)
    return places


def _join_column(name: str, first: xr.Dataset, second: xr.Dataset) -> np.ndarray:
    """A set that lacks the column gets blanks or, for `group`, a group for each of its cases."""
    given = [grades[name].values for grades in (first, second) if name in grades]
    is_text = name == "group" or any(values.dtype.kind in "OU" for values in given)
    columns = []
    for side, grades in (("training", first), ("validation", second)):
        cases = range(grades.sizes["case"])
        if name in grades:
            columns.append(grades[name].values)
        elif name == "group":
            columns.append(np.array([f"{side} case {row}" for row in cases]))
        else:
            columns.append(np.full(len(cases), "" if is_text else np.nan))
    return np.concatenate([as_text(values) if is_text else values for values in columns])


def _join_readings(first: xr.Dataset, second: xr.Dataset) -> dict[str, tuple[str, np.ndarray]]:
    """Keep what both sets record of their single readings."""
    names = [str(name) for name, each in first.data_vars.items() if each.dims == ("reading",)]
    if not names or "reading_case" not in second:
        return {}
    first = _own_readings(first)
    return {
        name: ("reading", np.concatenate([first[name].values, second[name].values]))
        for name in names
        if name in second
    }


def _own_readings(grades: xr.Dataset) -> xr.Dataset:
    """Selecting cases leaves the other cases' readings in a dataset."""
    return grades.isel(reading=positions(grades["reading_case"].values, grades["case"].values) >= 0)

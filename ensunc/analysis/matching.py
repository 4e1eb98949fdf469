"""Align the cases and classes of predictions with those of a table of grades."""

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.data.labels import as_text, locate_grades, positions
from ensunc.errors import InputError, format_list, warn
from ensunc.grades.votes import readings, select_cases
from ensunc.predictions.dataset import same_cases

_MIN_CHECKED_CASES, _MAX_CHECKED_CASES = 20, 5000


def class_places(ds: xr.Dataset, grades: xr.Dataset) -> np.ndarray:
    """The index of each grade among the dataset's classes."""
    if "class" in ds.coords and "grade" in grades.coords:
        return locate_grades(grades.grade.values, ds["class"].values, "the predictions' classes")
    if ds.sizes["class"] != grades.sizes["grade"]:
        raise InputError(
            f"The predictions have {ds.sizes['class']} classes and the votes "
            f"{grades.sizes['grade']}. If some grade was never given, name the classes with "
            "`classes`. If the networks were trained with a loss from ensunc.nn, give it to "
            "from_models as `loss`. Otherwise predict each grade."
        )
    return np.arange(ds.sizes["class"])


def with_classes(ds: xr.Dataset, grades: xr.Dataset) -> xr.Dataset:
    """Give a dataset of unnamed classes the names and order of the grades, by position."""
    class_places(ds, grades)
    named = "grade" in grades.coords
    if "class" not in ds.coords and named:
        ds = ds.assign_coords({"class": grades.grade.values})
    complete = ds.sizes["class"] == grades.sizes["grade"] and (named or "class" not in ds.coords)
    if "grade_value" in grades and "grade_value" not in ds and complete:
        ds = ds.drop_dims("grade", errors="ignore").assign(grade_value=grades.grade_value)
    return ds


def grades_for(ds: xr.Dataset | xr.DataArray, grades: xr.Dataset) -> xr.Dataset:
    """The grades of the dataset's cases, in its order."""
    if "case" in ds.coords and "case" in grades.coords:
        return select_cases(grades, ds["case"].values)
    return same_cases(grades, ds, "the grades", "the predictions")


def readings_of(ds: xr.Dataset, given: xr.Dataset) -> pd.DataFrame:
    """The readings of the dataset's cases, with `case` as a position in it."""
    all_readings = readings(given)
    if "case" not in ds.coords or "case" not in given.coords:
        same_cases(given, ds, "the grades so far", "the predictions")
        return all_readings
    rows = positions(given.case.values, ds["case"].values)
    if (rows < 0).all():
        raise no_shared_case(ds, given)
    return all_readings.assign(case=rows[all_readings["case"]]).query("case >= 0")


def no_shared_case(ds: xr.Dataset, grades: xr.Dataset) -> InputError:
    return InputError(
        f"The grades ({format_list(grades.case.values[:3])}, ...) are for none of these cases "
        f"({format_list(ds['case'].values[:3])}, ...). Use the same ids in both. A run needs new "
        "cases' `images` or `features`."
    )


def warn_if_classes_swapped(p: np.ndarray, votes: np.ndarray, classes: np.ndarray) -> None:
    """Warn if the votes (case, class) fit the predictions far better in another order."""
    from scipy.optimize import linear_sum_assignment

    read = np.flatnonzero(votes.any(1))[:_MAX_CHECKED_CASES]
    if len(read) < _MIN_CHECKED_CASES:
        return
    shares = votes[read] / votes[read].sum(1, keepdims=True)
    p = p[read] - p[read].mean(0)
    shares = shares - shares.mean(0)
    # An order that is fitted to half of the cases is judged on the other half.
    fitted = linear_sum_assignment(p[::2].T @ shares[::2], maximize=True)[1]
    alphabetical = np.argsort(as_text(classes), kind="stable")
    for order, rows in ((alphabetical, slice(None)), (fitted, slice(1, None, 2))):
        stated = (p[rows] * shares[rows]).sum(1)
        other = (p[rows] * shares[:, order][rows]).sum(1)
        gain = other - stated
        if gain.mean() > max(4 * gain.std() / np.sqrt(len(gain)), 0.1 * other.mean(), 1e-12):
            warn(
                f"The predictions' classes are taken to be {format_list(classes, 15)}, but they "
                f"match the grades far better as {format_list(classes[order], 15)}. Name them "
                "in their order, with `classes`."
            )
            return


def with_grades(ds: xr.Dataset, grades: xr.Dataset) -> xr.Dataset:
    """The predictions of the cases that the grades have, with votes, readings and groups."""
    if "case" not in ds.coords or "case" not in grades.coords:
        raise InputError(
            "Without case ids, the validation cases need their own votes. Add them to `validation`."
        )
    rows = positions(ds["case"].values, grades["case"].values)
    if (rows < 0).all():
        raise InputError(
            "The cut-off needs the validation cases' grades too. Add them to the grades."
        )
    ds = ds.isel(case=rows >= 0).drop_dims("grade", errors="ignore")
    graded = grades.isel(case=rows[rows >= 0])
    variables = {
        name: array.variable
        for name, array in graded.data_vars.items()
        if name == "group" or array.dims != ("case",)
    }
    ds = ds.assign(variables)
    return ds.assign_coords(grade=grades["grade"].values) if "grade" in grades.dims else ds

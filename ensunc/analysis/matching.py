"""Lining up a dataset's cases and classes with those of a table of grades."""

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.errors import InputError, listing
from ensunc.grades.votes import readings, select_cases
from ensunc.labels import locate_grades, positions
from ensunc.results.dataset import same_cases


def class_places(ds: xr.Dataset, grades: xr.Dataset) -> np.ndarray:
    """Where each grade is among the dataset's classes."""
    if "class" in ds.coords and "grade" in grades.coords:
        return locate_grades(grades.grade.values, ds["class"].values, "the predictions' classes")
    if ds.sizes["class"] != grades.sizes["grade"]:
        raise InputError(
            f"The predictions have {ds.sizes['class']} classes and the votes "
            f"{grades.sizes['grade']}. "
            "Name the classes (classes=, --classes) so that they can be matched."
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
    every = readings(given)
    if "case" not in ds.coords or "case" not in given.coords:
        same_cases(given, ds, "the grades so far", "the predictions")
        return every
    place = positions(given.case.values, ds["case"].values)
    if (place < 0).all():
        raise InputError(
            f"The grades ({listing(given.case.values[:3])}, ...) are for none of these cases "
            f"({listing(ds['case'].values[:3])}, ...). Use the same ids in both."
        )
    return every.assign(case=place[every["case"]]).query("case >= 0")

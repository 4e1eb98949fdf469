"""Choose the method, and the study's own cases, from which a referral takes its cut-off."""

from typing import Literal

import numpy as np
import xarray as xr

from ensunc.analysis.consensus_inputs import grade_model
from ensunc.analysis.rater_model import rater_model
from ensunc.data.labels import positions
from ensunc.data.marks import SEEN_CASE
from ensunc.data.netcdf import load_dataset
from ensunc.evaluate.all_targets import default_score
from ensunc.objectives import objective_class
from ensunc.predictions.layout import DIMS, Layout
from ensunc.runs.folder import RunFolder
from ensunc.study.held_out import join_cases


def choose_method(folder: RunFolder, asked: str | None, read: bool, for_miss: bool = False) -> str:
    """`read` says whether the cases have a reading, which only a classifier can make use of."""
    methods = folder.plan.methods
    if asked in methods:
        return str(asked)
    if for_miss and folder.plan.folds:
        # With folds, every test case had a say in the study's choice, so a bound on the share of
        # missed disputes that is set on those cases must not depend on that choice.
        classifiers = [m for m in methods if objective_class(m).layout is not Layout.LOW_HIGH]
        return default_score(classifiers if read and classifiers else methods)
    return folder.choice().method(read)


def default_measure(folder: RunFolder) -> Literal["pairs"] | None:
    """Return the measure by which unread cases are referred, or None for that of training."""
    return "pairs" if folder.choice().target == "pairs" else None


def untrained_cases(folder: RunFolder, method: str, for_new_cases: bool) -> xr.Dataset:
    """Return predictions of cases that the members which will refer were not trained on."""
    ds = load_dataset(folder.validation(method))
    if for_new_cases and folder.plan.folds:
        test = load_dataset(folder.held_out(method))
        ds = join_cases([_first_fold(ds), _first_fold(test)])
    return _with_readings(ds, folder.grades)


def test_cases(folder: RunFolder, method: str, for_new_cases: bool) -> xr.Dataset:
    """Return predictions of cases that those members did not even use for early stopping."""
    ds = load_dataset(folder.held_out(method))
    if for_new_cases and folder.plan.folds:
        ds = _first_fold(ds)
    return _with_readings(ds, folder.grades)


def all_cases(folder: RunFolder, method: str) -> xr.Dataset:
    """Return all the study's grades with its held-out predictions, and the rest marked as seen."""
    grades = folder.grades
    held_out = grade_model(rater_model(load_dataset(folder.held_out(method))))
    rows = positions(grades["case"].values, held_out.ds["case"].values)
    is_seen = rows < 0
    probability = np.where(is_seen[:, None], 1 / held_out.mean.shape[1], held_out.mean[rows])
    ds = grades.assign(probability=(DIMS, probability[None]))
    ds = ds.assign_attrs(data_digest="", method="uvc")
    return ds.assign_coords({"class": held_out.ds["class"].values, SEEN_CASE: ("case", is_seen)})


def _first_fold(ds: xr.Dataset) -> xr.Dataset:
    """New cases are predicted by the ensembles of the first fold."""
    return ds.isel(case=ds.fold.values == 0)


def _with_readings(ds: xr.Dataset, grades: xr.Dataset) -> xr.Dataset:
    readings = {name: v.variable for name, v in grades.data_vars.items() if v.dims == ("reading",)}
    return ds.assign(readings)

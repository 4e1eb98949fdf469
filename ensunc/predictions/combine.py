"""`combine`: join the members of several datasets into one ensemble."""

from collections.abc import Container, Sequence

import numpy as np
import xarray as xr

from ensunc.data.findings import each_finding
from ensunc.data.labels import as_text, locate_grades
from ensunc.data.marks import (
    OUT_OF_RANGE,
    SEEN_CASE,
    SEEN_GROUP,
    SEEN_GROUPS,
    flagged,
    marked,
    seen_group_hashes,
    with_seen_groups,
)
from ensunc.errors import InputError, format_list, warn
from ensunc.hints import Predictions
from ensunc.predictions.dataset import as_predictions, as_regression, same_cases
from ensunc.predictions.layout import Layout, layout_of
from ensunc.predictions.regression import is_regression
from ensunc.storage.files import to_json

_PER_MEMBER_ATTRS = ("temperatures", "seeds", "epochs_trained")
_CASE_FLAGS = (SEEN_CASE, SEEN_GROUP, OUT_OF_RANGE)
# The attributes that define the disagreement score of each layout.
_SCORE_ATTRS = {
    Layout.GRADES: ("measure",),
    Layout.LOW_HIGH: ("measure", "threshold", "tolerance"),
    Layout.MIXTURE: ("measure", "threshold", "raters"),
}


@each_finding
def combine(datasets: Sequence[xr.Dataset | xr.DataTree]) -> xr.Dataset | xr.DataTree:
    """Join the members of datasets that predict the same cases.

    Cases are aligned by id, and classes by name. A case or group that any member saw in training
    stays marked as seen. Cut-offs that were saved from validation cases are dropped, because they
    describe the separate ensembles.

    Parameters
    ----------
    datasets : sequence of xarray.Dataset or of xarray.DataTree
        Predictions of one method, whose disagreement scores have the same definition.

    Returns
    -------
    xarray.Dataset or xarray.DataTree
        ``probability`` (member, case, class), with the members of all the datasets and the cases
        in the order of the first. Trees of findings give a tree.

    Examples
    --------
    >>> from ensunc import from_arrays
    >>> a = from_arrays(positive=[[0.1, 0.9]], cases=["x", "y"])
    >>> b = from_arrays(positive=[[0.8, 0.2]], cases=["y", "x"])
    >>> combine([a, b]).probability.sel(case="x").values[:, 1].tolist()
    [0.1, 0.2]
    """
    if isinstance(datasets, xr.Dataset) or not len(datasets):
        raise InputError("combine needs a list of datasets, such as combine([first, second]).")
    return join_members(datasets)


def join_members(datasets: Sequence[Predictions]) -> xr.Dataset:
    """Do the work of `combine`, for one finding."""
    first, *others = (as_regression(x) if is_regression(x) else as_predictions(x) for x in datasets)
    parts = [first, *(_align(ds, first, f"dataset {i}") for i, ds in enumerate(others, start=2))]
    joined = xr.Dataset(attrs=_merge_attrs(parts) | _merge_score_attrs(parts))
    for ds in reversed(parts):  # Where the datasets differ, the earliest wins.
        without_members = ds.drop_dims("member")
        joined.update(without_members.drop_vars(["case", "class", *_CASE_FLAGS], errors="ignore"))
    for name, variable in first.data_vars.items():
        if "member" in variable.dims and all(name in ds for ds in parts):
            joined[name] = xr.Variable.concat([ds[name].variable for ds in parts], "member")
    for dim in ("case", "class"):
        if labels := [ds[dim].values for ds in parts if dim in ds.coords]:
            joined = joined.assign_coords({dim: labels[0]})
    joined = _merge_case_flags(joined, parts)
    members = np.concatenate([ds["member"].values.astype(object) for ds in parts])
    if not all(isinstance(name, str) for name in members) or len(set(members)) < len(members):
        members = np.arange(len(members))
    return joined.assign_coords(member=members)


def _align(ds: xr.Dataset, first: xr.Dataset, name: str) -> xr.Dataset:
    """Check that `ds` can join the first dataset, and put its classes and cases in that order."""
    expected = _describe_outputs(first)
    for key, value in _describe_outputs(ds).items():
        if None not in (value, expected[key]) and value != expected[key]:
            raise InputError(
                f"{name} has {key} {value} and dataset 1 has {expected[key]}, so they are not "
                "members of one ensemble. Use compare to set them side by side."
            )
    if "class" in ds.coords and "class" in first.coords:
        ds = ds.isel({"class": locate_grades(first["class"].values, ds["class"].values, name)})
    if "grade" in ds.coords and "grade" in first.coords:
        ds = ds.isel(grade=locate_grades(first.grade.values, ds.grade.values, name))
        ds = ds.assign_coords(grade=first.grade.values)
    return same_cases(ds, first, name, "dataset 1")


def _describe_outputs(ds: xr.Dataset) -> dict[str, object]:
    return {
        "method": layout_of(ds).value,
        "classes": ds.sizes.get("class", 0),
        "unit": ds["mean"].attrs.get("units") if is_regression(ds) else None,
        "components": ds.sizes.get("component"),
    }


def _merge_score_attrs(parts: list[xr.Dataset]) -> dict[str, object]:
    """Take the definition of the score from whichever datasets have one, if they agree."""
    layout = layout_of(parts[0])
    merged = {}
    for key in _SCORE_ATTRS[layout]:
        values = list(dict.fromkeys(ds.attrs[key] for ds in parts if ds.attrs.get(key) is not None))
        if len(values) == 1:
            merged[key] = values[0]
        elif values and layout is Layout.GRADES:
            warn(f"The datasets are scored by {format_list(values)}. Give score a measure.")
        elif values:
            raise InputError(
                f"The datasets differ in {key} ({format_list(values)}), so they are not members of "
                "one ensemble. Use compare to set them side by side."
            )
    return merged


def _merge_attrs(parts: list[xr.Dataset]) -> dict[str, object]:
    """Keep the attributes that all datasets share, and list the rest under "combined_from"."""
    all_attrs = [_omit(ds.attrs, ("validation", SEEN_GROUPS)) for ds in parts]
    merged = {}
    for key, value in _omit(all_attrs[0], _PER_MEMBER_ATTRS).items():
        if all(to_json(attrs.get(key)) == to_json(value) for attrs in all_attrs):
            merged[key] = value
    for key in _PER_MEMBER_ATTRS:
        if all(key in ds.attrs for ds in parts):
            merged[key] = [value for ds in parts for value in ds.attrs[key]]
    merged["combined_from"] = [_omit(attrs, merged) for attrs in all_attrs]
    return merged


def _omit(attrs: dict[str, object], keys: Container[str]) -> dict[str, object]:
    return {key: value for key, value in attrs.items() if key not in keys}


def _merge_case_flags(joined: xr.Dataset, parts: list[xr.Dataset]) -> xr.Dataset:
    """Flag each case as trained on, seen or out of range if it is so in any of the datasets."""
    if any("split" in ds for ds in parts):
        splits = as_text(joined.split.values).copy()
        for split in ("validation", "train"):
            splits[np.any([marked(ds, split) for ds in parts], axis=0)] = split
        joined["split"] = ("case", splits)
    for name in _CASE_FLAGS:
        if any(name in ds for ds in parts):
            joined[name] = ("case", np.any([flagged(ds, name) for ds in parts], axis=0))
    if SEEN_CASE in joined:
        joined = joined.set_coords(SEEN_CASE)
    return with_seen_groups(joined, frozenset().union(*map(seen_group_hashes, parts)))
